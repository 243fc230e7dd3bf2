#include "test.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "archive/tar.h"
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
