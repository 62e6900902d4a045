#include "history.h"

#include "lockstep/file.h"
#include "lockstep/log.h"
#include "lockstep/memory.h"

#include <errno.h>
#include <stdlib.h>

enum { LONGEST_LINE = 8192, LARGEST_SUMMARY = 1 << 20 };

/* Beyond any fp32 value, and far enough below the largest double for an axis's arithmetic. */
static const double largest_value = 1e100;

const ls_curve_style ls_curve_styles[] = {
    [LS_CURVE_LOSS] = {"loss", "Training loss", LS_AXIS_WIDE},
    [LS_CURVE_VAL_LOSS] = {"val_loss", "Validation loss", LS_AXIS_WIDE},
    [LS_CURVE_TRAIN_TOP1] = {"train_top1", "Training accuracy, top-1", LS_AXIS_PERCENT},
    [LS_CURVE_VAL_TOP1] = {"val_top1", "Validation accuracy, top-1", LS_AXIS_PERCENT},
    [LS_CURVE_VAL_TOP5] = {"val_top5", "Validation accuracy, top-5", LS_AXIS_PERCENT},
    [LS_CURVE_VAL_BLEU4] = {"val_bleu4", "Validation BLEU-4", LS_AXIS_FROM_ZERO},
    [LS_CURVE_VAL_CIDER] = {"val_cider", "Validation CIDEr-D", LS_AXIS_FROM_ZERO},
    [LS_CURVE_LR] = {"lr", "Learning rate", LS_AXIS_FROM_ZERO},
    [LS_CURVE_GRAD_NORM] = {"grad_norm", "Gradient norm", LS_AXIS_WIDE},
    [LS_CURVE_LOSS_SCALE] = {"loss_scale", "Loss scale", LS_AXIS_POWERS_OF_TWO},
    [LS_CURVE_THROUGHPUT] = {"samples_per_s", "Throughput, samples a second", LS_AXIS_FROM_ZERO},
    [LS_CURVE_DATA_WAIT] = {"data_wait_s", "Waiting for data, seconds", LS_AXIS_FROM_ZERO},
};

/* Takes over `text`, which is NULL after a failure. */
static bool add_note(ls_history *run, char *text, ls_error *error) {
    char **note = text ? (char **)LS_APPEND(run->notes.items, run->notes.count, error) : NULL;
    if (note)
        *note = text;
    else
        free(text);
    return note != NULL;
}

static double number_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    bool known = json_is_number(value) && fabs(json_number_value(value)) <= largest_value;
    return known ? json_number_value(value) : NAN;
}

static bool add_points(ls_history *run, double step, const json_t *line, ls_error *error) {
    run->scores[LS_SCORE_STEP] = fmax(run->scores[LS_SCORE_STEP], step);
    for (int kind = 0; kind < LS_CURVE_KINDS; kind++) {
        ls_curve *curve = &run->curves[kind];
        double value = number_at(line, ls_curve_styles[kind].name);
        if (isnan(value) || (curve->count && curve->points[curve->count - 1].x >= step))
            continue;
        ls_curve_point *point = LS_APPEND(curve->points, curve->count, error);
        if (!point)
            return false;
        *point = (ls_curve_point){step, value};
    }
    return true;
}

static bool read_lines(ls_history *run, FILE *stream, ls_error *error) {
    char text[LONGEST_LINE];
    long damaged = 0;
    bool ok = true;
    while (ok && fgets(text, sizeof text, stream)) {
        json_t *line = json_loads(text, 0, NULL);
        double step = number_at(line, "step");
        if (step >= 0)
            ok = add_points(run, step, line, error);
        else /* the last line may just be being written */
            damaged += strchr(text, '\n') && text[strspn(text, " \r\n")];
        json_decref(line);
    }
    if (ok && ferror(stream))
        return add_note(run, ls_format(error, "metrics.jsonl: %s", strerror(errno)), error);
    if (ok && damaged)
        return add_note(run,
                        ls_format(error, "metrics.jsonl: left out %ld damaged line%s", damaged,
                                  damaged > 1 ? "s" : ""),
                        error);
    return ok;
}

static bool read_metrics(ls_history *run, const char *path, ls_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return add_note(run, ls_format(error, "metrics.jsonl: %s", strerror(errno)), error);
    bool ok = read_lines(run, stream, error);
    fclose(stream);
    return ok;
}

static bool read_summary(ls_history *run, const char *path, ls_error *error) {
    if (!ls_file_exists(path))
        return true;
    ls_error problem;
    char *text = ls_file_read(path, LARGEST_SUMMARY, NULL, &problem);
    if (!text)
        return add_note(run, ls_format(error, "%s", problem.message), error);
    json_error_t cause;
    run->summary = json_loads(text, 0, &cause);
    free(text);
    return run->summary ||
           add_note(run, ls_format(error, "summary.json:%d: %s", cause.line, cause.text), error);
}

static double value_at(const ls_curve *curve, double step) {
    int at = 0;
    for (int span = curve->count; span > 1; span -= span / 2)
        at += curve->points[at + span / 2].x <= step ? span / 2 : 0;
    return curve->count && curve->points[at].x == step ? curve->points[at].value : NAN;
}

