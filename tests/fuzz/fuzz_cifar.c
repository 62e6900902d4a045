/* lockstep-data cifar, on a test batch and a file of names, binary or pickled. */
#include "../../data_tools/commands/commands.h"
#include "converter.h"

#include <stdio.h>

enum { PICKLED = 1, HUNDRED = 2, COARSE = 4 };

bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    static const char *const editions[][2] = {
        [0] = {"source/test_batch.bin", "source/batches.meta.txt"},
        [PICKLED] = {"source/test_batch", "source/batches.meta"},
        [HUNDRED] = {"source/test.bin", "source/fine_label_names.txt"},
        [HUNDRED | PICKLED] = {"source/test", "source/meta"},
    };
    fuzz_input input = fuzz_input_of(data, size);
    const char *const *files = editions[input.choices & (HUNDRED | PICKLED)];
    fuzz_file(files[0], input.first.data, (size_t)input.first.size);
    if (input.second.size)
        fuzz_file(files[1], input.second.data, (size_t)input.second.size);
    bool ok =
        fuzz_convert(&ls_cifar_command, input.choices & COARSE ? "--labels=coarse" : NULL, error);
    remove(files[0]);
    remove(files[1]);
    return ok;
}

/* The pieces of a pickle; Python's pickletools names the codes. */
#define PIXELS FUZZ_RUN "ab"
#define TYPE(code) "cnumpy\ndtype\nU\2" code "\x89\x88\x87R(K\3U\1<NNNJ\xff\xff\xff\xffK\0tb"
#define RECONSTRUCT "cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
#define ARRAY(code, order, bytes) RECONSTRUCT "(K\1K\1M\0\14\x86" TYPE(code) order bytes "tb"
#define IN_LATIN_1(text) "c_codecs\nencode\nX" text "U\6latin1\x86R"
#define FROM_BUFFER(code, bytes) \
    "\x8c\23numpy._core.numeric\x94\x8c\13_frombuffer\x93(" bytes TYPE(code) "K\1\x85\x8c\1FtR"
#define SCALAR(bytes) "cnumpy.core.multiarray\nscalar\n" TYPE("i2") "C\2" bytes "\x86R"
#define BATCH(data, key, labels) "}q\1(U\4dataq\2" data key labels "u."
#define NAMES(key) FUZZ_NEXT "\x80\2}" key "](U\3catU\3dogr\1\0\0\0U\3yakes."

void fuzz_seeds(void) {
    FUZZ_SEED("\0\1" PIXELS "\2" PIXELS FUZZ_NEXT "cat\ndog\nyak\n");
    FUZZ_SEED("\6\23\143" PIXELS);
    FUZZ_SEED("\1\x80\2" BATCH(ARRAY("u1", "\x89", "T\0\14\0\0" PIXELS), "U\6labels", "]q\3K\2a")
                  NAMES("U\13label_names"));
    FUZZ_SEED("\1\x80\2" BATCH(
        ARRAY("u1", "\x88", IN_LATIN_1("\0\30\0\0" FUZZ_RUN "\xc3\xa9" FUZZ_RUN "\xc2\x80")),
        "U\6labels", ARRAY("i4", "\x89", "C\4\7\0\0\0")));
    FUZZ_SEED("\3\x80\5\x95\0\0\0\0\0\0\0\0" BATCH(
        FROM_BUFFER("u1", "\x96\0\30\0\0\0\0\0\0" PIXELS PIXELS "\x98"), "\x8c\13fine_labels",
        "](" SCALAR("\1\0") "\x8a\1\2e") NAMES("U\20fine_label_names"));
    FUZZ_SEED("\7" BATCH(ARRAY("u1", "\x89", "B\0\14\0\0" PIXELS), "h\2G12345678U\15coarse_labels",
                         "M\1\0\x85") NAMES("U\22coarse_label_names"));
    FUZZ_WORDS(FUZZ_NEXT, FUZZ_RUN, "U\4data", "U\6labels", "U\13label_names", "c_codecs\nencode\n",
               "cnumpy\nscalar\n", "cnumpy\n_frombuffer\n", "U\2i8", "U\1>", "h\1", "h\2", "q\1");
}
