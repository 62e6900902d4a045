/* The part of a session that needs no device: recipe, data, model and workload. */
#include "lockstep/session.h"

#include "classes.h"
#include "eval_transform.h"
#include "lockstep/file.h"
#include "lockstep/json.h"
#include "lockstep/log.h"
#include "lockstep/memory.h"
#include "lockstep/safetensors.h"
#include "lockstep/transform.h"
#include "lockstep/watchdog.h"
#include "lockstep/weights.h"

#include <inttypes.h>
#include <stdlib.h>

const char *const ls_split_names[LS_SPLITS] = {"train", "val", "test"};

bool ls_session_read(ls_session *session, ls_dist *dist, const char *path, ls_names overrides,
                     ls_error *error) {
    session->dist = dist;
    session->speaks = ls_dist_rank(dist) == 0;
    ls_dist_watch(dist, ls_start_seconds());
    size_t size = 0;
    char *text = session->speaks ? ls_file_read(path, LS_RECIPE_LIMIT, &size, error) : NULL;
    if (!ls_dist_follow(dist, text != NULL, error))
        return false;
    ls_dist_broadcast(dist, &size, sizeof size);
    if (!session->speaks)
        text = ls_alloc(size + 1, 1, error);
    session->name = ls_format(error, "%s", path);
    if (ls_dist_agree(dist, text && session->name, error)) {
        ls_dist_broadcast(dist, text, size);
        session->recipe = ls_recipe_parse(path, text, size, overrides, error);
    }
    free(text);
    if (!ls_dist_agree(dist, session->recipe != NULL, error))
        return false;
    session->settings = ls_recipe_settings(session->recipe);
    session->task = ls_task_of(session->settings);
    session->resolved = ls_resolved_start(session->settings);
    ls_dist_watch(dist, 60 * session->settings->comm.timeout_minutes);
    return true;
}

static bool open_splits(ls_session *session, ls_data_settings data, ls_error *error) {
    ls_dist_doing(session->dist, LS_OPENING_DATA);
    if (!ls_splits_open(&session->splits, &data, (uint64_t)session->settings->seed, error) ||
        !ls_splits_check_files(&session->splits, ls_dist_rank(session->dist),
                               ls_dist_ranks(session->dist), error))
        return false;
    session->selections[LS_SPLIT_TRAIN] = session->splits.train;
    session->selections[LS_SPLIT_VAL] = session->splits.val;
    session->selections[LS_SPLIT_TEST] = session->splits.test;
    return true;
}

ls_split ls_session_scored_split(const ls_session *session) {
    return session->selections[LS_SPLIT_VAL].samples    ? LS_SPLIT_VAL
           : session->selections[LS_SPLIT_TEST].samples ? LS_SPLIT_TEST
                                                        : LS_SPLIT_TRAIN;
}

static bool transformed(const ls_session *session, ls_split split, ls_sample_shape *shape,
                        ls_error *error) {
    const ls_data_settings *data = &session->settings->data;
    bool train = split == LS_SPLIT_TRAIN;
    return ls_selection_shape(&session->selections[split],
                              train ? data->train_transform : session->resolved.eval_transform,
                              shape, error) ||
           ls_context(error, "%s: data.%s_transform", session->name, train ? "train" : "eval");
}

/* A network that ends in pooling takes images of any size, and is bad at those it did not learn.
 * So a recipe without data.eval_transform gets the one that goes with its training transform. */
static bool derive_transform(ls_session *session, ls_sample_shape trained, ls_sample_shape scored,
                             ls_error *error) {
    ls_resolved *resolved = &session->resolved;
    if (resolved->eval_transform.items || resolved->rules == LS_RULES_FIRST)
        return true;
    if (!ls_eval_transform_derive(session->settings->data.train_transform, trained, scored,
                                  &session->derived, error))
        return false;
    resolved->eval_transform = session->derived;
    return true;
}

