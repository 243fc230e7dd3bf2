#include "test.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "archive/pack.h"
#include "archive/unpack.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

static int give(void *context, Str *piece, Error *err) {
    Str *rest = context;
    *piece = str_head(*rest, 1 + any_below(2000));
    *rest = str_skip(*rest, piece->len);
    return 0;
}

/* Entries that a hostile guest might send, in any order. `outside` is an absolute path. */
static Str any_hostile_archive(const char *outside) {
    static char bytes[64 * KIB];
    const char *const names[] = {
        "top",     "top/a", "top/a/victim", "top/b", "../outside/victim", "top/../../outside/new",
        "sibling", outside};
    const char *const targets[] = {"..",    "../outside",   "../../outside", "../outside/victim",
                                   "top/a", "top/a/victim", outside};
    static const unsigned types[] = {AE_IFREG, AE_IFDIR, AE_IFLNK, AE_IFLNK, AE_IFCHR, 0};
    size_t used = 0;
    struct archive *archive = archive_write_new();
    archive_write_set_format_gnutar(archive);
    archive_write_open_memory(archive, bytes, sizeof(bytes), &used);
    for (size_t count = 1 + any_below(5); count > 0; count--) {
        struct archive_entry *entry = archive_entry_new();
        unsigned type = ANY_OF(types);
        archive_entry_copy_pathname(entry, ANY_OF(names));
        archive_entry_set_mode(entry, (type ?: AE_IFREG) | 04777);
        archive_entry_copy_symlink(entry, type == AE_IFLNK ? ANY_OF(targets) : NULL);
        if (!type)
            archive_entry_copy_hardlink(entry, ANY_OF(targets));
        archive_write_header(archive, entry);
        archive_entry_free(entry);
    }
    archive_write_free(archive);
    return (Str){bytes, used};
}

TEST(no_archive_touches_anything_outside_its_destination) {
    enter_scratch_folder();
    assert_ok(mkdir("outside", 0700));
    assert_ok(write_file(AT_FDCWD, "outside/victim", STR("untouched"), 0600));
    _free_ char *outside = realpath("outside", NULL);
    FOR_EACH_CASE(3000) {
        Str archive = any_hostile_archive(outside);
        const TarDestination destination = {"destination", any_below(2) ? "name" : NULL, any_below(2)};
        tar_unpack(&destination, (TarStream){give, &archive}, &(Error){});

        struct stat victim, folder, made;
        _strv_ Strv here = {}, there = {};
        if (lstat("destination/a", &made) == 0)
            assert_false(made.st_mode & S_ISUID || S_ISCHR(made.st_mode));
        assert_false(lstat("destination", &made) == 0 && S_ISLNK(made.st_mode));
        assert_ok(stat("outside/victim", &victim));
        assert_ok(stat("outside", &folder));
        assert_true(victim.st_size == 9 && victim.st_nlink == 1 && victim.st_mode == (S_IFREG | 0600) &&
                    folder.st_mode == (S_IFDIR | 0700));
        assert_ok(remove_tree(AT_FDCWD, "destination"));
        assert_ok(list_folder(AT_FDCWD, ".", &here));
        assert_ok(list_folder(AT_FDCWD, "outside", &there));
        assert_int_equal(here.count + there.count, 2);
    }
}

static int keep(void *stream, Str *piece, Error *err) {
    buf_append(stream, *piece);
    return 0;
}

TEST(any_sparse_file_keeps_its_holes_among_ordinary_files) {
    static const char *const names[] = {"from/m", "from/m\xff", "from/m\xc3\xaf"};
    enter_scratch_folder();
    FOR_EACH_CASE(60) {
        _free_ char *name = xasprintf("%s%0*d", ANY_OF(names), (int)any_below(200), 0);
        _free_ char *copy = xasprintf("to/%s", name + strlen("from/"));
        uint64_t size = 8 * MIB + any_below(3) * 5 * GIB + any_below(5000), offsets[40];
        size_t count = any_below(COUNT(offsets) + 1);
        assert_ok(mkdir("from", 0700));
        assert_ok(write_file(AT_FDCWD, "from/a", STR("before"), 0600));
        assert_ok(write_file(AT_FDCWD, "from/z\xff", STR("after"), 0600));
        _close_ int file = open_at(AT_FDCWD, name, O_WRONLY | O_CREAT, 0600);
        assert_ok(ftruncate(file, (off_t)size));
        assert_ok(link(name, "from/twin"));
        for (size_t i = 0; i < count; i++) {
            offsets[i] = size - 1 - (size - 1) / 64 * any_below(65);
            assert_ok(write_all_at(file, STR("x"), offsets[i]));
        }

        _buf_ Buf stream = {}, after = {};
        assert_ok(tar_pack("from", (TarStream){keep, &stream}, NULL));
        assert_in_range(buf_len(&stream), 0, 3 * MIB);
        Str rest = buf_str(&stream);
        assert_ok(tar_unpack(&(TarDestination){"to", "from"}, (TarStream){give, &rest}, NULL));

        struct stat status;
        _close_ int copied = open_at(AT_FDCWD, copy, O_RDONLY, 0);
        assert_ok(fstat(copied, &status));
        assert_true(status.st_size == (off_t)size && status.st_blocks < 8192 && status.st_nlink == 2);
        for (size_t i = 0; i < count; i++) {
            char byte;
            assert_ok(read_all_at(copied, &byte, 1, offsets[i]));
            assert_int_equal(byte, 'x');
        }
        assert_ok(read_file(AT_FDCWD, "to/z\xff", KIB, &after));
        assert_string_equal(buf_cstr(&after), "after");
        assert_ok(remove_tree(AT_FDCWD, "from") ?: remove_tree(AT_FDCWD, "to"));
    }
}

TEST(a_digest_does_not_depend_on_where_the_holes_are) {
    enter_scratch_folder();
    _buf_ Buf sparse = {}, dense = {};
    _free_ char *zeroes = xcalloc(4, MIB);
    _cleanup_(tar_sources_free) TarSources sources = {.is_for_digest = true};
    STRV_ADD(&sources.paths, "file");
    STRV_ADD(&sources.names, "file");
    _close_ int file = open_at(AT_FDCWD, "file", O_WRONLY | O_CREAT, 0600);
    assert_ok(ftruncate(file, 4 * MIB));
    assert_ok(tar_pack_sources(&sources, (TarStream){keep, &sparse}, NULL));
    assert_ok(write_all(file, (Str){zeroes, 4 * MIB}));
    assert_ok(tar_pack_sources(&sources, (TarStream){keep, &dense}, NULL));
    assert_true(str_equal(buf_str(&sparse), buf_str(&dense)));
    assert_int_equal(buf_len(&dense),
                     4 * MIB + 3 * 512); /* a header and the end mark, as stored keys have it */
}
