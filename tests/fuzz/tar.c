/* Tar streams from a guest. Nothing may appear outside the destination. */
#include "fuzz.h"

#include <stdio.h>
#include <unistd.h>

#include "archive/unpack.h"
#include "base/fs.h"

enum {
    RECORD = 512,
    CHECKSUM = 148,
    CHECKSUM_SIZE = 8
};

/* Or hardly any input would get past the first header. */
static void mend_checksums(char *bytes, size_t count) {
    for (char *record = bytes; record + RECORD <= bytes + count; record += RECORD) {
        unsigned sum = 0;
        memset(record + CHECKSUM, ' ', CHECKSUM_SIZE);
        for (size_t i = 0; i < RECORD; i++)
            sum += (uint8_t)record[i];
        snprintf(record + CHECKSUM, CHECKSUM_SIZE, "%06o", sum);
    }
}

static int give(void *context, Str *piece, Error *err) {
    Str *rest = context;
    *piece = str_head(*rest, 700);
    *rest = str_skip(*rest, piece->len);
    return 0;
}

static void fuzz(Str input) {
    char folder[] = "/dev/shm/airlock-fuzz-XXXXXX", path[64];
    _free_ char *bytes = str_dup(input);
    _strv_ Strv made = {};
    mend_checksums(bytes, input.len);
    if (!mkdtemp(folder))
        abort();
    snprintf(path, sizeof(path), "%s/destination", folder);
    tar_unpack(&(TarDestination){path, "name", input.len % 2}, (TarStream){give, &(Str){bytes, input.len}},
               &(Error){});

    list_folder(AT_FDCWD, folder, &made);
    assert(made.count == 0 || (made.count == 1 && streq(made.items[0], "destination")));
    remove_tree(AT_FDCWD, folder);
}
