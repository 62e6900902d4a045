/* lockstep-data mnist, on a file of images and one of labels. */
#include "../../data_tools/commands/commands.h"
#include "converter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Zipping here gets mutations past gzip's checksum. */
enum { GZIP_IMAGES = 1, GZIP_LABELS = 2, TWO_COPIES = 4, NAMED_CLASSES = 8 };

static void put(const char *path, ls_bytes bytes, bool gzip) {
    ls_bytes file = gzip ? fuzz_gzip(bytes) : bytes;
    fuzz_file(path, file.data, (size_t)file.size);
    if (gzip)
        free(file.data);
}

bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    static const char copy[] = "source/t10k-labels-idx1-ubyte.gz";
    fuzz_input input = fuzz_input_of(data, size);
    put("source/t10k-images-idx3-ubyte", input.first, input.choices & GZIP_IMAGES);
    put("source/t10k-labels-idx1-ubyte", input.second, input.choices & GZIP_LABELS);
    if (input.choices & TWO_COPIES)
        put(copy, input.second, true);
    else
        remove(copy);
    bool named = input.choices & NAMED_CLASSES;
    if (named)
        put("classes", FUZZ_BYTES("cat\ndog\nyak\n"), false);
    return fuzz_convert(&ls_mnist_command, named ? "--classes=classes" : NULL, error);
}

#define LABELS FUZZ_NEXT "\0\0\10\1\0\0\0\2\0\2"
#define GREY "\0\0\10\3\0\0\0\2\0\0\0\1\0\0\0\2abcd"

/* Two streams in a row, as parallel compressors write. */
static void seed_gzip(void) {
    ls_bytes parts[] = {fuzz_gzip((ls_bytes){(uint8_t *)GREY, 9}),
                        fuzz_gzip((ls_bytes){(uint8_t *)&GREY[9], sizeof GREY - 10})};
    uint8_t seed[256] = {0};
    uint8_t *end = seed + 1;
    for (size_t i = 0; i < LS_COUNT(parts); i++) {
        end = mempcpy(end, parts[i].data, (size_t)parts[i].size);
        free(parts[i].data);
    }
    end = mempcpy(end, LABELS, sizeof LABELS - 1);
    fuzz_seed(seed, (size_t)(end - seed));
}

void fuzz_seeds(void) {
    FUZZ_SEED("\0" GREY LABELS);
    FUZZ_SEED("\17" GREY LABELS);
    FUZZ_SEED("\1\0\0\10\4\0\0\0\2\0\0\0\20\0\0\0\40\0\0\0\3" FUZZ_RUN "ab" LABELS);
    seed_gzip();
    FUZZ_WORDS(FUZZ_NEXT, FUZZ_RUN, "\x1f\x8b\x08");
}
