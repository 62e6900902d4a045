#include "caption_list.h"

#include "caption_columns.h"
#include "splits.h"
#include "table.h"

#include "lockstep/log.h"
#include "lockstep/memory.h"

#include <stdlib.h>
#include <string.h>

static ls_fields fields_at(const ls_table *table, int index, ls_row *row) {
    ls_table_row(table, index, row);
    ls_fields fields = {.count = (int)ls_min(row->count, LS_MAX_FIELDS)};
    for (int i = 0; i < LS_MAX_FIELDS; i++)
        fields.items[i] = (char *)ls_cell(row, i);
    return fields;
}

/* Lists name images with or without their folder and extension. */
static ls_match find(const ls_finder *finder, char *name) {
    ls_path_normalize(name);
    ls_match match = ls_finder_find(finder, name);
    char stem[LS_MAX_NAME + 1];
    const char *base = ls_path_base(name);
    snprintf(stem, sizeof stem, "%.*s",
             (int)(strlen(base) - ls_path_image_extension(base, strlen(base))), base);
    return match.member >= 0 ? match : ls_finder_find(finder, stem);
}

static bool read_list(ls_corpus *listed, const ls_lines *lines, const ls_finder *finder,
                      ls_error *error) {
    ls_row *scratch = ls_alloc(1, sizeof *scratch, error);
    if (!scratch)
        return false;
    ls_table table = {.lines = *lines};
    ls_table_recognize(&table, finder, scratch);
    table.file = table.file < 0 || table.file >= LS_MAX_FIELDS ? 0 : table.file;
    ls_fields row = table.first ? fields_at(&table, table.first - 1, scratch) : (ls_fields){0};
    ls_caption_columns columns = ls_caption_columns_of(&row);
    columns.of[LS_CELL_NAME] = table.file + 1;
    columns.of[LS_CELL_CAPTION] = 0;
    bool ok = true;
    for (int i = table.first; ok && i < lines->count; i++) {
        row = fields_at(&table, i, scratch);
        for (int k = 0; i == table.first && !columns.of[LS_CELL_SPLIT] && k < row.count; k++)
            if (k != table.file && ls_portion_named(row.items[k]) < LS_PORTIONS)
                columns.of[LS_CELL_SPLIT] = k + 1;
        ok = ls_corpus_add_row(listed, &columns, &row, 0, error) ||
             ls_corpus_blame(listed->file, lines->items[i].number, error);
    }
    free(scratch);
    /* A list that is named for one split is that split, wherever its images lie. */
    if (__builtin_popcount((unsigned)ls_split_kinds(ls_path_base(listed->file))) != 1)
        ls_corpus_divide_by_folder(listed);
    return ok;
}

static bool assign(ls_corpus *corpus, const ls_corpus *listed, const ls_finder *finder,
                   ls_portion portion, bool skip_bad, ls_error *error) {
    int found = 0;
    for (int i = 0; i < listed->image_count; i++) {
        const ls_corpus_image *entry = &listed->images[i];
        ls_match match = find(finder, entry->name);
        if (match.rival >= 0)
            return ls_refuse(error, "'%s' could be %s or %s", entry->name,
                             corpus->images[match.member].name, corpus->images[match.rival].name);
        if (match.member < 0 && !skip_bad)
            return ls_refuse(error, "%s has no captions in %s (--skip-bad leaves such names out)",
                             entry->name, corpus->file);
        if (match.member < 0)
            continue;
        found++;
        const char *split = ls_portion_names[portion < LS_PORTIONS ? portion : entry->portion];
        if (!ls_corpus_assign(corpus, &corpus->images[match.member], split, error))
            return false;
    }
    if (found && found < listed->image_count)
        ls_log("skipped %d names of %s, which have no captions", listed->image_count - found,
               listed->file);
    return found || ls_refuse(error, "it names no image of %s", corpus->file);
}

bool ls_caption_list_apply(ls_corpus *corpus, const char *path, const ls_lines *lines,
                           ls_portion portion, bool skip_bad, ls_error *error) {
    ls_tree names = {.root = ls_format(error, "%s", path)};
    bool ok = names.root != NULL;
    for (int i = 0; ok && i < corpus->image_count; i++) {
        ls_member *member = LS_APPEND(names.members, names.count, error);
        ls_corpus_image *image = &corpus->images[i];
        image->portion = image->assigned ? image->portion : LS_PORTIONS;
        const char *name = image->name;
        ok = member && (member->name = ls_format(error, "%s", name ? name : ""));
        if (ok)
            ls_path_normalize(member->name);
    }
    ls_finder *finder = ok ? ls_finder_create(&names, error) : NULL;
    ls_corpus listed = {.file = path, .portion = LS_PORTION_TRAIN};
    ok = finder && read_list(&listed, lines, finder, error) &&
         (assign(corpus, &listed, finder, portion, skip_bad, error) ||
          ls_context(error, "%s", path));
    corpus->divided = listed.divided || portion < LS_PORTIONS;
    ls_corpus_clear(&listed);
    ls_finder_destroy(finder);
    ls_tree_clear(&names);
    return ok;
}
