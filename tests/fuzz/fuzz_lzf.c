/* One chunk of a plain file that is compressed with lzf. */
#include "frame.h"

#include "../../src/formats/lzf.h"

#include <string.h>

enum { CHUNK = 100, MAX_EXPANSION = 88 /* a copy of 264 bytes takes 3 */ };

bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    void *buffer = H5allocate_memory(size, false);
    if (!buffer)
        return ls_refuse(error, "the chunk is empty");
    memcpy(buffer, data, size);
    size_t room = size;
    size_t made =
        ls_lzf_filter.filter(H5Z_FLAG_REVERSE, 3, (unsigned[]){0, 0, CHUNK}, size, &room, &buffer);
    const uint8_t *out = buffer;
    FUZZ_CHECK(made <= room && made <= MAX_EXPANSION * size);
    FUZZ_CHECK(!made || (room >= CHUNK && out[0] == data[1]));
    for (size_t i = made; made && i < room; i++)
        FUZZ_CHECK(out[i] == 0);
    H5free_memory(buffer);
    return made || ls_refuse(error, "the chunk is damaged");
}

void fuzz_seeds(void) {
    fuzz_seed_text("\x02xyz\x20\x02");
    fuzz_seed_text("\x01xy\xe0\xff\x01\x41\x01\x01xy");
}
