/* The part of a session that needs no device: recipe, data, model and workload. */
#include "lockstep/session.h"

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
    ls_dist_watch(dist, 60 * session->settings->comm.timeout_minutes);
    return true;
}

static bool open_splits(ls_session *session, ls_error *error) {
    const ls_settings *settings = session->settings;
    ls_dist_doing(session->dist, LS_OPENING_DATA);
    if (!ls_splits_open(&session->splits, &settings->data, (uint64_t)settings->seed, error))
        return false;
    session->selections[LS_SPLIT_TRAIN] = session->splits.train;
    session->selections[LS_SPLIT_VAL] = session->splits.val;
    session->selections[LS_SPLIT_TEST] = session->splits.test;
    return true;
}

static bool transformed(const ls_session *session, ls_split split, ls_sample_shape *shape,
                        ls_error *error) {
    const ls_data_settings *data = &session->settings->data;
    bool train = split == LS_SPLIT_TRAIN;
    return ls_selection_shape(&session->selections[split],
                              train ? data->train_transform : data->eval_transform, shape, error) ||
           ls_context(error, "%s: data.%s_transform", session->name, train ? "train" : "eval");
}

/* Any number of channels is allowed, so this can only be suspected. */
static void warn_of_channels_first(const ls_dataset_info *info) {
    ls_sample_shape s = info->shape;
    if (!info->manifest && s.channels > 4 &&
        (s.height == 3 || (s.height == 1 && s.width == s.channels)))
        ls_log("warning: %s is read as [N, H, W, C], which makes images of %d x %d with %d "
               "channels; if it is [N, C, H, W], save images.transpose(0, 2, 3, 1)",
               info->path, s.height, s.width, s.channels);
}

/* A network that ends in pooling takes images of any size, and is bad at those it did not learn. */
static void warn_of_missing_transform(const ls_session *session, ls_sample_shape scored) {
    const ls_data_settings *data = &session->settings->data;
    ls_sample_shape trained;
    ls_error ignored;
    if (session->speaks && scored.channels && !data->eval_transform.count &&
        ls_transform_shape(data->train_transform, scored, &trained, &ignored) &&
        (trained.height != scored.height || trained.width != scored.width))
        ls_log("warning: training makes images %d x %d, but with no data.eval_transform they are "
               "scored at %d x %d",
               trained.height, trained.width, scored.height, scored.width);
}

