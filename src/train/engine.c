#include "engine_private.h"

#include "lockstep/memory.h"

#include <stdlib.h>

static bool bind(ls_engine *engine, ls_error *error) {
    const ls_state *state = &engine->state;
    const ls_feed *feed = &engine->feed;
    engine->spaces = (ls_spaces){{
        [LS_SPACE_ARENA] =
            engine->device->backend->alloc(engine->device, engine->passes.arena, error),
        [LS_SPACE_WEIGHTS] = state->weights,
        [LS_SPACE_NARROW] = state->narrow,
        [LS_SPACE_GRADS] = state->grads,
        [LS_SPACE_RUNNING] = state->running,
        [LS_SPACE_TOTALS] = state->control,
        [LS_SPACE_STATISTICS] = state->control + 1,
        [LS_SPACE_STATE] = state->step,
        [LS_SPACE_AFFINE] = state->affine,
        [LS_SPACE_INPUT] = feed->current + offsetof(ls_feed_header, input),
        [LS_SPACE_LABELS] = feed->current + feed->labels,
        [LS_SPACE_IDS] = feed->current + feed->ids,
        [LS_SPACE_WORDS] = feed->current + feed->words,
        [LS_SPACE_OWNERS] = feed->current + feed->owners,
        [LS_SPACE_REGIONS] = feed->current + feed->regions,
        [LS_SPACE_PLACES] = feed->current + feed->places,
        [LS_SPACE_IMAGES] = feed->current + feed->images,
    }};
    bool ok = engine->spaces.base[LS_SPACE_ARENA] != NULL;
    for (int i = 0; ok && i < engine->passes.count; i++) {
        ls_pass *pass = &engine->passes.items[i];
        pass->launches = ls_plan_bind(pass->plan, &engine->spaces, error);
        ok = pass->launches != NULL;
    }
    return ok;
}

ls_engine *ls_engine_create(ls_device *device, const ls_workload *workload, ls_error *error) {
    ls_engine *engine = ls_alloc(1, sizeof *engine, error);
    if (!engine)
        return NULL;
    engine->workload = *workload;
    engine->device = engine->executor.device = device;
    if (ls_passes_plan(&engine->passes, workload, error) &&
        ls_readbacks_open(&engine->readbacks, device, error) &&
        ls_state_open(&engine->state, device, workload, error) &&
        ls_feed_open(&engine->feed, device, workload, error))
        return engine;
    ls_engine_destroy(engine);
    return NULL;
}

bool ls_engine_wait(ls_engine *engine, ls_error *error) {
    ls_device *device = engine->device;
    ls_event *event = engine->state.moved;
    return !event || (device->backend->record(device, LS_QUEUE_COMPUTE, event, error) &&
                      device->backend->host_wait(device, event, error));
}

void ls_engine_destroy(ls_engine *engine) {
    if (!engine)
        return;
    ls_device *device = engine->device;
    ls_error ignored;
    ls_engine_wait(engine, &ignored);
    ls_readbacks_close(&engine->readbacks);
    device->backend->release(device, engine->spaces.base[LS_SPACE_ARENA]);
    ls_feed_close(&engine->feed);
    ls_state_close(&engine->state);
    ls_passes_clear(&engine->passes);
    free(engine);
}

/* A device that tries its engines out needs tensors for that, so it chooses while the arena's room
 * is still free. It keeps what it has prepared. */
static bool choose(const ls_engine *engine, const char *choices, ls_error *error) {
    ls_device *device = engine->device;
    if (!device->backend->choices_set)
        return true;
    bool ok = !choices || device->backend->choices_set(device, choices, error);
    for (int i = 0; ok && i < engine->passes.count; i++) {
        const ls_plan *plan = engine->passes.items[i].plan;
        for (int j = 0; ok && j < plan->count; j++)
            ok = device->backend->prepare(device, &plan->calls[j].op, error) != NULL;
    }
    return ok;
}

bool ls_engine_prepare(ls_engine *engine, const char *choices, ls_error *error) {
    bool ok = choose(engine, choices, error) && bind(engine, error);
    for (int i = 0; ok && i < engine->passes.count; i++) {
        const ls_pass *pass = &engine->passes.items[i];
        ok = ls_executor_prepare(&engine->executor, pass->launches, pass->plan->count, error);
    }
    return ok;
}

const ls_pass *ls_engine_take(ls_engine *engine, ls_mode mode, const ls_feed_header *header,
                              const ls_batch *batch, ls_error *error) {
    const ls_pass *pass = ls_passes_find(&engine->passes, mode, batch, header->input.epoch, error);
    ls_sample_shape shape = ls_model_input(engine->workload.model, mode);
    return pass && ls_feed_put(&engine->feed, header, batch, shape, &pass->stairs, error) ? pass
                                                                                          : NULL;
}

ls_deal ls_engine_deal(const ls_engine *engine, int64_t samples) {
    const ls_workload *workload = &engine->workload;
    return (ls_deal){.samples = samples,
                     .micro_batch = workload->micro_batch,
                     .rank = workload->rank,
                     .ranks = workload->ranks};
}
