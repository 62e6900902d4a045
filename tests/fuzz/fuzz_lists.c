/* A label list and, unless the second file is empty, a class list. */
#include "../../data_tools/labels/class_list.h"
#include "../../data_tools/labels/samples.h"
#include "converter.h"

enum { COLUMN = 3, SKIP_BAD = 4, WHERE = 8, VALIDATION = 16 };

static const char *const FILES[] = {"1.png",
                                    "ILSVRC2012_val_00000001.JPEG",
                                    "a.jpg",
                                    "b 1.png",
                                    "cafe\xcc\x81.png",
                                    "x/0.png",
                                    "x/1.PNG",
                                    "x/notes.txt",
                                    "y/0.png",
                                    NULL};

static void check(const ls_tree *samples, const ls_classes *classes) {
    FUZZ_CHECK(samples->count > 0);
    for (const ls_member *sample = samples->members; sample < samples->members + samples->count;
         sample++) {
        FUZZ_CHECK(sample->name && sample->label >= 0 && sample->label < classes->names.count);
        const char *name = classes->names.items[sample->label];
        FUZZ_CHECK(*name && fuzz_is_utf8(name));
    }
}

bool fuzz_try(const uint8_t *data, size_t size, ls_error *error) {
    static const char *const columns[] = {NULL, NULL, "2", "species"};
    fuzz_input input = fuzz_input_of(data, size);
    ls_request request = {.split = input.choices & VALIDATION ? "val" : "train",
                          .where = input.choices & WHERE ? "3=a,1" : NULL,
                          .list = fuzz_file("labels", input.first.data, (size_t)input.first.size),
                          .column = columns[input.choices & COLUMN],
                          .keeps_missing = input.choices & SKIP_BAD};
    ls_tree tree = fuzz_tree(FILES);
    ls_classes classes = {0};
    bool ok = (!input.second.size ||
               ls_class_list_parse(&classes, "classes", (const char *)input.second.data,
                                   (size_t)input.second.size, error)) &&
              ls_samples_find(&tree, &request, &classes, error);
    if (ok)
        check(&tree, &classes);
    ls_classes_clear(&classes);
    ls_tree_clear(&tree);
    return ok;
}

#define ID "n01440764\n"

void fuzz_seeds(void) {
    FUZZ_SEED("\0a.jpg\tcat\nb 1.png\tdog\n");
    FUZZ_SEED("\0b 1.png 1\rx/0.png 0\r" FUZZ_NEXT "Class Name\ncat\ndog");
    FUZZ_SEED("\4\xef\xbb\xbfsep=;\r\nFile;Label\r\n\"a\";'c''t';;\r\ngone.png;dog\r\n");
    FUZZ_SEED("\3Pets, 2024\n,path,mood,species\n0,C:\\source\\y\\0.png,calm,1.0\n" FUZZ_NEXT
              "id,name\n1,dog\n0: 'cat',\n");
    FUZZ_SEED("\2caf\xc3\xa9.png | yak\n# the end" FUZZ_NEXT "\"cat\";\"2\"\nyak 1\n");
    FUZZ_SEED("\0\xff\xfe"
              "a\0.\0j\0p\0g\0,\0x\0" FUZZ_NEXT "\xfe\xff\0x");
    FUZZ_SEED("\0ImageId,PredictionString\nILSVRC2012_val_00000001,n01440764 1 2 3 4\n" FUZZ_NEXT
              "n01440764 tench, fish\nn01751748 sea snake\n");
    FUZZ_SEED("\0wnid\n" ID ID ID ID ID ID ID ID);
    FUZZ_SEED("\0a.jpg 10\n1.png 02\n" FUZZ_NEXT "0\n1\n10\n2");
    FUZZ_SEED("\0x/0\ny/0\n");
    FUZZ_SEED("\20id,cat,dog,is_valid\na,1,0,True\nb 1,0.0,1.0,False\n");
    FUZZ_SEED("\0a.jpg Cessna 172 train\nb 1.png DC-3 val\n");
    FUZZ_SEED("\0101 x/0.png 1\n2 y/0.png 1\n3 x/1.PNG 0\n");
    FUZZ_WORDS("split", "train", "test", "NaN", "e+01", FUZZ_NEXT, FUZZ_RUN, ID, "a.jpg", "1.png",
               "0.png", "source/", "../", "label", "class", "sep=", "490", "1000", "```", "# ",
               "\r\n", "\xc2\xa0", "\xef\xbb\xbf", "e\xcc\x81", "\"\"", "{\"");
}
