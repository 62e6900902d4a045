/* A run's scores: each validation, the best of them, and the test at the end. */
#include "run_parts.h"

#include "lockstep/log.h"

#include <inttypes.h>

static double merit(ls_metric metric, const ls_score *score) {
    const double merits[] = {[LS_METRIC_TOP1] = score->top1,
                             [LS_METRIC_TOP5] = score->top5,
                             [LS_METRIC_LOSS] = -score->loss,
                             [LS_METRIC_BLEU4] = score->captions[LS_BLEU4],
                             [LS_METRIC_CIDER] = score->captions[LS_CIDER]};
    return merits[metric];
}

static bool is_better(ls_metric metric, ls_score score, ls_score best) {
    double gain = merit(metric, &score) - merit(metric, &best);
    return isfinite(score.loss) &&
           (!best.samples || gain > 0 || (gain == 0 && score.loss < best.loss));
}

static bool score_split(ls_run *run, ls_split split, ls_score *score, ls_error *error) {
    ls_session *session = run->session;
    ls_score found;
    if (!ls_session_score(session, split, &found, error))
        return false;
    *score = found;
    score->step = run->step;
    return ls_dist_follow(session->dist, ls_run_write_results(run, split, error), error);
}

typedef struct phrase {
    char text[128];
} phrase;

static phrase describe(const ls_score *score) {
    phrase said;
    if (score->images)
        snprintf(said.text, sizeof said.text, "loss %.4f, BLEU-4 %.3f, CIDEr %.3f", score->loss,
                 score->captions[LS_BLEU4], score->captions[LS_CIDER]);
    else
        snprintf(said.text, sizeof said.text, "loss %.4f, top-1 %.2f%%, top-5 %.2f%%", score->loss,
                 100 * score->top1, 100 * score->top5);
    return said;
}

static void log_validation(ls_run *run, const ls_score *score) {
    char names[LS_CAPTION_METRICS][LS_METRICS_NAME];
    ls_metrics_value values[4 + LS_CAPTION_METRICS] = {{"val_loss", score->loss},
                                                       {"val_top1", score->top1},
                                                       {"val_top5", score->top5},
                                                       {"val_samples", (double)score->samples}};
    int count = 4;
    for (int i = 0; score->images && i < LS_CAPTION_METRICS; i++) {
        snprintf(names[i], sizeof names[i], "val_%s", ls_caption_metric_names[i]);
        values[count++] = (ls_metrics_value){names[i], score->captions[i]};
    }
    ls_run_log(run, values, count);
}

bool ls_run_validate(ls_run *run, ls_error *error) {
    ls_session *session = run->session;
    ls_score score;
    if (!score_split(run, LS_SPLIT_VAL, &score, error))
        return false;
    run->record.val = score;
    bool best = is_better(session->resolved.best, score, run->record.best);
    if (session->speaks) {
        log_validation(run, &score);
        ls_log("step %" PRId64 ": validation %s%s", run->step, describe(&score).text,
               best ? " (best so far)" : "");
        if (!isfinite(score.loss))
            ls_log("warning: the validation loss is not finite, so these weights cannot be the "
                   "best; if it stays so, the run fails");
    }
    if (!best)
        return true;
    if (!ls_dist_follow(session->dist, session->speaks && ls_run_write_best(run, score, error),
                        error))
        return false;
    run->record.best = score;
    return true;
}

bool ls_run_test(ls_run *run, ls_error *error) {
    if (!score_split(run, LS_SPLIT_TEST, &run->test, error))
        return false;
    if (run->session->speaks)
        ls_log("test %s on %" PRId64 " samples", describe(&run->test).text, run->test.samples);
    return ls_score_check(run->session, LS_SPLIT_TEST, run->test, error);
}
