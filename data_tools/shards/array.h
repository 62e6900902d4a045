/* A split that is small enough to be gathered in memory, and written by one rank. */
#ifndef LOCKSTEP_DATA_TOOLS_ARRAY_H
#define LOCKSTEP_DATA_TOOLS_ARRAY_H

#include "../labels/classes.h"
#include "stage.h"

/* The caller sets the first two. */
typedef struct ls_array {
    const char *split;
    ls_sample_shape shape; /* of u8 */
    int64_t samples;
    uint8_t *pixels;
    int32_t *labels;
} ls_array;

/* Makes room for `samples` more at the end, and counts them. */
bool ls_array_extend(ls_array *array, int64_t samples, ls_error *error);
void ls_array_clear(ls_array *array);

/* Writes each array that has samples, once all labels are known to be within `classes`, which
 * are named by the labels' numbers if they are empty. Labels are bytes. The arrays are changed. */
bool ls_arrays_write(ls_array *arrays, int count, ls_classes *classes, ls_target target,
                     ls_error *error);

#endif
