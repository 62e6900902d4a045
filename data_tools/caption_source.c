#include "caption_source.h"

#include "caption_list.h"
#include "path.h"
#include "reader.h"

#include "lockstep/image.h"
#include "lockstep/memory.h"
#include "lockstep/text.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The first row that has a match in the source is used. */
static const struct {
    int layout;
    const char *patterns[LS_PORTIONS];
    const char *example;
} USUAL_NAMES[] = {
    {LS_LAYOUT_KARPATHY, {"dataset_*.json"}, "dataset_coco.json"},
    {LS_LAYOUT_COCO,
     {"captions_train*.json", "captions_val*.json", "captions_test*.json"},
     "captions_train2017.json"},
    {LS_LAYOUT_FLICKR, {"!(*.lemma).token?(.txt)"}, "Flickr8k.token.txt"},
    {LS_LAYOUT_FLICKR,
     {"@(captions|results).@(txt|csv|tsv)"},
     "Flickr8k.token.txt or captions.txt"},
};

static const char *const LIST_PATTERNS[LS_PORTIONS] = {
    "@(*.trainImages|train).txt", "@(*.devImages|val|dev).txt", "@(*.testImages|test).txt"};

static bool matches(const char *pattern, const char *path) {
    return pattern && fnmatch(pattern, ls_path_base(path), FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

/* What a source has for each portion. */
typedef struct found_files {
    const ls_member *members[LS_PORTIONS];
    ls_bytes bytes[LS_PORTIONS];
    char *paths[LS_PORTIONS];
    int count;
} found_files;

static bool load_matches(const ls_tree *tree, const char *const *patterns, const char *option,
                         found_files *found, ls_error *error) {
    for (int portion = 0; portion < LS_PORTIONS; portion++) {
        for (const ls_member *member = tree->members; member < tree->members + tree->count;
             member++) {
            if (!matches(patterns[portion], member->name))
                continue;
            if (found->members[portion])
                return ls_refuse(error, "%s: it has both %s and %s; choose with %s FILE",
                                 tree->root, found->members[portion]->name, member->name, option);
            found->members[portion] = member;
            found->count++;
            found->paths[portion] = ls_format(error, "%s/%s", tree->root, member->name);
            if (!found->paths[portion])
                return false;
        }
    }
    return ls_tree_load(tree, found->members, LS_PORTIONS, found->bytes, error);
}

static void clear_found(found_files *found) {
    for (int portion = 0; portion < LS_PORTIONS; portion++) {
        free(found->bytes[portion].data);
        free(found->paths[portion]);
    }
}

static bool read_found(ls_corpus *corpus, found_files *found, ls_portion portion, ls_error *error) {
    ls_bytes *bytes = &found->bytes[portion];
    const char *path = found->paths[portion];
    char *text = ls_text_decode(path, (char *)bytes->data, (size_t)bytes->size, error);
    free(bytes->data);
    bytes->data = NULL;
    bool ok = text && ls_corpus_read(corpus, path, text, portion, error);
    free(text);
    return ok;
}

static bool search_captions(const ls_tree *tree, int layouts, ls_corpus *corpus, ls_error *error) {
    found_files found = {0};
    const char *example = NULL;
    bool ok = true;
    for (size_t i = 0; ok && !found.count && i < LS_COUNT(USUAL_NAMES); i++) {
        if (!(USUAL_NAMES[i].layout & layouts))
            continue;
        ok = load_matches(tree, USUAL_NAMES[i].patterns, "--captions", &found, error);
        example = USUAL_NAMES[i].example;
    }
    if (ok && !found.count)
        ok = ls_refuse(error, "%s: it has no file like %s; name one with --captions FILE",
                       tree->root, example);
    for (ls_portion portion = 0; ok && portion < LS_PORTIONS; portion++)
        ok = !found.members[portion] || read_found(corpus, &found, portion, error);
    corpus->divided |= found.count > 1;
    clear_found(&found);
    return ok;
}

static bool read_file(const char *path, ls_corpus *corpus, ls_error *error) {
    ls_portion portion = matches("@(captions_val*|val.*)", path)     ? LS_PORTION_VAL
                         : matches("@(captions_test*|test.*)", path) ? LS_PORTION_TEST
                                                                     : LS_PORTION_TRAIN;
    char *text = ls_text_read(path, LS_IMAGE_MAX_BYTES, error);
    bool ok = text && ls_corpus_read(corpus, path, text, portion, error);
    free(text);
    return ok;
}

static void unassign(ls_corpus *corpus) {
    for (int i = 0; i < corpus->image_count; i++) {
        corpus->images[i].portion = LS_PORTIONS;
        corpus->images[i].assigned = false;
    }
}

static bool search_lists(const ls_tree *tree, bool skip_bad, ls_corpus *corpus, ls_error *error) {
    found_files found = {0};
    bool ok = load_matches(tree, LIST_PATTERNS, "--list", &found, error);
    if (found.count)
        unassign(corpus);
    for (ls_portion portion = 0; ok && portion < LS_PORTIONS; portion++) {
        const char *path = found.paths[portion];
        ls_bytes bytes = found.bytes[portion];
        ls_lines lines = {0};
        ok =
            !path || (ls_lines_parse(&lines, path, (char *)bytes.data, (size_t)bytes.size, error) &&
                      ls_caption_list_apply(corpus, path, &lines, portion, skip_bad, error));
        ls_lines_clear(&lines);
    }
    clear_found(&found);
    return ok;
}

/* A split with a name of its own, such as "trainval", takes the whole list. */
static bool read_list(ls_caption_source source, ls_corpus *corpus, ls_error *error) {
    bool whole = source.split && ls_portion_named(source.split) == LS_PORTIONS;
    ls_lines lines;
    unassign(corpus);
    bool ok = ls_lines_read(&lines, source.list, error) &&
              ls_caption_list_apply(corpus, source.list, &lines,
                                    whole ? LS_PORTION_TRAIN : LS_PORTIONS, source.skip_bad, error);
    ls_lines_clear(&lines);
    corpus->divided &= !whole;
    return ok && (source.split || corpus->divided || ls_refuse(error, "--list needs --split NAME"));
}

static bool is_searched(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && (S_ISDIR(status.st_mode) || ls_path_is_archive(path));
}

bool ls_caption_source_read(ls_caption_source source, ls_corpus *corpus, ls_error *error) {
    ls_tree own = {0};
    bool searches_own = source.captions && is_searched(source.captions);
    const ls_tree *tree = searches_own ? &own : source.tree;
    bool ok =
        (!searches_own || ls_tree_list(&own, source.captions, true, error)) &&
        (source.captions && !searches_own ? read_file(source.captions, corpus, error)
                                          : search_captions(tree, source.layouts, corpus, error));
    bool has_rows = ok && corpus->captions[0].line > 0;
    if (ok && source.list)
        ok = read_list(source, corpus, error);
    else if (has_rows && !corpus->divided)
        ok = search_lists(tree, source.skip_bad, corpus, error);
    if (ok && !source.list)
        ls_corpus_divide_by_folder(corpus);
    ls_tree_clear(&own);
    return ok;
}
