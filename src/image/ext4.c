#include "image/ext4.h"

#include <inttypes.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"

/* Room for the filesystem's own structures. */
#define IMAGE_SLACK (256 * MIB)
#define IMAGE_OPTIONS "-i", "8192", "-O", "^has_journal,^resize_inode"

static int make(const char *path, uint64_t size, const char *const *options, Error *err) {
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "mkfs.ext4", "-q", "-F", "-b", "4096", "-m", "0");
    strv_extend(&argv, options);
    STRV_ADD(&argv, path);
    strv_addf(&argv, "%" PRIu64 "k", size / KIB);
    return subprocess_run(&(Subprocess){.argv = (const char *const *)argv.items, .timeout = HOUR}, err);
}

int ext4_make_volume(const char *path, uint64_t size, unsigned owner, Error *err) {
    _free_ char *extended =
        xasprintf("num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1,root_owner=%u:0", owner);
    return make(path, size, ARGV("-i", "8192", "-O", "sparse_super2,^resize_inode", "-E", extended), err);
}

int ext4_make_disk(const char *path, uint64_t size, Error *err) {
    return ext4_make_volume(path, size, 0, err);
}

int ext4_make_empty_image(const char *path, uint64_t size, Error *err) {
    return make(path, size, ARGV(IMAGE_OPTIONS, "-E", "lazy_itable_init=1,root_owner=0:0"), err);
}

int ext4_make_image(const char *path, const char *tree, Error *err) {
    _buf_ Buf usage = {};
    Str digits, rest;
    uint64_t used;
    TRY(subprocess_run(
        &(Subprocess){.argv = ARGV("du", "-sx", "--block-size=1", tree), .output = &usage, .timeout = HOUR},
        err));
    str_cut(buf_str(&usage), '\t', &digits, &rest);
    if (str_to_u64(digits, INT64_MAX / 4, &used) < 0)
        return fail(err, -EIO, "cannot measure %s", tree);

    /* The file is sparse, so spare room costs nothing. */
    TRY(make(path, 2 * used + IMAGE_SLACK, ARGV(IMAGE_OPTIONS, "-d", tree), err));
    return chmod(path, 0444) < 0 || sync_path(path) < 0 ? fail_errno(err, "cannot finish %s", path) : 0;
}
