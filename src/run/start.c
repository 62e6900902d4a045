/* The part of a session that lives on the device: engine, weights, loaders and step. */
#include "lockstep/session.h"

#include "fit.h"
#include "lockstep/device.h"
#include "lockstep/file.h"
#include "lockstep/log.h"
#include "lockstep/memory.h"
#include "lockstep/safetensors.h"
#include "lockstep/watchdog.h"
#include "lockstep/weights.h"
#include "vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

static uint64_t fingerprint(const ls_tensors *tensors) {
    uint64_t sum = 0; /* the order in the file does not matter */
    for (int i = 0; i < tensors->count; i++) {
        const ls_tensor *tensor = &tensors->items[i];
        sum += XXH3_64bits_withSeed(tensor->data, ls_tensor_size(tensor),
                                    XXH3_64bits(tensor->name, strlen(tensor->name)));
    }
    return sum;
}

/* NULL for a part that takes no file. */
static const char *weights_path(const ls_session *session, ls_part part) {
    const ls_settings *settings = session->settings;
    const char *model = settings->model.network.weights;
    const char *const paths[] = {
        [LS_PART_MODEL] = model,
        [LS_PART_ENCODER] = model ? NULL : settings->model.captioner.encoder.weights,
        [LS_PART_TEACHER] = session->workload.batch ? settings->distill.teacher.weights : NULL};
    return paths[part];
}

/* Reads `tensors` unless they are there already. */
static bool read_part(const ls_session *session, ls_part part, ls_tensors *tensors,
                      ls_error *error) {
    const char *path = weights_path(session, part);
    int64_t old_classes = 0;
    bool starts = part == LS_PART_MODEL && session->workload.batch;
    if (!tensors->count && !ls_safetensors_read(path, tensors, error))
        return false;
    if (part == LS_PART_MODEL && path &&
        !ls_vocabulary_check_weights(session->splits.vocabulary, path, error))
        return false;
    if (!ls_weights_match(session->model, part, tensors, starts ? &old_classes : NULL, error))
        return ls_context(error, "%s", path ? path : session->name);
    if (old_classes && session->speaks)
        ls_log("%s: the head has %" PRId64 " classes; replaced it with a new one for %d", path,
               old_classes, session->model->classes);
    return true;
}

bool ls_session_check_weights(const ls_session *session, ls_error *error) {
    static const ls_part parts[] = {LS_PART_MODEL, LS_PART_ENCODER, LS_PART_TEACHER};
    bool ok = true;
    for (size_t i = 0; ok && i < LS_COUNT(parts); i++) {
        const char *path = weights_path(session, parts[i]);
        ls_tensors tensors = {0};
        if (path && ls_file_exists(path))
            ok = read_part(session, parts[i], &tensors, error);
        else if (path && session->speaks)
            ls_log("warning: %s is not there yet", path);
        ls_tensors_clear(&tensors);
    }
    return ls_dist_agree(session->dist, ok, error);
}

/* Empties `tensors`. */
static bool load(ls_session *session, ls_part part, ls_tensors *tensors, ls_error *error) {
    bool ok = read_part(session, part, tensors, error) &&
              ls_engine_set_weights(session->engine, part, tensors, error);
    if (part == LS_PART_TEACHER)
        session->teacher_fingerprint = fingerprint(tensors);
    ls_tensors_clear(tensors);
    return ok;
}

static bool load_if_given(ls_session *session, ls_part part, ls_error *error) {
    return !weights_path(session, part) || load(session, part, &(ls_tensors){0}, error);
}

static bool load_weights(ls_session *session, bool restoring, ls_error *error) {
    if (!load_if_given(session, LS_PART_TEACHER, error))
        return false;
    if (restoring)
        return true;
    if (weights_path(session, LS_PART_MODEL) || session->weights.count)
        return load(session, LS_PART_MODEL, &session->weights, error);
    return ls_engine_initialise(session->engine, error) &&
           load_if_given(session, LS_PART_ENCODER, error);
}

/* Rank 0 times the engines and the others follow it, so that all compute alike. */
static bool prepare(ls_session *session, ls_error *error) {
    ls_device *device = session->device;
    bool leads = session->speaks && device->backend->choices_get;
    bool ok = !leads || ls_engine_prepare(session->engine, session->choices, error);
    free(session->choices);
    session->choices = ok && leads ? device->backend->choices_get(device, error) : NULL;
    if (!ls_dist_follow(session->dist, !leads || session->choices, error) ||
        !ls_dist_broadcast_text(session->dist, &session->choices, error))
        return false;
    return ls_dist_agree(
        session->dist, leads || ls_engine_prepare(session->engine, session->choices, error), error);
}

