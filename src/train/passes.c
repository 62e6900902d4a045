#include "passes.h"

#include "lockstep/memory.h"
#include "stairs.h"

#include <stdlib.h>

static bool add(ls_passes *passes, const ls_workload *workload, const ls_pass *like,
                ls_error *error) {
    for (int i = 0; i < passes->count; i++) {
        const ls_pass *pass = &passes->items[i];
        if (pass->mode == like->mode && pass->samples == like->samples &&
            pass->from_epoch == like->from_epoch &&
            memcmp(&pass->stairs, &like->stairs, sizeof like->stairs) == 0)
            return true;
    }
    ls_pass *pass = LS_APPEND(passes->items, passes->count, error);
    if (!pass)
        return false;
    *pass = *like;
    bool grouped = like->mode == LS_MODE_TRAIN && ls_workload_has_groups(workload);
    ls_graph_options options = {.mode = like->mode,
                                .type = workload->type,
                                .samples = like->samples,
                                .norm_batch = grouped ? workload->norm_batch : 0,
                                .stairs = &like->stairs,
                                .epoch = like->from_epoch,
                                .recompute = workload->recompute};
    pass->plan = ls_model_plan(workload->model, options, error);
    if (pass->plan && pass->plan->arena > passes->arena)
        passes->arena = pass->plan->arena;
    return pass->plan != NULL;
}

static bool add_size(ls_passes *passes, const ls_workload *workload, ls_pass like, bool rare,
                     ls_error *error) {
    const ls_caption_facts *facts = &workload->model->captions;
    if (!facts->vocabulary || like.mode == LS_MODE_PREDICT)
        return add(passes, workload, &like, error);
    ls_stairs set[LS_MOST_STAIRS];
    bool ok = true;
    for (int i = ls_stairs_choose(facts, like.samples, rare, set) - 1; ok && i >= 0; i--) {
        like.stairs = set[i];
        ok = add(passes, workload, &like, error);
    }
    return ok;
}

/* The sizes that a step of `samples` is cut into. Every rank plans them all, whoever they are dealt
 * to, so that rank 0 can choose engines for all and the arena is the same everywhere. */
static bool add_step(ls_passes *passes, const ls_workload *workload, ls_pass like, int64_t samples,
                     ls_error *error) {
    bool rare = like.mode != LS_MODE_TRAIN || samples != workload->batch;
    like.samples = workload->micro_batch;
    if (samples >= like.samples && !add_size(passes, workload, like, rare, error))
        return false;
    like.samples = (int32_t)(samples % workload->micro_batch);
    return like.samples == 0 || add_size(passes, workload, like, rare, error);
}

bool ls_passes_plan(ls_passes *passes, const ls_workload *workload, ls_error *error) {
    for (int64_t epoch = 0; workload->batch > 0 && epoch != LS_NEVER;
         epoch = ls_model_next_stage(workload->model, epoch)) {
        ls_pass like = {.mode = LS_MODE_TRAIN, .from_epoch = epoch};
        if (!add_step(passes, workload, like, workload->batch, error) ||
            !add_step(passes, workload, like, workload->epoch_samples % workload->batch, error))
            return false;
    }
    for (size_t i = 0; i < LS_COUNT(workload->evaluations); i++)
        if (!add_step(passes, workload, (ls_pass){.mode = LS_MODE_EVALUATE},
                      workload->evaluations[i], error) ||
            !add_step(passes, workload, (ls_pass){.mode = LS_MODE_PREDICT},
                      workload->predictions[i], error))
            return false;
    return true;
}

void ls_passes_clear(ls_passes *passes) {
    for (int i = 0; i < passes->count; i++) {
        ls_plan_destroy(passes->items[i].plan);
        free(passes->items[i].launches);
    }
    free(passes->items);
    *passes = (ls_passes){0};
}

const ls_pass *ls_passes_find(const ls_passes *passes, ls_mode mode, const ls_batch *batch,
                              int64_t epoch, ls_error *error) {
    const ls_pass *best = NULL;
    for (int i = 0; i < passes->count; i++) {
        const ls_pass *pass = &passes->items[i];
        if (pass->mode != mode || pass->samples != batch->samples || pass->from_epoch > epoch ||
            (pass->stairs.steps && !ls_stairs_fit(&pass->stairs, batch)))
            continue;
        if (!best || pass->from_epoch > best->from_epoch ||
            pass->stairs.tokens < best->stairs.tokens)
            best = pass;
    }
    if (!best)
        ls_fail(error, "internal error: no plan for a micro-batch of %d", batch->samples);
    return best;
}
