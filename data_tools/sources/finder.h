/* Finds the file that a list means. Lists give whole paths, bare names, or names without their
 * extension, so a name matches the end of a file's path. */
#ifndef LOCKSTEP_DATA_TOOLS_FINDER_H
#define LOCKSTEP_DATA_TOOLS_FINDER_H

#include "tree.h"

typedef struct ls_finder ls_finder;

/* The tree outlives the finder, unchanged. */
ls_finder *ls_finder_create(const ls_tree *tree, ls_error *error);
void ls_finder_destroy(ls_finder *finder); /* takes NULL */

typedef struct ls_match {
    int member; /* its index in the tree, or -1 */
    int rival;  /* another that fits as well, or -1 */
} ls_match;

ls_match ls_finder_find(const ls_finder *finder, const char *name);

#endif