static bool derive_for_splits(ls_session *session, ls_error *error) {
    const ls_selection *train = &session->selections[LS_SPLIT_TRAIN];
    const ls_selection *scored = &session->selections[ls_session_scored_split(session)];
    ls_sample_shape shape = ls_dataset_describe(scored->dataset)->shape;
    return derive_transform(
        session, train->dataset ? ls_dataset_describe(train->dataset)->shape : shape, shape, error);
}

static bool check_scored_size(const ls_session *session, ls_error *error) {
    ls_sample_shape trained = session->model->input;
    ls_sample_shape scored = session->model->eval_input;
    const ls_selection *split = &session->selections[ls_session_scored_split(session)];
    return !session->derived.items ||
           (trained.height == scored.height && trained.width == scored.width) ||
           ls_refuse(
               error,
               "%s: its images would be scored at %d x %d, but training is at %d x %d; set "
               "data.eval_transform to [{resize: [%d, %d]}], or to [] to score them as they are",
               ls_dataset_describe(split->dataset)->path, scored.height, scored.width,
               trained.height, trained.width, trained.height, trained.width);
}

/* A run that began without that default is scored as it always was. */
static void warn_of_stored_size(const ls_session *session, ls_sample_shape scored) {
    const ls_data_settings *data = &session->settings->data;
    ls_sample_shape trained;
    ls_error ignored;
    if (session->speaks && scored.channels && !session->resolved.eval_transform.items &&
        ls_transform_shape(data->train_transform, scored, &trained, &ignored) &&
        (trained.height != scored.height || trained.width != scored.width))
        ls_log("warning: training makes images %d x %d, but this run began with no "
               "data.eval_transform, so they are scored at %d x %d",
               trained.height, trained.width, scored.height, scored.width);
}

static bool find_shapes(ls_session *session, ls_model_options *options, ls_error *error) {
    size_t named = json_array_size(session->classes);
    options->captions = session->splits.captions;
    options->data_classes = session->resolved.classes ? (int32_t)session->resolved.classes
                            : named                   ? (int32_t)named
                                                      : session->splits.classes;
    if (!derive_for_splits(session, error))
        return false;
    for (ls_split split = 0; split < LS_SPLITS; split++) {
        if (!session->selections[split].samples)
            continue;
        const ls_dataset_info *info = ls_dataset_describe(session->selections[split].dataset);
        int64_t inputs = ls_task_inputs(session->task, session->selections[split]).samples;
        if (session->speaks && split != LS_SPLIT_TRAIN && inputs)
            session->task->warn_of_size(
                split == LS_SPLIT_VAL ? "the validation split" : "the test split", inputs);
        ls_sample_shape shape;
        ls_sample_shape *known = split == LS_SPLIT_TRAIN ? &options->input : &options->eval_input;
        if (!transformed(session, split, &shape, error))
            return false;
        if (known->channels && memcmp(known, &shape, sizeof shape) != 0)
            return ls_refuse(error,
                             "%s: its images (%d x %d x %d) differ in size or type from the "
                             "validation images (%d x %d x %d)",
                             info->path, shape.height, shape.width, shape.channels, known->height,
                             known->width, known->channels);
        *known = shape;
    }
    return true;
}

static bool make_model(ls_session *session, ls_model_options options, ls_error *error) {
    options.settings = session->settings;
    ls_model_destroy(session->model);
    session->model = ls_model_create(options, error);
    session->workload.model = session->model;
    session->workload.rank = ls_dist_rank(session->dist);
    return session->model || ls_context(error, "%s", session->name);
}

static bool check_labels(ls_session *session, ls_error *error) {
    for (ls_split split = LS_SPLIT_VAL; split < LS_SPLITS; split++)
        session->workload.evaluations[split - LS_SPLIT_VAL] = session->selections[split].samples;
    return ls_classes_fit(session, error);
}

static bool resolve_metric(ls_session *session, ls_error *error) {
    ls_metric *metric = &session->resolved.best;
    if (*metric == LS_METRIC_AUTO)
        *metric = session->task->best;
    const char *name = ls_metric_names[*metric];
    const ls_task *const *other = ls_tasks;
    while (other[1] && !ls_task_score(*other, name))
        other++;
    return ls_task_score(session->task, name) ||
           ls_refuse(error, "%s: validate.best: %s is only for %s", session->name, name,
                     (*other)->models);
}

