/* A run in progress, for the files that carry it out. Calls are collective, with one error for all
 * ranks, unless they say otherwise. Only rank 0 writes anything but checkpoints. */
#ifndef LOCKSTEP_RUN_PARTS_H
#define LOCKSTEP_RUN_PARTS_H

#include "lockstep/claim.h"
#include "lockstep/metrics.h"
#include "lockstep/progress.h"
#include "record.h"

#include <limits.h>

/* What the summary would say, if this launch ended with no further save. */
typedef struct ls_run_kept {
    bool begun; /* this launch has written into `out`; the rest is zero until then */
    int64_t step, skipped;
    ls_score val, best, test;
} ls_run_kept;

typedef struct ls_run {
    ls_session *session;
    const char *out;
    bool allow_changes;
    bool resumed;     /* from a checkpoint in `out` */
    int64_t step;     /* steps whose outcome is known */
    int64_t saved;    /* the step of the newest checkpoint in `out` with this data, or -1 */
    ls_record record; /* kept up to date as of `step` */
    ls_outcome first_skip, latest; /* of this launch; the first is of the latest row of skips */
    ls_score test;
    ls_stopper stopper;
    ls_run_kept kept;           /* changes only while the stopper is held */
    ls_stop_reason stop_reason; /* agreed by all ranks */
    ls_claim *claim;
    ls_metrics *metrics;
    ls_progress progress;
} ls_run;

/* resume.c: opens the session, at the start or where a checkpoint left it. Writes nothing. */
bool ls_run_open(ls_run *run, ls_error *error);
/* Not collective. Whether the recipe in the file at `path` defines this same run. */
bool ls_run_has_recipe(const ls_run *run, const char *path);

/* loop.c: steps until the end, or until `stop_reason` is set. */
bool ls_run_loop(ls_run *run, ls_error *error);

/* health.c. Not collective: every rank has the same numbers, and so the same error. */

/* Counts a step into the record. */
void ls_run_note_outcome(ls_run *run, const ls_outcome *outcome);
/* Fails a run that cannot learn, going by its steps so far. */
bool ls_run_check_steps(const ls_run *run, ls_error *error);
/* Fails a run whose validation is lost for good. `before` is the one before the latest. */
bool ls_run_check_validation(const ls_run *run, const ls_score *before, ls_error *error);

/* description.c. Not collective. */
bool ls_run_write_description(const ls_run *run, ls_error *error);

/* validate.c. With a reason to stop, both fail with LS_STOPPED. */

/* Scores the validation split, and keeps the weights if they are the best so far. */
bool ls_run_validate(ls_run *run, ls_error *error);
bool ls_run_test(ls_run *run, ls_error *error);

/* directory.c */

typedef struct ls_path {
    char text[PATH_MAX];
} ls_path;

/* Not collective. */
ls_path ls_run_path(const char *directory, const char *name);

/* Gives the session the classes of the checkpoint that `record` was read from. */
bool ls_run_inherit_classes(ls_run *run, ls_error *error);

/* ownership.c */

/* Refuses a directory that holds no run, but files with the names of a run's. */
bool ls_run_check_out(const ls_run *run, ls_error *error);
/* Rank 0 only. Renames the file, if there is one, to a name that is free. */
bool ls_run_set_aside(const ls_run *run, const char *name, const char *why, ls_error *error);
/* Rank 0 only, before it writes the file. Fails if `out` is no longer this job's, and sets aside
 * what a run did not write. */
bool ls_run_make_room(const ls_run *run, const char *name, ls_error *error);

/* files.c. All that writes fails once the claim is lost. */

/* Claims `out`. Unless `create`, one that does not exist yet is left so. */
bool ls_run_claim(ls_run *run, bool create, ls_error *error);
/* Writes what describes the run, and opens its log. */
bool ls_run_begin_files(ls_run *run, ls_error *error);
/* Older checkpoints are pruned only while the weights give finite numbers. */
bool ls_run_save(ls_run *run, ls_error *error);
bool ls_run_write_final(ls_run *run, ls_error *error);
/* Rank 0 only. */
bool ls_run_write_best(ls_run *run, const ls_score *score, ls_error *error);
/* Not collective. The answers that were last judged, if this rank has any. */
bool ls_run_write_results(ls_run *run, ls_split split, ls_error *error);
/* Rank 0 only. A log that cannot be written costs a warning, not the run. */
void ls_run_log(ls_run *run, const ls_metrics_value *values, int count);
/* Rank 0 only. Writes and prints the summary; `failure` is NULL unless the run failed. */
bool ls_run_summarise(const ls_run *run, const ls_error *failure, ls_error *error);
/* Likewise, from any thread, for a stop that has given up the work since `kept`. */
bool ls_run_summarise_kept(const ls_run *run, ls_stop_reason reason, ls_error *error);

#endif
