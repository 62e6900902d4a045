/* One caption a row: Flickr's token files ("1.jpg#0<TAB>text") and the CSV editions. Most of these
 * were not written by a CSV library, so a caption in the last column may hold bare separators,
 * quotes and line breaks. */
#include "corpus.h"
#include "lines.h"
#include "path.h"

#include "lockstep/log.h"

#include <ctype.h>
#include <string.h>

typedef struct row_format {
    char separator;
    int columns;              /* the last takes the rest of the row */
    int name, caption, split; /* which columns these are; there may be no `split`, as -1 */
    bool bare_names;          /* they need not look like files */
    bool unclear; /* there are further columns, and no heading to say which is the caption */
} row_format;

/* Part of the text, without its quotes. */
typedef struct field {
    char *start, *end;
    bool quoted;
} field;

typedef struct row {
    field fields[LS_MAX_FIELDS];
    int count;
    char *end; /* a line break or the text's end */
} row;

enum { COLUMN_NAME, COLUMN_ID, COLUMN_CAPTION, COLUMN_SPLIT, COLUMN_OTHER };

static const char *const HEADINGS[COLUMN_OTHER][12] = {
    [COLUMN_NAME] = {"image", "imagename", "imagefile", "imagepath", "img", "file", "filename",
                     "filepath", "path", "photo"},
    [COLUMN_ID] = {"imageid"}, /* stands for the name if there is none */
    [COLUMN_CAPTION] = {"caption", "captiontext", "comment", "sentence", "text", "description"},
    [COLUMN_SPLIT] = {"split"},
};

static field trimmed(field f, char also) {
    for (size_t n; (n = ls_blank_length(f.start, (size_t)(f.end - f.start), false, '\0'));)
        f.start += n;
    for (size_t n = 1; n && f.end > f.start; f.end -= n)
        n = f.end[-1] == also ? 1 : ls_blank_length(f.start, (size_t)(f.end - f.start), true, '\0');
    return f;
}

/* Where the "#0" or "#zhc#0" that numbers a token file's caption starts, or the field's end. */
static char *find_number(field f) {
    size_t length = (size_t)(f.end - f.start);
    if (length < 2 || !isdigit((unsigned char)f.end[-1]))
        return f.end;
    char *found = f.end;
    for (char *at = f.end - 1; at > f.start && (*at == '#' || isalnum((unsigned char)*at)); at--)
        found = *at == '#' ? at : found;
    return found;
}

static bool names_file(field f) {
    return find_number(f) < f.end || ls_path_image_extension(f.start, (size_t)(f.end - f.start));
}

static char *field_end(char *at, int separator) {
    return at + strcspn(at, (char[]){'\n', (char)separator, '\0'});
}

/* The quote that closes the one at `open`, or NULL if that is only a character. */
static char *closing_quote(char *open, char separator, bool last) {
    if (*open != '"')
        return NULL;
    char *at = open + 1;
    for (; *(at += strcspn(at, "\"\n")) == '\n' || (*at && at[1] == '"'); at += 1 + (*at == '"'))
        if (*at == '\n' &&
            names_file(trimmed((field){at + 1, field_end(at + 1, separator), false}, '\0')))
            return NULL;
    /* Tokenised text has spaces within its quotation marks, and does not double them. */
    bool spoken = open[1] == ' ' && at[-1] == ' ' && strchr(open + 1, '"') == at;
    if (!*at || spoken)
        return NULL;
    field after = {at + 1, field_end(at + 1, last ? '\n' : separator), false};
    after = trimmed(after, separator);
    return after.start == after.end ? at : NULL;
}

static row split_row(char *at, char separator, int columns) {
    row r = {.count = 0};
    for (bool more = true; more; at++) {
        bool last = r.count + 1 == columns;
        at += strspn(at, " ");
        char *start = at;
        char *quote = closing_quote(start, separator, last);
        r.end = at = field_end(quote ? quote : start, last ? '\n' : separator);
        r.fields[r.count++] = quote ? trimmed((field){start + 1, quote, true}, '\0')
                                    : trimmed((field){start, at, false}, separator);
        more = *at == separator;
    }
    return r;
}

/* Ends the field with a NUL, and halves its doubled quotes. */
static char *cut(field f) {
    char *to = f.start;
    for (const char *from = f.start; from < f.end; from += 1 + (f.quoted && *from == '"'))
        *to++ = *from;
    *to = '\0';
    return f.start;
}

static int heading_of(field f) {
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)(f.end - f.start), f.start);
    int kind = 0;
    while (kind < COLUMN_OTHER && !ls_heading_is(text, HEADINGS[kind]))
        kind++;
    return kind;
}

static bool read_heading(char *line, char separator, row_format *format) {
    row r = split_row(line, separator, LS_MAX_FIELDS);
    while (r.count > 1 && r.fields[r.count - 1].start == r.fields[r.count - 1].end)
        r.count--;
    int columns[COLUMN_OTHER + 1] = {-1, -1, -1, -1, -1};
    for (int i = r.count - 1; i >= 0; i--)
        columns[heading_of(r.fields[i])] = i;
    *format = (row_format){.separator = separator,
                           .columns = r.count,
                           .name = columns[columns[COLUMN_NAME] < 0 ? COLUMN_ID : COLUMN_NAME],
                           .caption = columns[COLUMN_CAPTION],
                           .split = columns[COLUMN_SPLIT],
                           .bare_names = true};
    return format->name >= 0 && format->caption >= 0;
}

