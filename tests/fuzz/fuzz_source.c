/* A tar or a zip as a source: listed, read member by member, and labelled by its folders. */
#include "../../data_tools/labels/samples.h"
#include "converter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The last byte of an input. Zipping here gets mutations past gzip's checksum. */
enum { GZIP = 1, INSIDE = 2, VALIDATION = 4 };

enum { TAR_BLOCK = 512, TAR_SUM = 148, TAR_MAGIC = 257, MOST_STREAMED = 1 << 20 };

static void mend_tar_checksums(ls_bytes file) {
    for (int64_t at = 0; at + TAR_BLOCK <= file.size; at += TAR_BLOCK) {
        char *block = (char *)file.data + at;
        if (memcmp(block + TAR_MAGIC, "ustar", 5) != 0)
            continue;
        memset(block + TAR_SUM, ' ', 8);
        unsigned sum = 0;
        for (int i = 0; i < TAR_BLOCK; i++)
            sum += (uint8_t)block[i];
        snprintf(block + TAR_SUM, 7, "%06o", sum % 01000000);
    }
}

static void put_archive(const uint8_t *data, size_t size, bool gzip) {
    ls_bytes file = {memcpy(malloc(size + 1), data, size), (int64_t)size};
    mend_tar_checksums(file);
    ls_bytes packed = gzip ? fuzz_gzip(file) : file;
    fuzz_file("archive", packed.data, (size_t)packed.size);
    if (gzip)
        free(packed.data);
    free(file.data);
}

/* As with --skip-bad, a member that is refused does not stop the others. */
static bool read_members(const ls_tree *tree, ls_error *error) {
    ls_reader reader = {.root = tree->root};
    bool ok = true;
    for (const ls_member *member = tree->members; member < tree->members + tree->count; member++) {
        /* A sparse file really is that large. */
        if (member->access == LS_ACCESS_STREAM && member->size > MOST_STREAMED)
            continue;
        ls_bytes bytes;
        bool read = ls_reader_read(&reader, member, &bytes, error);
        if (read ? bytes.size != member->size : error->status != LS_BAD_INPUT)
            fuzz_fail(__FILE__, __LINE__, read ? "not the listed size" : error->message);
        free(bytes.data);
        ok = ok && read;
    }
    ls_reader_clear(&reader);
    return ok;
}

bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    int choices = size ? data[size - 1] : 0;
    put_archive(data, size - (size > 0), choices & GZIP);
    ls_tree tree;
    ls_classes classes = {0};
    ls_request request = {.split = choices & VALIDATION ? "val" : "train"};
    bool ok = ls_tree_list(&tree, choices & INSIDE ? "archive/train" : "archive", true, error) &&
              (!tree.count || read_members(&tree, error)) &&
              ls_samples_find(&tree, &request, &classes, error);
    for (int i = 0; ok && i < tree.count; i++)
        FUZZ_CHECK(tree.members[i].label >= 0 && tree.members[i].label < classes.names.count);
    ls_classes_clear(&classes);
    ls_tree_clear(&tree);
    return ok;
}

static void seed(const char *format, const char *options, const fuzz_entry *entries, int choices) {
    ls_bytes file = fuzz_pack(format, options, entries);
    file.data[file.size] = (uint8_t)choices;
    fuzz_seed(file.data, (size_t)file.size + 1);
    free(file.data);
}

void fuzz_seeds(void) {
    ls_bytes image = FUZZ_BYTES("pixels, pixels, pixels");
    const fuzz_entry splits[] = {{.name = "train/cat/0.png", .bytes = image},
                                 {.name = "valid/dog/1.JPG", .link = "../../train/cat/0.png"},
                                 {0}};
    seed("ustar", "", splits, VALIDATION);
    seed("gnutar", "", splits, GZIP);
    seed("zip", "compression=store", splits, INSIDE);
    seed("zip", "zip64", splits, 0);
    const fuzz_entry samples[] = {
        {.name = "0.png", .bytes = image}, {.name = "0.cls", .bytes = FUZZ_BYTES("1")}, {0}};
    seed("ustar", "", samples, 0);
    const fuzz_entry flat[] = {{.name = "\xc3\xa9.png", .bytes = image}, {0}};
    ls_bytes tar = fuzz_pack("pax", "", flat);
    ls_bytes inner[] = {tar, fuzz_gzip(tar), fuzz_pack("zip", "", flat)};
    static const char *const names[] = {"cat.tar", "cat.tgz", "cat.zip"};
    for (size_t i = 0; i < LS_COUNT(inner); i++) {
        const fuzz_entry outer[] = {{.name = names[i], .bytes = inner[i]}, {0}};
        seed("ustar", "", outer, 0);
        seed("zip", "compression=store", outer, 0);
        free(inner[i].data);
    }
    FUZZ_WORDS("ustar", ".tar", ".zip", ".png", ".cls", ".json", "a/ab/", "../", "train/", "test/",
               "__MACOSX/", "PK\3\4", "PK\1\2", "PK\5\6", "77777777777", "10000000000",
               "\x80\xff\xff\xff",
               " size=", " path=", " linkpath=", "GNU.sparse.map=", "GNU.sparse.size=");
}
