/* Scores a split over all ranks. */
#include "lockstep/session.h"

#include "lockstep/watchdog.h"

typedef struct scoring {
    ls_loader *loader;
    const ls_session *session;
} scoring;

static bool goes_on(void *self, ls_error *error) {
    const ls_session *session = ((const scoring *)self)->session;
    if (!ls_dist_is_doomed(session->dist) && !ls_dist_stop_asked(session->dist) &&
        !(session->stopper && ls_stopper_poll(session->stopper)))
        return true;
    ls_error_set(error, LS_STOPPED, "scoring was interrupted");
    return false;
}

static bool next_unless_stopped(void *self, ls_batch *batch, ls_error *error) {
    const scoring *from = self;
    ls_dist_doing(from->session->dist, LS_SCORING);
    return goes_on(self, error) && ls_loader_next(from->loader, batch, error);
}

bool ls_session_score(ls_session *session, ls_split split, ls_score *score, ls_error *error) {
    union {
        ls_tally tally;
        int64_t values[sizeof(ls_tally) / sizeof(int64_t)];
    } sum;
    scoring from = {session->loaders[split], session};
    ls_supply supply = {&from, next_unless_stopped};
    bool ok = ls_engine_evaluate(session->engine, session->selections[split].samples, supply,
                                 &sum.tally, error);
    if (!ls_dist_agree(session->dist, ok, error))
        return false;
    ls_dist_sum_int64(session->dist, sum.values, LS_COUNT(sum.values));
    const ls_task *task = session->task;
    double terms = (double)sum.tally.terms;
    *score = (ls_score){.samples = sum.tally.terms, .loss = ls_tally_loss(&sum.tally) / terms};
    for (int i = 0; i < task->totals.count; i++)
        ls_score_add(score, task->totals.items[i].name, (double)sum.tally.totals[i] / terms);
    from.loader = session->input_loaders[split];
    ls_judging with = {.dist = session->dist,
                       .engine = session->engine,
                       .workload = &session->workload,
                       .split = session->selections[split],
                       .vocabulary = session->splits.vocabulary,
                       .supply = supply,
                       .goes_on = goes_on};
    return !task->judge || task->judge(&with, score, &session->results, error);
}

bool ls_score_check(const ls_session *session, ls_split split, const ls_score *score,
                    ls_error *error) {
    return !score->samples || isfinite(score->loss) ||
           ls_fail(error,
                   "%s: the loss on the %s split is not finite: the weights have diverged, or its "
                   "values are too large for %s",
                   ls_dataset_describe(session->selections[split].dataset)->path,
                   split == LS_SPLIT_VAL ? "validation" : "test",
                   ls_precision_names[session->resolved.precision]);
}
