#include "caption_list.h"

#include "caption_columns.h"
#include "finder.h"

#include "lockstep/log.h"
#include "lockstep/memory.h"

#include <stdlib.h>
#include <string.h>

/* Without a heading, a row is a name and perhaps its split, in either order. */
static ls_fields split_line(char *line, ls_caption_columns *columns) {
    const char *last_word = strrchr(line, ' ');
    char separator = line[strcspn(line, "\t|,;")];
    if (!separator && last_word && ls_portion_named(last_word + 1) < LS_PORTIONS)
        separator = ' ';
    ls_fields row = ls_row_take(&line, separator, LS_MAX_FIELDS);
    if (columns->count)
        return row;
    columns->of[LS_CELL_SPLIT] = 0;
    for (int i = 0; row.count > 1 && i < row.count; i++)
        if (ls_portion_named(row.items[i]) < LS_PORTIONS)
            columns->of[LS_CELL_SPLIT] = i + 1;
    columns->of[LS_CELL_NAME] = columns->of[LS_CELL_SPLIT] == 1 ? 2 : 1;
    return row;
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
    ls_caption_columns columns = {0};
    for (const ls_line *line = lines->items; line < lines->items + lines->count; line++) {
        ls_fields row = split_line(line->text, &columns);
        if (!listed->image_count && !columns.count) {
            ls_caption_columns heading = ls_caption_columns_of(&row);
            heading.of[LS_CELL_CAPTION] = 0;
            char *name = ls_cell_of(&columns, &row, LS_CELL_NAME);
            bool title = !ls_path_is_image(name) && find(finder, name).member < 0;
            if (title && heading.of[LS_CELL_NAME])
                columns = heading;
            if (title)
                continue;
        }
        if (!ls_corpus_add_row(listed, &columns, &row, line->number, error))
            return ls_corpus_blame(listed->file, line->number, error);
    }
    ls_corpus_divide_by_folder(listed);
    return true;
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
