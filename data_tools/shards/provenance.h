/* DIR/SPLIT.files.tsv: the file that each sample came from, in stored order. It tells users which
 * image a sample is, and later conversions which images are taken. */
#ifndef LOCKSTEP_DATA_TOOLS_PROVENANCE_H
#define LOCKSTEP_DATA_TOOLS_PROVENANCE_H

#include "../sources/tree.h"
#include "stage.h"

typedef struct ls_new_split {
    const char *name;
    const ls_tree *samples;
} ls_new_split;

/* Refuses splits of one source that share an image with one another, or with a split of the
 * directory that none of them replaces, unless the two names say that they overlap, as "train" does
 * with "trainval", "train_small" and "all". */
bool ls_provenance_check(const char *directory, const ls_new_split *splits, int count,
                         ls_error *error);

/* Stages the list, without the samples that `skipped` marks. */
bool ls_provenance_stage(const ls_target *target, const ls_tree *samples, const bool *skipped,
                         ls_error *error);

#endif
