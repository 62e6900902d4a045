/* The columns of a caption file, or of a list of its splits. */
#ifndef LOCKSTEP_DATA_TOOLS_CAPTION_COLUMNS_H
#define LOCKSTEP_DATA_TOOLS_CAPTION_COLUMNS_H

#include "corpus.h"
#include "lines.h"

typedef enum ls_cell_kind {
    LS_CELL_NAME,
    LS_CELL_ID, /* stands for the name if there is none */
    LS_CELL_CAPTION,
    LS_CELL_SPLIT,
    LS_CELL_IS_VALID, /* this and the rest are true or false */
    LS_CELL_IS_REJECTED,
    LS_CELL_IS_PRECANNED,
    LS_CELLS,
} ls_cell_kind;

typedef struct ls_caption_columns {
    int count;
    int of[LS_CELLS]; /* from 1; 0 for none */
} ls_caption_columns;

ls_caption_columns ls_caption_columns_of(const ls_fields *heading);

/* NULL if the file or the row has no such column. */
char *ls_caption_cell(const ls_caption_columns *columns, const ls_fields *row, ls_cell_kind cell);

/* Adds a row's image, in its split, and its caption unless there is none or it is rejected. */
bool ls_corpus_add_row(ls_corpus *corpus, const ls_caption_columns *columns, const ls_fields *row,
                       int line, ls_error *error);

#endif
