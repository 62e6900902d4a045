/* One caption a row: Flickr's token files ("1.jpg#0<TAB>text") and the CSV editions. Most of these
 * were not written by a CSV library, so a caption in the last column may hold bare separators,
 * quotes and line breaks. */
#include "caption_columns.h"
#include "path.h"

#include "lockstep/log.h"

#include <ctype.h>
#include <string.h>

typedef struct row_reader {
    ls_corpus *corpus;
    char separator;
    ls_caption_columns columns;
    int line;
    bool named_files; /* a row's name has looked like a file's, so a bare word is none */
    bool open;        /* the last row's caption may go on */
    int continued;    /* the first line that did continue it, or 0 */
    int continuations;
    char copy[2 * LS_MAX_NAME];
} row_reader;

/* The fields of one line, which stays as it is. They last until the next call. */
static ls_fields peek(row_reader *reader, const char *line) {
    int length = (int)ls_min((int64_t)strcspn(line, "\n"), sizeof reader->copy);
    snprintf(reader->copy, sizeof reader->copy, "%.*s", length, line);
    return ls_row_take(&(char *){reader->copy}, reader->separator, LS_MAX_FIELDS);
}

/* Where the "#0" or "#zhc#0" that numbers a token file's caption starts, or the name's end. */
static char *find_number(char *name) {
    char *found = strchr(name, '\0');
    if (found > name && isdigit((unsigned char)found[-1]))
        for (char *at = found - 1; at > name && (*at == '#' || isalnum((unsigned char)*at)); at--)
            found = *at == '#' ? at : found;
    return found;
}

static bool names_file(char *name) {
    return *find_number(name) || ls_path_is_image(name);
}

static bool is_heading(const ls_fields *row) {
    ls_caption_columns columns = ls_caption_columns_of(row);
    return columns.of[LS_CELL_NAME] && columns.of[LS_CELL_CAPTION];
}

/* Without a known heading, a row is a name, perhaps a number, and the caption. */
static bool take_plain_columns(row_reader *reader, ls_fields row, const char *title,
                               ls_error *error) {
    bool spaced = reader->separator == ' ';
    int count = !spaced && ls_whole_number(row.items[1], &(int64_t){0}) ? 3 : 2;
    reader->columns = (ls_caption_columns){count, {[LS_CELL_NAME] = 1, [LS_CELL_CAPTION] = count}};
    bool more = row.count > count && (strchr("\t|", reader->separator) ||
                                      ls_portion_named(row.items[count - 1]) < LS_PORTIONS ||
                                      ls_portion_named(row.items[row.count - 1]) < LS_PORTIONS);
    ls_fields above = peek(reader, title);
    more |= (row.count > count && above.count > count) ||
            ls_caption_columns_of(&above).of[LS_CELL_SPLIT];
    return spaced || !more ||
           ls_refuse(error, "which column is the caption? Add a heading, with 'image' and "
                            "'caption', and 'split' if there is one");
}

/* Moves `text` past any titles, to the heading or the first row. */
static bool find_columns(row_reader *reader, char **text, ls_error *error) {
    const char *title = "";
    for (int titles = 0; *text && titles <= LS_MAX_HEADING; reader->line++) {
        bool filler = ls_line_is_filler(*text);
        for (const char *separator = "\t|,; "; !filler && *separator; separator++) {
            reader->separator = *separator;
            ls_fields row = peek(reader, *text);
            if (row.items[1] && names_file(row.items[0])) {
                if (titles)
                    ls_log("%s: the rows start on line %d", reader->corpus->file, reader->line);
                return take_plain_columns(reader, row, title, error);
            }
            reader->columns = ls_caption_columns_of(&row);
            if (*separator != ' ' && is_heading(&row))
                return true;
        }
        titles += !filler;
        title = filler ? title : *text;
        strsep(text, "\n");
    }
    reader->line = 0;
    return ls_refuse(error, "no captions; rows must start with an image's file name, or come under "
                            "a heading such as 'image,caption'");
}

/* A misspelt name must still start a row, to be reported. */
static bool continues_caption(const row_reader *reader, const ls_fields *row, const char *name) {
    if (!reader->open || !name || !row->items[1])
        return reader->open;
    const char *dot = strchr(name, '.');
    bool word = !strchr(name, ' ') && (!reader->named_files || !*name || (dot && dot[1]));
    return !word && !strchr("\t|", reader->separator);
}

static bool read_row(row_reader *reader, char **rest, int *breaks, ls_error *error) {
    const ls_caption_columns *columns = &reader->columns;
    ls_fields row = peek(reader, *rest);
    char *name = ls_caption_cell(columns, &row, LS_CELL_NAME);
    bool file = name && names_file(name);
    if (ls_line_is_filler(*rest) || (!file && is_heading(&row)))
        return strsep(rest, "\n");
    bool cut_short = !name && (*rest)[strcspn(*rest, "\"\n")] == '"'; /* by a quoted line break */
    if (!file && !cut_short && continues_caption(reader, &row, name)) {
        reader->continued = reader->continued ? reader->continued : reader->line;
        if (!reader->continuations++)
            ls_log("%s:%d: lines such as this, which name no image, continue the caption above",
                   reader->corpus->file, reader->line);
        return ls_corpus_continue(reader->corpus, ls_trim(strsep(rest, "\n")), error);
    }
    row = ls_row_take(rest, reader->separator, columns->count);
    *breaks = row.breaks;
    if ((name = ls_caption_cell(columns, &row, LS_CELL_NAME)))
        *find_number(name) = '\0';
    /* Flickr30k's results.csv has a row that lacks the separator after its number. */
    char **caption = &row.items[columns->of[LS_CELL_CAPTION] - 1];
    if (!*caption && caption[-1] && caption[-1] != name && isdigit((unsigned char)*caption[-1]))
        *caption = ls_trim(caption[-1] + strspn(caption[-1], "0123456789"));
    int before = reader->corpus->caption_count;
    bool ok = ls_corpus_add_row(reader->corpus, columns, &row, reader->line, error);
    reader->open =
        reader->corpus->caption_count > before && columns->of[LS_CELL_CAPTION] == columns->count;
    reader->named_files |= file;
    reader->continued = 0;
    return ok;
}

/* Cuts the text before the next line that starts with an image's name, which no quote may span. */
static char *take_block(row_reader *reader, char **text) {
    char *block = *text;
    char *end = strchr(block, '\n');
    while (end && !names_file(peek(reader, end + 1).items[0]))
        end = strchr(end + 1, '\n');
    *text = end;
    strsep(text, "\n");
    return block;
}

bool ls_corpus_read_rows(ls_corpus *corpus, char *text, ls_error *error) {
    row_reader reader = {.corpus = corpus, .line = 1};
    bool ok = find_columns(&reader, &text, error);
    for (char *block = NULL; ok && (block || text);) {
        int breaks = 0;
        block = block ? block : take_block(&reader, &text);
        ok = read_row(&reader, &block, &breaks, error);
        reader.line += ok ? 1 + breaks : 0;
    }
    if (ok && reader.continued) {
        reader.line = reader.continued;
        ok = ls_refuse(error, "this line at the end names no image; delete it, or put it in quotes "
                              "with the caption that it continues");
    }
    return ok || ls_corpus_blame(corpus->file, reader.line, error);
}