static bool find_shapes(const ls_session *session, ls_model_options *options, ls_error *error) {
    options->captions = session->splits.captions;
    for (ls_split split = 0; split < LS_SPLITS; split++) {
        if (!session->selections[split].samples)
            continue;
        const ls_dataset_info *info = ls_dataset_describe(session->selections[split].dataset);
        if (session->speaks)
            warn_of_channels_first(info);
        if (session->speaks && split != LS_SPLIT_TRAIN && session->selections[split].captions)
            ls_scorer_warn_of_size(split == LS_SPLIT_VAL ? "the validation split"
                                                         : "the test split",
                                   ls_selection_images(session->selections[split]).samples);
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
        if (!options->data_classes)
            options->data_classes = info->classes;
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
    for (ls_split split = 0; split < LS_SPLITS; split++) {
        const ls_selection *selection = &session->selections[split];
        if (selection->samples &&
            !ls_dataset_check_labels(selection->dataset, session->model->classes, error))
            return false;
        if (split != LS_SPLIT_TRAIN)
            session->workload.evaluations[split - LS_SPLIT_VAL] = selection->samples;
    }
    return true;
}

static bool resolve_metric(ls_session *session, ls_error *error) {
    ls_metric *metric = &session->settings->validate.best;
    bool captioner = ls_model_is_captioner(session->settings);
    if (*metric == LS_METRIC_AUTO)
        *metric = captioner ? LS_METRIC_CIDER : LS_METRIC_TOP1;
    return captioner || (*metric != LS_METRIC_CIDER && *metric != LS_METRIC_BLEU4) ||
           ls_refuse(error, "%s: validate.best: %s is only for captioners", session->name,
                     ls_metric_names[*metric]);
}

static bool for_training(ls_session *session, int ranks, ls_error *error) {
    ls_settings *settings = session->settings;
    ls_train_settings *train = &settings->train;
    const char *missing = !settings->data.train                     ? "data.train"
                          : !train->epochs && !train->steps         ? "train.epochs or train.steps"
                          : !train->batch && !train->batch_per_rank ? "train.batch"
                                                                    : NULL;
    if (missing)
        return ls_refuse(error, "%s: training needs %s", session->name, missing);
    if (settings->comm.wire == LS_WIRE_EXACT && (!train->micro_batch || !settings->threads))
        return ls_refuse(
            error,
            "%s: comm.wire: exact needs a number for %s, since `auto` depends on the machine",
            session->name, train->micro_batch ? "threads" : "train.micro_batch");
    train->batch += train->batch_per_rank * ranks;
    train->batch_per_rank = 0;

    ls_model_options options = {.training = true};
    if (!open_splits(session, error) || !find_shapes(session, &options, error) ||
        !make_model(session, options, error) || !check_labels(session, error))
        return false;
    warn_of_missing_transform(session, options.eval_input);
    for (int i = 0; i < settings->optimizer.groups.count; i++)
        if (!ls_model_check_names(session->model, "optimizer.groups",
                                  settings->optimizer.groups.items[i].layers, error))
            return ls_context(error, "%s", session->name);
    if (!ls_model_is_captioner(settings))
        settings->model.network.classes = session->model->classes;

    ls_workload *workload = &session->workload;
    workload->ranks = ranks;
    workload->epoch_samples = session->splits.train.samples;
    workload->batch = ls_min(train->batch, workload->epoch_samples);
    workload->micro_batch = (int32_t)ls_min(train->micro_batch, workload->batch);
    session->schedule = ls_schedule_make(settings, workload->epoch_samples);
    return true;
}

bool ls_session_for_training(ls_session *session, int ranks, ls_error *error) {
    return ls_dist_agree(session->dist,
                         for_training(session, ranks, error) && resolve_metric(session, error),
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
    warn_of_missing_transform(session, options.eval_input);
    options.input = options.eval_input;
    options.data_classes = 1;
    if (!make_model(session, options, error))
        return false;
    options.data_classes = (int32_t)ls_max(head_classes(session), 1);
    session->workload.ranks = ls_dist_ranks(session->dist);
    return make_model(session, options, error);
}

static bool for_scoring(ls_session *session, ls_split split, ls_error *error) {
    /* The splits that are not needed may be absent from this machine. */
    ls_data_settings *data = &session->settings->data;
    if (split == LS_SPLIT_TEST || data->val) {
        data->train = NULL;
        data->train_samples = 0;
    }
    if (split == LS_SPLIT_TEST) {
        data->val = NULL;
        data->val_fraction = 0;
        data->val_samples = 0;
    } else {
        data->test = NULL;
    }
    if (!open_splits(session, error))
        return false;
    session->selections[LS_SPLIT_TRAIN].samples = 0;
    if (!session->selections[split].samples)
        return ls_refuse(error, "%s: there is no data.%s to score", session->name,
                         ls_split_names[split]);
    ls_model_options options = {0};
    return find_shapes(session, &options, error) && make_trained_model(session, options, error) &&
           check_labels(session, error);
}

bool ls_session_for_scoring(ls_session *session, ls_split split, ls_error *error) {
    return ls_dist_agree(session->dist, for_scoring(session, split, error), error);
}

bool ls_session_for_predicting(ls_session *session, ls_sample_shape stored, int32_t vocabulary,
                               int images, ls_error *error) {
    ls_model_options options = {.captions = {.vocabulary = vocabulary, .longest = 1}};
    session->workload.predictions[0] = images;
    bool ok = (ls_transform_shape(session->settings->data.eval_transform, stored,
                                  &options.eval_input, error) ||
               ls_context(error, "%s: data.eval_transform", session->name)) &&
              make_trained_model(session, options, error);
    return ls_dist_agree(session->dist, ok, error);
}

void ls_session_close(ls_session *session) {
    ls_step_destroy(session->step);
    ls_engine_destroy(session->engine); /* and so the device is done with the loaders' memory */
    for (ls_split split = 0; split < LS_SPLITS; split++) {
        ls_loader_destroy(session->loaders[split]);
        ls_loader_destroy(session->image_loaders[split]);
    }
    json_decref(session->results);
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
