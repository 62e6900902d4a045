/* Reads the members of a tree, with at most one file on disk open. One thread at a time. */
#ifndef LOCKSTEP_DATA_TOOLS_READER_H
#define LOCKSTEP_DATA_TOOLS_READER_H

#include "tree.h"

/* The caller sets `root`, the tree's, and leaves the rest zero. */
typedef struct ls_reader {
    const char *root;
    char *path; /* of the open file */
    int descriptor;
    ls_archive *archives[LS_MAX_NESTING];
    ls_bytes entry; /* the last one streamed, which a link to it will ask for again */
} ls_reader;

/* Refuses a member above LS_IMAGE_MAX_BYTES. The caller adds its name to an error. */
bool ls_reader_read(ls_reader *reader, const ls_member *member, ls_bytes *bytes, ls_error *error);
void ls_reader_clear(ls_reader *reader);

/* For qsort: the order in which members lie. Those of LS_ACCESS_STREAM are read in one pass only if
 * they are asked for in this order. */
int ls_member_compare_places(const void *left, const void *right);

/* Reads `count` members in one pass, passing over those that are NULL. Errors name the member. The
 * caller frees `files`, which start zeroed, even after a failure. */
bool ls_tree_load(const ls_tree *tree, const ls_member *const *members, int count, ls_bytes *files,
                  ls_error *error);

#endif