static void *alloc_host(void *device, size_t size, ls_error *error) {
    return ((ls_device *)device)->backend->alloc_host(device, size, error);
}

static void release_host(void *device, void *memory) {
    ((ls_device *)device)->backend->release_host(device, memory);
}

ls_loader_options ls_session_loader_options(const ls_session *session, ls_split split) {
    const ls_data_settings *data = &session->settings->data;
    const ls_workload *workload = &session->workload;
    ls_loader_options options = {.selection = session->selections[split],
                                 .transforms = session->resolved.eval_transform,
                                 .seed = (uint64_t)session->settings->seed,
                                 .batch = session->selections[split].samples,
                                 .micro_batch = workload->micro_batch,
                                 .rank = workload->rank,
                                 .ranks = workload->ranks,
                                 .threads = (int32_t)data->threads,
                                 .allocator = {session->device, alloc_host, release_host}};
    if (split == LS_SPLIT_TRAIN) {
        options.transforms = data->train_transform;
        options.shuffle = data->shuffle;
        options.shuffle_block = data->shuffle_block;
        options.batch = workload->batch;
        options.images_in_order = ls_workload_has_groups(workload);
    }
    return options;
}

static bool open_loader(ls_session *session, ls_split split, int64_t steps, ls_error *error) {
    ls_loader_options options = ls_session_loader_options(session, split);
    if (split == LS_SPLIT_TRAIN) {
        options.epoch = steps / session->schedule.steps_per_epoch;
        options.position = steps % session->schedule.steps_per_epoch * options.batch;
    }
    if (!options.selection.samples)
        return true;
    session->loaders[split] = ls_loader_create(&options, error);
    options.selection = ls_task_inputs(session->task, options.selection);
    options.batch = options.selection.samples;
    if (!session->loaders[split] || split == LS_SPLIT_TRAIN || !options.batch)
        return session->loaders[split] != NULL;
    session->input_loaders[split] = ls_loader_create(&options, error);
    return session->input_loaders[split] != NULL;
}

bool ls_session_start(ls_session *session, bool restoring, ls_error *error) {
    session->device = ls_device_open(session->settings, &session->resolved, session->dist, error);
    if (!session->device)
        return false;
    bool sums_on_host = session->workload.batch && !session->device->backend->connect;
    if ((sums_on_host &&
         !ls_dist_select_algorithm(session->dist, &session->resolved.algorithm, error)) ||
        !ls_session_fit(session, error))
        return false;
    session->engine = ls_engine_create(session->device, &session->workload, error);
    bool ok = session->engine && load_weights(session, restoring, error) &&
              open_loader(session, LS_SPLIT_VAL, 0, error) &&
              open_loader(session, LS_SPLIT_TEST, 0, error);
    return ls_dist_agree(session->dist, ok, error) && prepare(session, error);
}

bool ls_session_begin_steps(ls_session *session, int64_t steps, ls_error *error) {
    bool alone = session->workload.ranks == 1;
    bool ok =
        alone || ls_device_connect(session->device, session->dist, &session->collective, error);
    if (ok)
        session->step = ls_step_create(session->engine, &session->schedule,
                                       alone ? NULL : &session->collective, error);
    ok = session->step &&
         ls_step_enter_stage(session->step, steps / session->schedule.steps_per_epoch, error) &&
         open_loader(session, LS_SPLIT_TRAIN, steps, error) &&
         ls_session_check_room(session, error);
    return ls_dist_agree(session->dist, ok, error);
}

static bool next_batch(void *self, ls_batch *batch, ls_error *error) {
    const ls_session *session = self;
    ls_dist_doing(session->dist, LS_READING_SAMPLES);
    bool ok = ls_loader_next(session->loaders[LS_SPLIT_TRAIN], batch, error);
    ls_dist_doing(session->dist, LS_STEPPING);
    return ok;
}

ls_step_request ls_session_request(ls_session *session, int64_t steps) {
    ls_dist_reach_step(session->dist, steps + 1);
    const ls_workload *workload = &session->workload;
    int64_t per_epoch = session->schedule.steps_per_epoch;
    int64_t position = steps % per_epoch * workload->batch;
    int64_t samples = ls_min(workload->batch, workload->epoch_samples - position);
    ls_loader *loader = session->loaders[LS_SPLIT_TRAIN];
    return (ls_step_request){.samples = samples,
                             .tokens =
                                 ls_loader_tokens(loader, steps / per_epoch, position, samples),
                             .epoch = steps / per_epoch,
                             .supply = {session, next_batch}};
}
