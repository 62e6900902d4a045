/* From a recipe to a model on a device, with its data: what all commands share. A session starts
 * zeroed and is closed whatever failed. Every call is collective, with one error for all ranks, and
 * none writes to a file. */
#ifndef LOCKSTEP_SESSION_H
#define LOCKSTEP_SESSION_H

#include "lockstep/dist.h"
#include "lockstep/loader.h"
#include "lockstep/recipe.h"
#include "lockstep/resolved.h"
#include "lockstep/step.h"
#include "lockstep/stop.h"
#include "lockstep/task.h"

typedef enum ls_split { LS_SPLIT_TRAIN, LS_SPLIT_VAL, LS_SPLIT_TEST, LS_SPLITS } ls_split;

extern const char *const ls_split_names[LS_SPLITS];

typedef struct ls_session {
    ls_dist *dist;
    bool speaks; /* rank 0 */
    char *name;  /* of the recipe's file */
    ls_recipe *recipe;
    const ls_settings *settings;
    const ls_task *task;
    ls_resolved resolved;

    ls_splits splits;
    ls_selection selections[LS_SPLITS]; /* no samples in those that are not used */
    ls_model *model;
    ls_workload workload;
    ls_schedule schedule;

    /* The caller may set these: the last before the start, the others before the model is made. */
    struct json_t *classes; /* the names of those that the weights know; afterwards, the model's */
    bool may_change_classes;
    ls_tensors weights; /* to be used in place of model.weights */
    char *choices;      /* of engines, from an earlier launch; afterwards, those in use */

    ls_stopper
        *stopper; /* the caller's, or NULL; with a reason to stop, scoring fails with LS_STOPPED */

    ls_transform_list derived; /* data.eval_transform, if the recipe gives none */
    uint64_t teacher_fingerprint;
    ls_device *device;
    ls_engine *engine;
    ls_collective collective;
    ls_step *step;
    ls_loader *loaders[LS_SPLITS];
    ls_loader *input_loaders[LS_SPLITS]; /* of what the task judges the answers to */
    json_t *results;                     /* on rank 0: the answers that the task last judged */
} ls_session;

/* First. Rank 0 reads the file for all. */
bool ls_session_read(ls_session *session, ls_dist *dist, const char *path, ls_names overrides,
                     ls_error *error);

/* Then one of these three, which open the data and make the model and the workload. */

/* `ranks` may differ from the job's, for a dry run. */
bool ls_session_for_training(ls_session *session, int ranks, ls_error *error);
bool ls_session_for_scoring(ls_session *session, ls_split split, ls_error *error);
/* For `images` images, which the evaluation transform is to treat as being of shape `stored`. A
 * captioner needs the size of its vocabulary. */
bool ls_session_for_predicting(ls_session *session, ls_sample_shape stored, int32_t vocabulary,
                               int images, ls_error *error);

/* Once the data is open: the split whose images stand for those to be scored. Not collective. */
ls_split ls_session_scored_split(const ls_session *session);

/* Opens the device, fits the workload to it and loads the weights: all but the model's own if
 * `restoring`, as the caller will then restore a checkpoint. */
bool ls_session_start(ls_session *session, bool restoring, ls_error *error);

/* The second of those alone, for a caller that allocates nothing on the device. If `device` is
 * not set, as in a dry run, the precision must be, and memory has no limit. */
bool ls_session_fit(ls_session *session, ls_error *error);

/* For a dry run. A file that is absent costs only a warning, as another job may be yet to write it.
 */
bool ls_session_check_weights(const ls_session *session, ls_error *error);

/* Makes the step and its loader, for a run that has made `steps` steps. */
bool ls_session_begin_steps(ls_session *session, int64_t steps, ls_error *error);

/* What the step after the first `steps` consists of. The watchdog takes it as begun. */
ls_step_request ls_session_request(ls_session *session, int64_t steps);

bool ls_session_score(ls_session *session, ls_split split, ls_score *score, ls_error *error);

/* Fails if the loss is not finite, as the other numbers then mean nothing. Not collective. */
bool ls_score_check(const ls_session *session, ls_split split, const ls_score *score,
                    ls_error *error);

void ls_session_close(ls_session *session);

#endif
