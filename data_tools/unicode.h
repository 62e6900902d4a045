/* Text that reads the same, spelt the same. macOS stores an accent apart from its letter, where
 * editors store the two as one character. */
#ifndef LOCKSTEP_DATA_TOOLS_UNICODE_H
#define LOCKSTEP_DATA_TOOLS_UNICODE_H

#include "lockstep/error.h"

/* A copy in Unicode's composed form, NFC; free() it. It may be longer. A file's name that is not
 * UTF-8 is copied as it is. */
char *ls_nfc(const char *text, ls_error *error);

#endif
