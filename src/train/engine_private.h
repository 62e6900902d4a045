/* The inside of an engine, for the files that run work on it. */
#ifndef LOCKSTEP_TRAIN_ENGINE_PRIVATE_H
#define LOCKSTEP_TRAIN_ENGINE_PRIVATE_H

#include "feed.h"
#include "lockstep/engine.h"
#include "passes.h"
#include "readback.h"
#include "state.h"

struct ls_engine {
    ls_workload workload;
    ls_device *device;
    ls_executor executor;
    ls_state state;
    ls_feed feed;
    ls_passes passes;
    ls_spaces spaces;
    ls_readbacks readbacks;     /* steps and evaluations take turns at it */
    struct ls_profile *profile; /* if one is running */
    int ranges;                 /* that are open in the device's own profiler */
};

/* Sends a micro-batch to the device, and returns the pass to run on it. */
const ls_pass *ls_engine_take(ls_engine *engine, ls_mode mode, const ls_feed_header *header,
                              const ls_batch *batch, ls_error *error);

ls_deal ls_engine_deal(const ls_engine *engine, int64_t samples);

#endif
