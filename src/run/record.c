#include "record.h"

#include "classes.h"
#include "lockstep/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

json_t *ls_score_json(ls_score score) {
    if (!score.samples)
        return json_null();
    json_t *json = json_pack("{sI sI so so so}", "step", (json_int_t)score.step, "samples",
                             (json_int_t)score.samples, "loss", ls_json_number(score.loss), "top1",
                             ls_json_number(score.top1), "top5", ls_json_number(score.top5));
    if (score.images)
        json_object_set_new(json, "images", json_integer(score.images));
    for (int i = 0; score.images && i < LS_CAPTION_METRICS; i++)
        json_object_set_new(json, ls_caption_metric_names[i], ls_json_number(score.captions[i]));
    return json;
}

static double number(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static int64_t integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* Bounded, so that a damaged one cannot overflow. */
static int64_t count(const json_t *object, const char *key) {
    return ls_min(ls_max(integer(object, key), 0), INT64_MAX / 4);
}

ls_score ls_score_from_json(const json_t *json) {
    ls_score score = {.step = integer(json, "step"),
                      .samples = integer(json, "samples"),
                      .loss = number(json, "loss"),
                      .top1 = number(json, "top1"),
                      .top5 = number(json, "top5"),
                      .images = integer(json, "images")};
    for (int i = 0; score.images && i < LS_CAPTION_METRICS; i++)
        score.captions[i] = number(json, ls_caption_metric_names[i]);
    return score;
}

static const char *fingerprint_name(int index) {
    return index < LS_SPLITS ? ls_split_names[index] : "teacher";
}

char *ls_record_text(const ls_record *record, ls_error *error) {
    json_t *fingerprints = json_object();
    for (int i = 0; i < LS_FINGERPRINTS; i++)
        json_object_set_new(fingerprints, fingerprint_name(i),
                            json_sprintf("%016" PRIx64, record->fingerprints[i]));
    const ls_log_window *window = &record->window;
    json_t *json = json_pack(
        "{so ss? so sI sI s{sf sf sf sf sf} so so}", "recipe", ls_json_text(record->recipe),
        "engines", record->choices, "fingerprints", fingerprints, "steps_per_epoch",
        (json_int_t)record->steps_per_epoch, "skipped_steps", (json_int_t)record->skipped, "window",
        "loss", window->loss, "top1", window->top1, "samples", window->samples, "grad_norm",
        window->grad_norm, "updates", window->updates, "val", ls_score_json(record->val), "best",
        ls_score_json(record->best));
    json_object_set_new(json, "futile_steps", json_integer(record->futile));
    json_object_set_new(json, "futile_in_row", json_integer(record->futile_in_row));
    if (record->classes)
        json_object_set(json, LS_CLASSES_KEY, record->classes);
    if (record->vocabulary.text[0])
        json_object_set_new(json, LS_VOCABULARY_KEY, json_string(record->vocabulary.text));
    char *text = json ? json_dumps(json, JSON_INDENT(1)) : NULL;
    json_decref(json);
    if (!text)
        ls_fail(error, "out of memory");
    return text;
}

bool ls_record_parse(const char *text, ls_record *record, ls_error *error) {
    json_t *json = json_loads(text, 0, NULL);
    const char *recipe = json_string_value(json_object_get(json, "recipe"));
    const char *choices = json_string_value(json_object_get(json, "engines"));
    *record = (ls_record){.steps_per_epoch = integer(json, "steps_per_epoch"),
                          .skipped = integer(json, "skipped_steps"),
                          .futile = count(json, "futile_steps"),
                          .futile_in_row = count(json, "futile_in_row"),
                          .val = ls_score_from_json(json_object_get(json, "val")),
                          .best = ls_score_from_json(json_object_get(json, "best"))};
    record->classes = ls_classes_from(json_object_get(json, LS_CLASSES_KEY));
    const char *mark = json_string_value(json_object_get(json, LS_VOCABULARY_KEY));
    snprintf(record->vocabulary.text, sizeof record->vocabulary.text, "%s", mark ? mark : "");
    ls_log_window *window = &record->window;
    bool ok = recipe && record->steps_per_epoch > 0 && record->steps_per_epoch <= LS_MAX_SAMPLES &&
              json_unpack(json_object_get(json, "window"), "{sF sF sF sF sF}", "loss",
                          &window->loss, "top1", &window->top1, "samples", &window->samples,
                          "grad_norm", &window->grad_norm, "updates", &window->updates) == 0;
    for (int i = 0; ok && i < LS_FINGERPRINTS; i++) {
        const char *digits = json_string_value(
            json_object_get(json_object_get(json, "fingerprints"), fingerprint_name(i)));
        record->fingerprints[i] = digits ? strtoull(digits, NULL, 16) : 0;
    }
    if (ok) {
        record->recipe = ls_format(error, "%s", recipe);
        record->choices = choices ? ls_format(error, "%s", choices) : NULL;
        ok = record->recipe && (record->choices || !choices);
    } else {
        ls_refuse(error, "the checkpoint does not say what run it is of");
    }
    json_decref(json);
    return ok;
}

void ls_record_clear(ls_record *record) {
    free(record->recipe);
    free(record->choices);
    json_decref(record->classes);
    *record = (ls_record){0};
}
