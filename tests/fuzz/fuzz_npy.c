/* Region features in .npy and .npz files. */
#include "../../data_tools/formats/npy.h"
#include "converter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool read_features(ls_bytes file, const char *array, ls_error *error) {
    ls_bytes bytes = {malloc((size_t)file.size), file.size};
    memcpy(bytes.data, file.data, (size_t)file.size);
    ls_sample_shape shape;
    bool ok = ls_npy_features(&bytes, array, &shape, error);
    FUZZ_CHECK(!ok || bytes.size == (int64_t)sizeof(float) * shape.height * shape.channels);
    for (int64_t i = 0; ok && i < bytes.size / (int64_t)sizeof(float); i++)
        FUZZ_CHECK(isfinite(((const float *)bytes.data)[i]));
    free(bytes.data);
    return ok;
}

static ls_bytes zipped(ls_bytes array, const char *options) {
    return fuzz_pack("zip", options,
                     (fuzz_entry[]){{.name = "boxes.npy", .bytes = FUZZ_BYTES("none")},
                                    {.name = "x.npy", .bytes = array},
                                    {0}});
}

/* An .npy file is tried within a zip as well, which gets mutations past the zip's checksum. */
bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    ls_bytes file = {(uint8_t *)data, (int64_t)size};
    bool ok = read_features(file, size % 2 ? "x" : "", error);
    if (size > 0 && size < 1000 && *data == 0x93) {
        ls_bytes zip = zipped(file, "compression=store");
        FUZZ_CHECK(read_features(zip, "", error) == ok);
        free(zip.data);
    }
    return ok;
}

#define NPY(start, type, fortran, shape, values)                                            \
    "\x93NUMPY" start "{'descr': '" type "', 'fortran_order': " fortran ", 'shape': " shape \
    "}" values

void fuzz_seeds(void) {
    static const char plain[] = NPY("\1\0\x39\0", "<f4", "False", "(1, 2)", "12345678");
    FUZZ_SEED(plain);
    FUZZ_SEED(NPY("\2\0\x3b\0\0\0", ">f2", "True", "(2, 1, 3)", "123456789012"));
    FUZZ_SEED(NPY("\1\0\x38\0", "<f8", "False", "(1L,)", "12345678"));
    static const char *const options[] = {"compression=store", "compression=deflate", "zip64"};
    for (size_t i = 0; i < LS_COUNT(options); i++) {
        ls_bytes zip = zipped(FUZZ_BYTES(plain), options[i]);
        fuzz_seed(zip.data, (size_t)zip.size);
        free(zip.data);
    }
    FUZZ_WORDS("descr", "fortran_order", "shape", "True", "<f2", ">f8", "|O", "1024,", "65536",
               "feat.npy", "PK\3\4", "PK\1\2", "PK\5\6");
}
