#include "caption_columns.h"

static const char *const HEADINGS[LS_CELLS][12] = {
    [LS_CELL_NAME] = {"image", "imagename", "imagefile", "imagepath", "img", "file", "filename",
                      "filepath", "path", "photo"},
    [LS_CELL_ID] = {"imageid"},
    [LS_CELL_CAPTION] = {"caption", "captiontext", "comment", "sentence", "text", "description"},
    [LS_CELL_SPLIT] = {"split", "set", "subset", "partition"},
    [LS_CELL_IS_VALID] = {"isvalid", "isval"},
    [LS_CELL_IS_REJECTED] = {"isrejected"},
    [LS_CELL_IS_PRECANNED] = {"isprecanned"},
};

ls_caption_columns ls_caption_columns_of(const ls_fields *heading) {
    ls_caption_columns columns = {.count = heading->count};
    for (int i = heading->count; i > 0; i--)
        for (ls_cell_kind cell = 0; cell < LS_CELLS; cell++)
            if (ls_heading_is(heading->items[i - 1], HEADINGS[cell]))
                columns.of[cell] = i;
    if (!columns.of[LS_CELL_NAME])
        columns.of[LS_CELL_NAME] = columns.of[LS_CELL_ID];
    return columns;
}

char *ls_caption_cell(const ls_caption_columns *columns, const ls_fields *row, ls_cell_kind cell) {
    return columns->of[cell] ? row->items[columns->of[cell] - 1] : NULL;
}

bool ls_corpus_add_row(ls_corpus *corpus, const ls_caption_columns *columns, const ls_fields *row,
                       int line, ls_error *error) {
    bool set[LS_CELLS] = {false};
    const char *cells[LS_CELLS];
    for (ls_cell_kind cell = 0; cell < LS_CELLS; cell++) {
        const char *text = cells[cell] = ls_caption_cell(columns, row, cell);
        if (columns->of[cell] && (!text || (cell == LS_CELL_NAME && !*text)))
            return ls_refuse(error, "this row lacks its '%s'", HEADINGS[cell][0]);
        if (cell < LS_CELL_IS_VALID || !text)
            continue;
        set[cell] = ls_heading_is(text, (const char *[]){"true", "yes", "1", NULL});
        if (!set[cell] && !ls_heading_is(text, (const char *[]){"false", "no", "0", "", NULL}))
            return ls_refuse(error, "'%.80s' is neither true nor false", text);
    }
    if (cells[LS_CELL_IS_VALID] && !cells[LS_CELL_SPLIT])
        cells[LS_CELL_SPLIT] = set[LS_CELL_IS_VALID] ? "val" : "train";
    bool rejected = set[LS_CELL_IS_REJECTED] || set[LS_CELL_IS_PRECANNED];
    corpus->rejected += rejected;
    ls_corpus_image *image = ls_corpus_image_for(corpus, cells[LS_CELL_NAME], error);
    return image && ls_corpus_name(image, cells[LS_CELL_NAME], error) &&
           (!cells[LS_CELL_SPLIT] ||
            ls_corpus_assign(corpus, image, cells[LS_CELL_SPLIT], error)) &&
           (!cells[LS_CELL_CAPTION] || rejected ||
            ls_corpus_add(corpus, image, cells[LS_CELL_CAPTION], line, error));
}
