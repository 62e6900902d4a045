#include "provenance.h"

#include "splits.h"

#include "lockstep/file.h"
#include "lockstep/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct row_text {
    char text[PATH_MAX + LS_MAX_NAME + 32];
} row_text;

/* The size tells a file from another that has since taken its name. */
static const char *format_row(row_text *row, const char *root, const ls_member *sample) {
    int length = snprintf(row->text, sizeof row->text, "%s/%s", root, sample->name);
    for (char *at = row->text; (at = strpbrk(at, "\t\r\n"));)
        *at = '?';
    snprintf(row->text + length, sizeof row->text - (size_t)length, "\t%" PRId64 "\n",
             sample->size);
    return row->text;
}

static bool find_root(const ls_tree *samples, char *root, ls_error *error) {
    return realpath(samples->root, root) ||
           ls_refuse(error, "%s: %s", samples->root, strerror(errno));
}

static int compare_hashes(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool check_split(const ls_target *other, const uint64_t *hashes, int count,
                        ls_error *error) {
    FILE *stream = fopen(ls_stage_files_path(other, false).text, "re");
    if (!stream)
        return true;
    row_text row;
    char example[PATH_MAX];
    int shared = 0;
    while (fgets(row.text, sizeof row.text, stream)) {
        uint64_t hash = XXH3_64bits(row.text, strlen(row.text));
        if (bsearch(&hash, hashes, (size_t)count, sizeof hash, compare_hashes) && !shared++)
            snprintf(example, sizeof example, "%.*s", (int)strcspn(row.text, "\t"), row.text);
    }
    fclose(stream);
    return !shared ||
           ls_refuse(
               error,
               "%d of the %d images are in %s/%s already, such as %s; give each split its own "
               "folder or --labels FILE, or convert into another --out",
               shared, count, other->directory, other->split, example);
}

bool ls_provenance_check(const ls_target *target, const ls_tree *samples, ls_error *error) {
    char root[PATH_MAX];
    ls_names manifests = {0};
    uint64_t *hashes = ls_alloc((size_t)samples->count, sizeof *hashes, error);
    bool ok = hashes && find_root(samples, root, error) &&
              ls_splits_in(target->directory, &manifests, error);
    int count = ok && manifests.count ? samples->count : 0;
    for (int i = 0; i < count; i++) {
        row_text row;
        format_row(&row, root, &samples->members[i]);
        hashes[i] = XXH3_64bits(row.text, strlen(row.text));
    }
    if (count)
        qsort(hashes, (size_t)count, sizeof *hashes, compare_hashes);
    for (int i = 0; ok && i < manifests.count; i++) {
        *strrchr(manifests.items[i], '.') = '\0';
        ls_target other = {.directory = target->directory,
                           .split = ls_path_base(manifests.items[i])};
        ok = strcmp(other.split, target->split) == 0 || strcmp(other.split, "all") == 0 ||
             strcmp(target->split, "all") == 0 ||
             ls_split_kinds(other.split) & ls_split_kinds(target->split) ||
             check_split(&other, hashes, count, error);
    }
    ls_names_clear(&manifests);
    free(hashes);
    return ok;
}

bool ls_provenance_stage(const ls_target *target, const ls_tree *samples, const bool *skipped,
                         ls_error *error) {
    char root[PATH_MAX];
    ls_atomic_file file;
    if (!find_root(samples, root, error) ||
        !ls_atomic_open(&file, ls_stage_files_path(target, true).text, error))
        return false;
    fputs("path\tbytes\n", file.stream);
    row_text row;
    for (int i = 0; i < samples->count; i++)
        if (!skipped[i])
            fputs(format_row(&row, root, &samples->members[i]), file.stream);
    return ls_atomic_commit(&file, error);
}
