/* Work without backward: scoring a split, and predicting. */
#include "engine_private.h"

#include "lockstep/memory.h"

#include <stdlib.h>

static const ls_pass *run_forward(ls_engine *engine, ls_mode mode, const ls_batch *batch,
                                  ls_error *error) {
    const ls_pass *pass = ls_engine_take(engine, mode, &(ls_feed_header){0}, batch, error);
    bool ok = pass && ls_executor_run(&engine->executor, pass->launches, pass->plan->count, error);
    return ok ? pass : NULL;
}

/* The digits are never carried, which leaves room for 2^31 micro-batches. */
enum { FRACTION_BITS = 24, DIGIT_BITS = 32 };

static void add_loss(ls_tally *tally, float loss) {
    if (!ls_is_finite(loss)) {
        tally->not_finite++;
        return;
    }
    double units = rint(ldexp(loss, FRACTION_BITS));
    for (int i = 0; i < LS_TALLY_DIGITS; i++)
        tally->loss[i] += (int64_t)fmod(ldexp(units, -i * DIGIT_BITS), ldexp(1, DIGIT_BITS));
}

double ls_tally_loss(const ls_tally *tally) {
    double sum = 0;
    for (int i = 0; i < LS_TALLY_DIGITS; i++)
        sum += ldexp((double)tally->loss[i], i * DIGIT_BITS - FRACTION_BITS);
    return tally->not_finite ? NAN : sum;
}

/* Reads back until only `left` are unread. */
static bool collect(ls_engine *engine, int left, ls_tally *tally, ls_error *error) {
    while (ls_readbacks_unread(&engine->readbacks) > left) {
        ls_readback back;
        if (!ls_readbacks_read(&engine->readbacks, &back, error))
            return false;
        const ls_totals *totals = &back.control.totals;
        add_loss(tally, totals->loss);
        tally->terms += (int64_t)totals->samples;
        for (int i = 0; i < LS_TASK_TOTALS; i++)
            tally->totals[i] += (int64_t)ls_task_total(totals, i);
    }
    return true;
}

bool ls_engine_evaluate(ls_engine *engine, int64_t samples, ls_supply supply, ls_tally *tally,
                        ls_error *error) {
    bool ok = true;
    *tally = (ls_tally){0};
    for (int64_t turns = ls_deal_count(ls_engine_deal(engine, samples)); ok && turns > 0; turns--) {
        ls_batch batch;
        ok = supply.next(supply.self, &batch, error) &&
             run_forward(engine, LS_MODE_EVALUATE, &batch, error) &&
             ls_readbacks_send(&engine->readbacks, &engine->state, error) &&
             collect(engine, LS_LAG, tally, error);
    }
    /* Even if the supply gave up, as the engine may be used again. */
    return collect(engine, 0, tally, error) && ok;
}

bool ls_engine_predict(ls_engine *engine, const ls_batch *batch, float *logits, ls_error *error) {
    ls_dtype type = engine->workload.type;
    size_t count = (size_t)batch->samples * (size_t)engine->workload.model->classes;
    void *stored = ls_alloc(count, ls_dtype_size(type), error);
    const ls_pass *pass = stored ? run_forward(engine, LS_MODE_PREDICT, batch, error) : NULL;
    bool ok =
        pass && ls_state_download(&engine->state, stored,
                                  ls_plan_resolve(pass->plan, &engine->spaces, pass->plan->output),
                                  count * ls_dtype_size(type), error);
    for (size_t i = 0; ok && i < count; i++)
        logits[i] = ls_element_get(stored, type, (int64_t)i);
    free(stored);
    return ok;
}