static bool for_training(ls_session *session, int ranks, json_t *teacher, json_t *first,
                         ls_error *error) {
    const ls_settings *settings = session->settings;
    const ls_train_settings *train = &settings->train;
    ls_resolved *resolved = &session->resolved;
    const char *missing = !settings->data.train                     ? "data.train"
                          : !train->epochs && !train->steps         ? "train.epochs or train.steps"
                          : !train->batch && !train->batch_per_rank ? "train.batch"
                                                                    : NULL;
    if (missing)
        return ls_refuse(error, "%s: training needs %s", session->name, missing);
    if (settings->comm.wire == LS_WIRE_EXACT && (!resolved->micro_batch || !settings->threads))
        return ls_refuse(
            error,
            "%s: comm.wire: exact needs a number for %s, since `auto` depends on the machine",
            session->name, resolved->micro_batch ? "threads" : "train.micro_batch");
    int64_t share = resolved->batch ? 0 : train->batch_per_rank;
    resolved->batch += share * ranks;

    ls_model_options options = {.training = true};
    if (!open_splits(session, ls_resolved_data(resolved, settings), error) ||
        !ls_classes_choose(session, teacher, first, error) ||
        !find_shapes(session, &options, error) || !make_model(session, options, error) ||
        !check_scored_size(session, error) || !check_labels(session, error))
        return false;
    warn_of_stored_size(session, options.eval_input);
    for (int i = 0; i < settings->optimizer.groups.count; i++)
        if (!ls_model_check_names(session->model, "optimizer.groups",
                                  settings->optimizer.groups.items[i].layers, error))
            return ls_context(error, "%s", session->name);
    if (!session->task->has_vocabulary)
        resolved->classes = session->model->classes;

    ls_workload *workload = &session->workload;
    workload->ranks = ranks;
    workload->epoch_samples = session->splits.train.samples;
    workload->batch = ls_min(resolved->batch, workload->epoch_samples);
    workload->nominal_batch = resolved->batch;
    workload->bucket_mb = settings->comm.bucket_mb;
    resolved->norm_batch =
        ls_workload_divide(workload, resolved->micro_batch, resolved->norm_batch, share);
    session->schedule = ls_schedule_make(settings, resolved->batch, workload->epoch_samples);
    return true;
}

bool ls_session_for_training(ls_session *session, int ranks, ls_error *error) {
    const ls_settings *settings = session->settings;
    ls_dist *dist = session->dist;
    json_t *teacher =
        ls_classes_of_weights(session->speaks ? settings->distill.teacher.weights : NULL);
    json_t *first = ls_classes_of_weights(session->speaks ? settings->model.network.weights : NULL);
    bool ok = ls_classes_share(dist, &teacher, error) && ls_classes_share(dist, &first, error) &&
              ls_dist_agree(dist,
                            for_training(session, ranks, teacher, first, error) &&
                                resolve_metric(session, error),
                            error);
    json_decref(teacher);
    json_decref(first);
    ls_data_settings data = ls_resolved_data(&session->resolved, settings);
    return ok && ls_dist_follow(dist,
                                session->speaks &&
                                    ls_splits_check_training(&session->splits, &data, error),
                                error);
}

/* The rows of the head among the weights, or 0. */
static int32_t head_classes(const ls_session *session) {
    const ls_parameters *parameters = &session->model->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const ls_tensor *tensor =
            ls_tensors_find(&session->weights, parameters->items[i].tensor.name);
        if (parameters->items[i].head && tensor && tensor->shape[0] <= INT32_MAX)
            return (int32_t)tensor->shape[0];
    }
    return 0;
}

