/* Tar and zip archives, plain or compressed, read forward one entry at a time. Entries that are not
 * read are passed over by seeking where that is possible. Messages give the cause alone. */
#ifndef LOCKSTEP_DATA_TOOLS_ARCHIVE_H
#define LOCKSTEP_DATA_TOOLS_ARCHIVE_H

#include "bytes.h"

/* How to get at a file's bytes again. */
typedef enum ls_access {
    LS_ACCESS_NONE,   /* there are none: a broken link, or a file that a list names in vain */
    LS_ACCESS_PLAIN,  /* they lie at an offset of a file on disk */
    LS_ACCESS_ZIP,    /* they lie at an offset as a zip entry's data */
    LS_ACCESS_STREAM, /* only by reading the archive up to them */
} ls_access;

typedef struct ls_archive ls_archive;

/* Its strings last until the archive moves on. */
typedef struct ls_entry {
    const char *name; /* NULL after the last entry */
    const char *link; /* a link's target, else NULL */
    bool symbolic;    /* the target is relative to the link's folder */
    int64_t size;     /* -1 if only reading can tell */
    ls_access access;
    int64_t offset; /* in the file on disk */
    int32_t place;  /* the entry's number, from 1 */
} ls_entry;

/* The descriptor, or the outer archive, stays the caller's and must outlive the result. So
 * must `encoding`: NULL, or iconv's name for that of entries' names which are not marked UTF-8. */
ls_archive *ls_archive_open(int descriptor, const char *encoding, ls_error *error);
/* The archive that is the current entry of `outer`. */
ls_archive *ls_archive_open_inner(ls_archive *outer, ls_error *error);
/* An archive whose current entry is the one that had LS_ACCESS_ZIP and this offset and size. */
ls_archive *ls_archive_open_zip_entry(int descriptor, int64_t offset, int64_t size,
                                      ls_error *error);
void ls_archive_close(ls_archive *archive); /* takes NULL */

/* Moves to the next file or link. An archive that was cut short is refused on reaching its end. */
bool ls_archive_next(ls_archive *archive, ls_error *error);
const ls_entry *ls_archive_entry(const ls_archive *archive);

/* Either of these uses up the current entry. `size` must be its whole size; the bytes start zeroed,
 * and are the caller's to free even after a failure. */
bool ls_archive_read(ls_archive *archive, int64_t size, ls_bytes *bytes, ls_error *error);
/* Stops counting once it is past `most`. */
bool ls_archive_measure(ls_archive *archive, int64_t most, int64_t *size, ls_error *error);

#endif
