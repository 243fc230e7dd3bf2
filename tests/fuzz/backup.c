/* A backup, and a key's file. Without the key, no byte may come out. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "setup/backup_stream.h"

static void fuzz(Str input) {
    _close_ int from = memfd_create("backup", 0), to = memfd_create("tar", 0);
    _cleanup_(backup_stream_free) BackupStream stream = {.fd = from};
    backup_key_parse(input, stream.key);
    write_all_at(from, input, 0);
    int r = backup_stream_decrypt(&stream, to);
    assert(r < 0 && lseek(to, 0, SEEK_END) == 0);
}
