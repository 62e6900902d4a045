/* An HDF5 filter plugin that inverts every bit. With PLUGIN_IS_UNWANTED set, being loaded at all
 * ends the program, with a status of its own. */
#include <H5PLextern.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void on_load(void) {
    if (getenv("PLUGIN_IS_UNWANTED"))
        _exit(42);
}

/* NOLINTBEGIN(readability-non-const-parameter): the type is HDF5's */
static size_t invert(unsigned flags, size_t count, const unsigned *values, size_t size,
                     size_t *room, void **buffer) {
    (void)flags, (void)count, (void)values, (void)room;
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)*buffer)[i] ^= 0xff;
    return size;
}
/* NOLINTEND(readability-non-const-parameter) */

H5PL_type_t H5PLget_plugin_type(void) {
    return H5PL_TYPE_FILTER;
}

const void *H5PLget_plugin_info(void) {
    static const H5Z_class2_t filter = {
        .version = H5Z_CLASS_T_VERS, .id = 40000, .decoder_present = 1, .filter = invert};
    return &filter;
}
