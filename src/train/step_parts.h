/* The inside of a step: step.c runs it, stage.c sets it up and outcome.c reads what came of it. */
#ifndef LOCKSTEP_TRAIN_STEP_PARTS_H
#define LOCKSTEP_TRAIN_STEP_PARTS_H

#include "engine_parts.h"
#include "lockstep/step.h"
#include "replay.h"
#include "wire.h"

struct ls_step {
    ls_engine *engine;
    const ls_schedule *schedule;
    const ls_collective *collective;
    ls_buckets buckets;
    ls_bucket_wire wires[LS_MAX_BUCKETS];
    ls_launch update[4];
    int update_count;
    int64_t known_updates; /* as of the last outcome read */
    ls_replays replays;
    ls_error trouble;
};

#endif
