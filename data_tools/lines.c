#include "lines.h"

#include "unicode.h"

#include "lockstep/file.h"
#include "lockstep/memory.h"
#include "lockstep/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

size_t ls_blank_length(const char *text, size_t size, bool from_end, char separator) {
    /* After the usual ones: DOS's end of file, no-break and zero-width spaces, byte order mark. */
    static const char *const blanks[] = {" ",        "\t",           "\f",          "\x1a",
                                         "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};
    for (size_t i = 0; i < LS_COUNT(blanks); i++) {
        size_t length = strlen(blanks[i]);
        if (length <= size && *blanks[i] != separator &&
            memcmp(from_end ? text + size - length : text, blanks[i], length) == 0)
            return length;
    }
    return 0;
}

/* Leaves `separator` alone, so that an empty first column keeps its place. */
static char *skip_blanks(char *text, char separator) {
    for (size_t length; (length = ls_blank_length(text, strnlen(text, 3), false, separator));)
        text += length;
    return text;
}

static void trim_end(char *text) {
    size_t size = strlen(text);
    for (size_t length; (length = ls_blank_length(text, size, true, '\0'));)
        size -= length;
    text[size] = '\0';
}

static bool add_line(ls_lines *lines, char *text, int number, ls_error *error) {
    text = skip_blanks(text, '\t');
    trim_end(text);
    if (!text[strspn(text, ",;\"\t ")] || strncmp(text, "# ", 2) == 0 ||
        strncmp(text, "```", 3) == 0)
        return true;
    ls_line *line = LS_APPEND(lines->items, lines->count, error);
    if (line)
        *line = (ls_line){text, number};
    return line != NULL;
}

bool ls_lines_parse(ls_lines *lines, const char *name, const char *data, size_t size,
                    ls_error *error) {
    char *decoded = ls_text_decode(name, data, size, error);
    *lines = (ls_lines){.text = decoded ? ls_nfc(decoded, error) : NULL};
    free(decoded);
    if (!lines->text)
        return false;
    int number = 1;
    for (char *rest = lines->text; rest; number++)
        if (!add_line(lines, strsep(&rest, "\n"), number, error))
            return false;
    if (!lines->count)
        return ls_refuse(error, "%s: the list is empty", name);
    const char *first = lines->items[0].text;
    if ((*first == '{' || *first == '[') && strchr("\"'0{[", first[1 + strspn(first + 1, " ")]))
        return ls_refuse(error, "%s: this looks like JSON; give a plain list, one entry a line",
                         name);
    return true;
}

bool ls_lines_read(ls_lines *lines, const char *path, ls_error *error) {
    *lines = (ls_lines){0};
    size_t size;
    char *data = ls_file_read(path, LS_MAX_LIST_BYTES, &size, error);
    bool ok = data && ls_lines_parse(lines, path, data, size, error);
    free(data);
    return ok;
}

void ls_lines_clear(ls_lines *lines) {
    free(lines->items);
    free(lines->text);
    *lines = (ls_lines){0};
}

/* The quote that closes the field, or NULL if the one at its start is only a character. */
static char *closing_quote(char *field, char separator) {
    if (*field != '"' && *field != '\'')
        return NULL;
    for (char *at = field + 1; (at = strchr(at, *field)); at++) {
        const char *after = skip_blanks(at + 1, separator);
        if (!*after || *after == separator)
            return at;
        at += at[1] == *field;
    }
    return NULL;
}

/* Drops the quote at `field`, and halves doubled ones. */
static void unquote(char *field) {
    char quote = *field;
    for (const char *from = field + 1; (*field++ = *from); from++)
        from += from[0] == quote && from[1] == quote;
}

ls_fields ls_fields_split(char *text, char separator) {
    ls_fields fields = {.count = 0};
    for (int i = 0; text && i < LS_MAX_FIELDS; i++) {
        char *field = separator == ' ' ? skip_blanks(text, '\0') : skip_blanks(text, separator);
        char *quote = closing_quote(field, separator);
        char *end = strchrnul(quote ? quote : field, separator);
        text = *end ? end + 1 : NULL;
        *end = '\0';
        if (quote) {
            *quote = '\0';
            unquote(field);
        }
        trim_end(field);
        fields.items[i] = skip_blanks(field, '\0');
        fields.count = *fields.items[i] ? i + 1 : fields.count;
    }
    return fields;
}

bool ls_heading_is(const char *heading, const char *const *words) {
    char letters[32] = "";
    for (size_t length = 0; *heading && length + 1 < sizeof letters; heading++)
        if (!ispunct((unsigned char)*heading) && *heading != ' ')
            letters[length++] = (char)tolower((unsigned char)*heading);
    while (*words && strcmp(*words, letters) != 0)
        words++;
    return *words != NULL;
}

bool ls_whole_number(const char *text, int64_t *value) {
    char *end;
    *value = strtoll(text, &end, 10);
    if (end != text && *end == '.')
        end += 1 + strspn(end + 1, "0");
    return end != text && !*end;
}
