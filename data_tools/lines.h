/* Lists as people and spreadsheets save them. */
#ifndef LOCKSTEP_DATA_TOOLS_LINES_H
#define LOCKSTEP_DATA_TOOLS_LINES_H

#include "lockstep/error.h"

enum {
    LS_MAX_LIST_BYTES = 2000000000,
    LS_MAX_HEADING = 10, /* title and header rows above a list */
    LS_MAX_FIELDS = 64,  /* columns beyond these are not looked at */
};

/* The length of the blank that starts (`from_end`: ends) `size` bytes of text, or 0. `separator`
 * is not one. */
size_t ls_blank_length(const char *text, size_t size, bool from_end, char separator);

typedef struct ls_line {
    char *text; /* trimmed, and not empty */
    int number; /* in the file, from 1 */
} ls_line;

typedef struct ls_lines {
    ls_line *items;
    int count;
    char *text;
} ls_lines;

/* Takes what ls_text_decode does, and gives it as ls_nfc does. Blank rows, comments ("# ...") and
 * Markdown fences are left out; a list with nothing else is refused. `size` bytes are parsed, and
 * `name` stands for them in errors. Clear the lines even after a failure. */
bool ls_lines_parse(ls_lines *lines, const char *name, const char *data, size_t size,
                    ls_error *error);
bool ls_lines_read(ls_lines *lines, const char *path, ls_error *error);
void ls_lines_clear(ls_lines *lines);

typedef struct ls_fields {
    char *items[LS_MAX_FIELDS];
    int count; /* up to the last that is not empty */
} ls_fields;

/* Cuts `text` up in place, trimming and unquoting each field. A separator of NUL cuts nowhere. */
ls_fields ls_fields_split(char *text, char separator);

/* Whether a column's heading is one of the NULL-ended `words`, but for case and punctuation. */
bool ls_heading_is(const char *heading, const char *const *words);

/* Whether all of the text is a whole number, such as "7", "007", "-1" or "7.0". */
bool ls_whole_number(const char *text, int64_t *value);

#endif