/* A model that is only run forward takes `classes: auto` from its weights. */
static bool make_trained_model(ls_session *session, ls_model_options options, ls_error *error) {
    const char *path = session->settings->model.network.weights;
    if (!session->weights.count && !path)
        return ls_refuse(error, "%s: there is no model.weights; give some, or name a run directory",
                         session->name);
    if (!session->weights.count && !ls_safetensors_read(path, &session->weights, error))
        return false;
    ls_weights_unwrap(&session->weights);
    warn_of_stored_size(session, options.eval_input);
    options.input = options.eval_input;
    options.data_classes = 1;
    if (!make_model(session, options, error))
        return false;
    options.data_classes = (int32_t)ls_max(head_classes(session), 1);
    session->workload.ranks = ls_dist_ranks(session->dist);
    return make_model(session, options, error);
}

/* With no names to go by, only their number can show that the classes are the weights'. A recipe
 * that gives that number says that the labels are the head's own. */
static bool check_head(const ls_session *session, ls_split split, ls_error *error) {
    const ls_network_settings *network = &session->settings->model.network;
    const ls_dataset_info *data = ls_dataset_describe(session->selections[split].dataset);
    int32_t head = session->model->classes;
    if (data->captions || json_array_size(session->classes) || data->classes >= head)
        return true;
    if (data->manifest && session->classes)
        return ls_refuse(
            error,
            "%s has %d classes, but the weights have %d, which have no names to match; "
            "convert it with --classes that lists all %d in their order",
            data->path, data->classes, head, head);
    return session->classes || network->classes || (network->layers.count && !data->manifest) ||
           ls_refuse(error,
                     "%s has %d classes, but the head of %s has %d; if the labels are numbered as "
                     "its outputs are, set model.classes=%d",
                     data->path, data->classes, network->weights ? network->weights : "the weights",
                     head, head);
}

static bool for_scoring(ls_session *session, ls_split split, ls_error *error) {
    /* The splits that are not needed may be absent from this machine. */
    ls_data_settings data = ls_resolved_data(&session->resolved, session->settings);
    if (split == LS_SPLIT_TEST || data.val) {
        data.train = NULL;
        data.train_samples = 0;
    }
    if (split == LS_SPLIT_TEST) {
        data.val = NULL;
        data.val_fraction = 0;
        data.val_samples = 0;
    } else {
        data.test = NULL;
    }
    if (!open_splits(session, data, error))
        return false;
    session->selections[LS_SPLIT_TRAIN].samples = 0;
    if (!session->selections[split].samples)
        return ls_refuse(error, "%s: there is no data.%s to score", session->name,
                         ls_split_names[split]);
    ls_model_options options = {0};
    return find_shapes(session, &options, error) && make_trained_model(session, options, error) &&
           check_head(session, split, error) && check_labels(session, error);
}

bool ls_session_for_scoring(ls_session *session, ls_split split, ls_error *error) {
    return ls_dist_agree(session->dist, for_scoring(session, split, error), error);
}

bool ls_session_for_predicting(ls_session *session, ls_sample_shape stored, int32_t vocabulary,
                               int images, ls_error *error) {
    ls_model_options options = {.captions = {.vocabulary = vocabulary, .longest = 1}};
    session->workload.predictions[0] = images;
    ls_sample_shape any = {.channels = stored.channels, .type = stored.type};
    bool ok =
        derive_transform(session, any, any, error) &&
        (ls_transform_shape(session->resolved.eval_transform, stored, &options.eval_input, error) ||
         ls_context(error, "%s: data.eval_transform", session->name)) &&
        make_trained_model(session, options, error);
    return ls_dist_agree(session->dist, ok, error);
}

void ls_session_close(ls_session *session) {
    ls_step_destroy(session->step);
    ls_engine_destroy(session->engine); /* and so the device is done with the loaders' memory */
    for (ls_split split = 0; split < LS_SPLITS; split++) {
        ls_loader_destroy(session->loaders[split]);
        ls_loader_destroy(session->input_loaders[split]);
    }
    json_decref(session->results);
    json_decref(session->classes);
    free(session->derived.items);
    if (session->collective.destroy)
        session->collective.destroy(session->collective.self);
    if (session->device)
        session->device->backend->close(session->device);
    free(session->choices);
    ls_tensors_clear(&session->weights);
    ls_model_destroy(session->model);
    ls_splits_close(&session->splits);
    ls_recipe_destroy(session->recipe);
    free(session->name);
}
