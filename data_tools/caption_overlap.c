/* An image that is in two splits would be trained on and then scored. */
#include "caption_split.h"
#include "reader.h"

#include "lockstep/dataset.h"
#include "lockstep/memory.h"

#include <stdlib.h>
#include <string.h>

/* Each costs a decoding. More namesakes than this are sampled evenly. */
enum { MOST_COMPARED = 256 };

bool ls_caption_splits_apart(const ls_caption_split *a, const ls_caption_split *b,
                             ls_error *error) {
    for (int i = 0, j = 0; i < a->samples.count && j < b->samples.count;) {
        const ls_member *member = &a->samples.members[i];
        int order = ls_path_compare(member->name, b->samples.members[j].name);
        if (order == 0 && member->access != LS_ACCESS_NONE)
            return ls_refuse(error, "%s: %s is in both %s and %s; keep each image in one split",
                             a->corpus->images[a->images[i]].file, member->name,
                             ls_portion_names[a->portion], ls_portion_names[b->portion]);
        i += order <= 0;
        j += order >= 0;
    }
    return true;
}

/* A file of the source, and the converted image that has its name. */
typedef struct namesake {
    ls_member member; /* first, for ls_member_compare_places */
    int64_t image;
} namesake;

/* Whether the file is the sample, or becomes it when it is scaled to the sample's size. */
static bool is_stored_as(ls_bytes *file, ls_source stored, ls_storage storage) {
    ls_error ignored; /* the conversion will name a bad file */
    ls_sample_shape shape = stored.shape;
    if (!storage.regions && stored.encoded) {
        if ((size_t)file->size == stored.size && memcmp(file->data, stored.data, stored.size) == 0)
            return true;
        if (!ls_image_probe(stored.data, stored.size, &shape, &ignored))
            return false;
    }
    storage.raw = !stored.encoded;
    storage.size = storage.raw ? shape.height : 0;
    storage.short_side = storage.raw ? 0 : (int32_t)ls_min(shape.height, shape.width);
    storage.shape = storage.raw && !storage.regions
                        ? (ls_sample_shape){storage.size, storage.size, 3, LS_U8}
                        : shape;
    ls_preparer preparer = {0};
    bool same = ls_prepare(&preparer, &storage, file, &shape, &ignored) &&
                (size_t)file->size == stored.size &&
                memcmp(file->data, stored.data, stored.size) == 0;
    ls_preparer_clear(&preparer);
    return same;
}

static bool compare(const ls_caption_split *split, ls_storage storage, ls_dataset *other,
                    const namesake *pairs, int count, ls_error *error) {
    ls_reader reader = {.root = split->samples.root};
    ls_sample sample = {0};
    bool ok = true;
    for (int i = 0; ok && i < count; i += 1 + count / MOST_COMPARED) {
        ls_bytes file = {0};
        ok = ls_dataset_read(other, pairs[i].image, &sample, error);
        if (ok && ls_reader_read(&reader, &pairs[i].member, &file, &(ls_error){0}) &&
            is_stored_as(&file, sample.source, storage))
            ok = ls_refuse(error,
                           "%s/%s is in the split %s already; name each split's images with --list "
                           "FILE, or delete that split, or use another --out with --vocabulary",
                           split->samples.root, pairs[i].member.name,
                           ls_dataset_describe(other)->path);
        free(file.data);
    }
    ls_sample_clear(&sample);
    ls_reader_clear(&reader);
    return ok;
}

/* Each sample's place, by its image's name with and without the folders. */
static json_t *index_names(const ls_caption_split *split) {
    json_t *places = json_object();
    for (int whole = 0; whole < 2; whole++)
        for (int i = 0; i < split->samples.count; i++) {
            const char *name = split->corpus->images[split->images[i]].name;
            if (split->samples.members[i].access != LS_ACCESS_NONE &&
                json_object_set_new(places, whole ? name : ls_path_base(name), json_integer(i))) {
                json_decref(places);
                return NULL;
            }
        }
    return places;
}

bool ls_caption_split_apart_from(const ls_caption_split *split, const char *manifest,
                                 ls_storage storage, ls_error *error) {
    ls_dataset *other = ls_dataset_open(manifest, 0, &(ls_error){0});
    const ls_dataset_info *info = other ? ls_dataset_describe(other) : NULL;
    int64_t images = info && info->captions && info->regions == split->features ? info->samples : 0;
    json_t *places = index_names(split);
    namesake *pairs = NULL;
    int count = 0;
    bool ok = places || ls_fail(error, "out of memory");
    for (int64_t i = 0; ok && i < images; i++) {
        ls_references known = {0};
        ok = ls_dataset_references(other, i, &known, error);
        const json_t *place = ok ? json_object_get(places, known.name) : NULL;
        place = ok && !place ? json_object_get(places, ls_path_base(known.name)) : place;
        namesake *pair = place ? LS_APPEND(pairs, count, error) : NULL;
        if (pair)
            *pair = (namesake){split->samples.members[json_integer_value(place)], i};
        ok = ok && (pair || !place);
        ls_references_clear(&known);
    }
    if (ok && count) {
        qsort(pairs, (size_t)count, sizeof *pairs, ls_member_compare_places);
        ok = compare(split, storage, other, pairs, count, error);
    }
    free(pairs);
    json_decref(places);
    ls_dataset_close(other);
    return ok;
}