/* The log knows the best so far even while the run goes on, so it comes before the summary. */
static void find_scores(ls_history *run, ls_metric metric) {
    static const struct {
        const char *name;
        ls_curve_kind curve;
        ls_score_kind best, test;
    } metrics[] = {
        [LS_METRIC_TOP1] = {"top1", LS_CURVE_VAL_TOP1, LS_SCORE_BEST_TOP1, LS_SCORE_TEST_TOP1},
        [LS_METRIC_TOP5] = {"top5", LS_CURVE_VAL_TOP5, LS_SCORE_BEST_TOP5, LS_SCORE_TEST_TOP5},
        [LS_METRIC_LOSS] = {"loss", LS_CURVE_VAL_LOSS, LS_SCORE_BEST_LOSS, LS_SCORE_TEST_LOSS},
        [LS_METRIC_BLEU4] = {"bleu4", LS_CURVE_VAL_BLEU4, LS_SCORE_BEST_BLEU4, LS_SCORE_TEST_BLEU4},
        [LS_METRIC_CIDER] = {"cider", LS_CURVE_VAL_CIDER, LS_SCORE_BEST_CIDER, LS_SCORE_TEST_CIDER},
    };
    metric = metric == LS_METRIC_AUTO ? LS_METRIC_TOP1 : metric;
    const ls_curve *curve = &run->curves[metrics[metric].curve];
    const ls_curve *losses = &run->curves[LS_CURVE_VAL_LOSS];
    const json_t *summed_up = json_object_get(run->summary, "best");
    double sign = metric == LS_METRIC_LOSS ? -1 : 1;
    int best = 0;
    for (int i = 1; i < curve->count; i++) {
        double gain = sign * (curve->points[i].value - curve->points[best].value);
        double loss = value_at(losses, curve->points[i].x);
        double least = value_at(losses, curve->points[best].x);
        if (isnan(loss) != isnan(least) ? isnan(least) : gain > 0 || (gain == 0 && loss < least))
            best = i;
    }
    double step = curve->count ? curve->points[best].x : number_at(summed_up, "step");
    run->scores[LS_SCORE_BEST_STEP] = step;
    for (size_t i = 0; i < LS_COUNT(metrics); i++) {
        run->scores[metrics[i].best] = curve->count ? value_at(&run->curves[metrics[i].curve], step)
                                                    : number_at(summed_up, metrics[i].name);
        run->scores[metrics[i].test] =
            number_at(json_object_get(run->summary, "test"), metrics[i].name);
    }

    /* Steps over the time that they took, which a plain mean of the windows' rates is not. */
    const ls_curve *rates = &run->curves[LS_CURVE_THROUGHPUT];
    double time = 0;
    for (int i = 0; i < rates->count; i++)
        time += (i ? rates->points[i].x - rates->points[i - 1].x : 0) / rates->points[i].value;
    double steps = rates->count ? rates->points[rates->count - 1].x - rates->points[0].x : 0;
    run->scores[LS_SCORE_THROUGHPUT] = rates->count == 1 ? rates->points[0].value
                                       : time > 0        ? steps / time
                                                         : NAN;
}

static bool find_status(ls_history *run, ls_error *error) {
    double step = number_at(run->summary, "step");
    run->status = json_string_value(json_object_get(run->summary, "status"));
    const char *failure = json_string_value(json_object_get(run->summary, "error"));
    /* A log that goes past the summary is that of a later launch, which has not left its own. */
    if (!run->status || run->scores[LS_SCORE_STEP] > step) {
        run->status = "unfinished";
        return true;
    }
    run->scores[LS_SCORE_STEP] = fmax(run->scores[LS_SCORE_STEP], step);
    return !failure || add_note(run, ls_format(error, "%s", failure), error);
}

static bool read_run(ls_history *run, const ls_report_run *source, ls_error *error) {
    run->path = realpath(source->directory, NULL);
    if (!run->path)
        return ls_refuse(error, "%s: %s", source->directory, strerror(errno));
    run->scores[LS_SCORE_STEP] = NAN;
    const char *problem = source->recipe_problem;
    char *metrics = ls_format(error, "%s/metrics.jsonl", run->path);
    char *summary = ls_format(error, "%s/summary.json", run->path);
    bool ok = metrics && summary &&
              (!problem || add_note(run, ls_format(error, "%s", problem), error)) &&
              read_metrics(run, metrics, error) && read_summary(run, summary, error) &&
              find_status(run, error);
    free(metrics);
    free(summary);
    if (ok)
        find_scores(run, source->best);
    return ok;
}

/* Drops the directories that all paths begin with. */
static void name_runs(ls_history *runs, int count) {
    size_t shared = strlen(runs[0].path);
    for (int i = 1; i < count; i++)
        while (strncmp(runs[i].path, runs[0].path, shared) != 0)
            shared--;
    while (runs[0].path[shared - 1] != '/')
        shared--;
    for (int i = 0; i < count; i++)
        runs[i].name = runs[i].path + shared;
}

ls_report *ls_report_create(ls_report_input input, ls_error *error) {
    ls_report *report = ls_alloc(1, sizeof *report, error);
    if (!report)
        return NULL;
    *report = (ls_report){input, ls_alloc((size_t)input.run_count, sizeof(ls_history), error)};
    bool ok = report->runs != NULL;
    for (int i = 0; ok && i < input.run_count; i++)
        ok = read_run(&report->runs[i], &input.runs[i], error);
    if (!ok) {
        ls_report_destroy(report);
        return NULL;
    }
    name_runs(report->runs, input.run_count);
    return report;
}

void ls_report_destroy(ls_report *report) {
    if (!report)
        return;
    for (int i = 0; report->runs && i < report->input.run_count; i++) {
        ls_history *run = &report->runs[i];
        for (int kind = 0; kind < LS_CURVE_KINDS; kind++)
            free(run->curves[kind].points);
        for (int note = 0; note < run->notes.count; note++)
            free(run->notes.items[note]);
        free((void *)run->notes.items);
        json_decref(run->summary);
        free(run->path);
    }
    free(report->runs);
    free(report);
}