static char *after_digits(field f) {
    char *end = f.start + strspn(f.start, "0123456789");
    return end < f.end ? end : f.end;
}

/* Without a heading the name comes first, and the separator is the one that ends it soonest. */
static bool read_first_row(char *line, row_format *format) {
    const char *shortest = NULL;
    for (const char *separator = "\t|,; "; *separator; separator++) {
        row r = split_row(line, *separator, 4);
        if (r.count < 2 || !names_file(r.fields[0]) || (shortest && r.fields[0].end >= shortest))
            continue;
        shortest = r.fields[0].end;
        bool numbered = *separator != ' ' && r.fields[1].start < r.fields[1].end &&
                        after_digits(r.fields[1]) == r.fields[1].end;
        *format = (row_format){
            .separator = *separator, .columns = 2 + numbered, .caption = 1 + numbered, .split = -1};
        format->unclear = strchr("\t|", *separator) && r.count > format->columns &&
                          r.fields[r.count - 1].start < r.fields[r.count - 1].end;
    }
    return shortest != NULL;
}

static bool find_format(char *line, row_format *format) {
    for (const char *separator = "\t|,;"; *separator; separator++)
        if (read_heading(line, *separator, format) && !read_first_row(line, &(row_format){0}))
            return true;
    return read_first_row(line, format);
}

/* A row that is not one continues a caption. A misspelt name must still count, to be reported. */
static bool is_row(const row *r, const row_format *format) {
    if (r->count <= format->name)
        return false;
    field name = r->fields[format->name];
    size_t length = (size_t)(name.end - name.start);
    const char *dot = length ? memchr(name.start, '.', length - 1) : NULL;
    return names_file(name) || (r->count > 1 && !memchr(name.start, ' ', length) &&
                                (dot || !length || format->bare_names));
}

static bool add_row(ls_corpus *corpus, row *r, const row_format *format, int line,
                    ls_error *error) {
    field name = r->fields[format->name];
    field last = r->fields[r->count - 1];
    /* Flickr30k's results.csv has a row that lacks the separator after its number. */
    if (r->count == format->caption && r->count > format->name + 1 &&
        after_digits(last) > last.start)
        r->fields[r->count++] = trimmed((field){after_digits(last), last.end, false}, '\0');
    if (name.start == name.end || r->count <= format->caption || r->count <= format->split)
        return ls_refuse(error, "this row lacks %s",
                         name.start == name.end ? "its image's name" : "a column");
    name.end = find_number(name);
    const char *key = cut(name);
    ls_corpus_image *image = ls_corpus_image_for(corpus, key, error);
    return image && ls_corpus_name(image, key, error) &&
           (format->split < 0 ||
            ls_corpus_assign(corpus, image, cut(r->fields[format->split]), error)) &&
           ls_corpus_add(corpus, image, cut(r->fields[format->caption]), line, error);
}

typedef struct row_reader {
    ls_corpus *corpus;
    row_format format;
    int line;
    int titles, rows;
    int continued, first_continued; /* how many lines, and which was the first */
} row_reader;

/* Moves `end` from the end of the line to that of its row. */
static bool read_line(row_reader *reader, char *start, char **end, ls_error *error) {
    row_format *format = &reader->format;
    if (!format->separator && !find_format(start, format)) {
        format->separator = '\0';
        return ++reader->titles <= LS_MAX_HEADING;
    }
    if (format->unclear)
        return ls_refuse(
            error, "%s:%d: which column is the caption? Add a heading, with 'image' and 'caption'",
            reader->corpus->file, reader->line);
    row r = split_row(start, format->separator, format->columns);
    if (r.count > format->name && heading_of(r.fields[format->name]) <= COLUMN_ID &&
        r.count > format->caption && heading_of(r.fields[format->caption]) == COLUMN_CAPTION)
        return true;
    int line = reader->line;
    if (!is_row(&r, format)) {
        reader->first_continued = reader->continued++ ? reader->first_continued : line;
        return (reader->rows && format->caption + 1 == format->columns
                    ? ls_corpus_continue(reader->corpus,
                                         cut(trimmed((field){start, *end, false}, '\0')), error)
                    : ls_refuse(error, "this row names no image")) ||
               ls_corpus_blame(reader->corpus->file, line, error);
    }
    for (; *end < r.end; *end = strchrnul(*end + 1, '\n'))
        reader->line++;
    if (!reader->rows++ && names_file(r.fields[format->name]))
        format->bare_names = false;
    return add_row(reader->corpus, &r, format, line, error) ||
           ls_corpus_blame(reader->corpus->file, line, error);
}

bool ls_corpus_read_rows(ls_corpus *corpus, char *text, ls_error *error) {
    const char *text_end = text + strlen(text);
    row_reader reader = {.corpus = corpus, .line = 1};
    bool ok = true;
    for (char *start = text, *end; ok && start < text_end; start = end + 1, reader.line++) {
        end = strchrnul(start, '\n');
        field line = trimmed((field){start, end, false}, '\0');
        bool blank = line.start + strspn(line.start, ",;|\"`\t ") >= line.end;
        ok = blank || strncmp(line.start, "# ", 2) == 0 || read_line(&reader, start, &end, error);
    }
    if (!reader.format.separator)
        return ls_refuse(
            error,
            "%s: no captions; rows must start with an image's file name, or come under "
            "a heading such as 'image,caption'",
            corpus->file);
    if (ok && reader.continued)
        ls_log("warning: %s:%d: this line names no image, so it continues the caption above (%d "
               "such in all)",
               corpus->file, reader.first_continued, reader.continued);
    return ok;
}
