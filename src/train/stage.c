/* Makes a step, and fits its buckets and its update to the layers that train. */
#include "lockstep/memory.h"
#include "step_parts.h"

#include <stdlib.h>

bool ls_step_enter_stage(ls_step *step, int64_t epoch, ls_error *error) {
    static const ls_op_kind kinds[] = {LS_OP_MEASURE, LS_OP_DECIDE, LS_OP_UPDATE, LS_OP_TRACK};
    ls_engine *engine = step->engine;
    ls_state *state = &engine->state;
    const ls_model *model = state->model;
    double megabytes = ls_bucket_mb(&model->parameters, engine->workload.bucket_mb,
                                    step->collective ? step->collective->bucket_mb : 0);
    ls_step_state now;
    if (!ls_state_download(state, &now, state->step, sizeof now, error) ||
        !ls_state_select(state, epoch, error) ||
        !ls_buckets_cut(&step->buckets, &model->parameters, epoch, megabytes,
                        ls_workload_wire(&engine->workload), error))
        return false;
    step->known_updates = now.updates;
    ls_replays_forget(&step->replays);

    for (int i = 0; i < step->buckets.count; i++)
        if (!ls_wire_prepare(&step->wires[i], &engine->executor, state, &engine->workload,
                             &step->buckets.items[i], error))
            return false;
    step->update_count = state->update.norms ? 4 : 3;
    for (int i = 0; i < step->update_count; i++)
        step->update[i].op =
            ls_state_update_op(state, kinds[i], engine->spaces.base[LS_SPACE_INPUT]);
    return ls_executor_prepare(&engine->executor, step->update, step->update_count, error);
}

ls_step *ls_step_create(ls_engine *engine, const ls_schedule *schedule,
                        const ls_collective *collective, ls_error *error) {
    ls_step *step = ls_alloc(1, sizeof *step, error);
    if (!step)
        return NULL;
    step->engine = engine;
    step->schedule = schedule;
    step->collective = collective;
    if (ls_replays_open(&step->replays, engine, error))
        return step;
    free(step);
    return NULL;
}

void ls_step_destroy(ls_step *step) {
    if (!step)
        return;
    ls_error ignored;
    ls_engine_wait(step->engine, &ignored);
    ls_replays_close(&step->replays);
    free(step);
}
