/* The idx files of MNIST: an array of bytes in up to four dimensions, gzipped or not. */
#ifndef LOCKSTEP_DATA_TOOLS_IDX_H
#define LOCKSTEP_DATA_TOOLS_IDX_H

#include "../sources/bytes.h"

enum { LS_IDX_DIMENSIONS = 4 };

typedef struct ls_idx {
    ls_bytes bytes;                   /* the caller sets these to the file's, and frees them */
    int64_t sizes[LS_IDX_DIMENSIONS]; /* 1 beyond the file's dimensions */
    const uint8_t *values;
} ls_idx;

/* Replaces gzipped bytes by plain ones. The file must have from `least` to `most` dimensions. The
 * caller adds its name to an error. */
bool ls_idx_parse(ls_idx *file, int least, int most, ls_error *error);

#endif
