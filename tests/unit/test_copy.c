/* The filters of `airlock cp`, against streams that no honest guest would send. */
#include "test.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "archive/copy_sources.h"
#include "archive/unpack.h"
#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "copy/file_name.h"
#include "copy/git_config.h"
#include "copy/out_filter.h"

typedef struct {
    const char *name;
    const char *content; /* with no link either, it is a folder */
    const char *symlink, *hard_link;
} Member;

static int give(void *context, Str *piece, Error *err) {
    *piece = *(Str *)context;
    *(Str *)context = STR("");
    return 0;
}

static int unpack_filtered(void *archive) {
    _cleanup_(copy_out_filter_free) CopyOutFilter filter = {};
    const TarDestination destination = {"back", .filter = &(TarFilter){copy_out_judge, &filter}};
    return tar_unpack(&destination, (TarStream){give, archive}, NULL);
}

/* Into the folder "back". */
static int copy_back(const Member *members, size_t count) {
    static char bytes[64 * KIB];
    size_t used = 0;
    struct archive *archive = archive_write_new();
    archive_write_set_format_gnutar(archive);
    archive_write_open_memory(archive, bytes, sizeof(bytes), &used);
    FOR_EACH_OF(member, members, count) {
        struct archive_entry *entry = archive_entry_new();
        Str content = str_from(member->content);
        mode_t type = member->symlink ? AE_IFLNK : member->content || member->hard_link ? AE_IFREG : AE_IFDIR;
        archive_entry_copy_pathname(entry, member->name);
        archive_entry_set_mode(entry, type | 0755);
        archive_entry_set_size(entry, (la_int64_t)content.len);
        archive_entry_copy_symlink(entry, member->symlink);
        if (member->hard_link)
            archive_entry_copy_hardlink(entry, member->hard_link);
        archive_write_header(archive, entry);
        archive_write_data(archive, content.ptr, content.len);
        archive_entry_free(entry);
    }
    archive_write_free(archive);
    return fiber_main(unpack_filtered, &(Str){bytes, used});
}

#define COPY_BACK(...) copy_back((const Member[]){__VA_ARGS__}, COUNT(((const Member[]){__VA_ARGS__})))

static bool has(const char *folder, const char *name) {
    _free_ char *path = xasprintf("back/%s/%s", folder, name);
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool has_real_head(const char *folder) {
    _free_ char *path = xasprintf("back/%s/HEAD", folder);
    _buf_ Buf text = {};
    return readlink(path, &(char){0}, 1) > 0 ||
           (read_file(AT_FDCWD, path, KIB, &text) == 0 && strncmp(buf_cstr(&text), "ref:", 4) == 0);
}

TEST(no_order_of_entries_and_copies_builds_a_git_directory_that_runs_something) {
    static const char *const folders[] = {"bare", ".git", ".git/modules/m", ".git/logs", "bare/refs/x"};
    static const Member parts[] = {{"HEAD", "ref: refs/heads/main\n"},
                                   {"HEAD", "ref: refs/heads/main\n"},
                                   {"HEAD", "spoiled"},
                                   {"HEAD", .symlink = "refs/heads/main"},
                                   {"HEAD", .hard_link = "spare"},
                                   {"config", "[core]\n"},
                                   {"config", .symlink = "/x"},
                                   {"hooks/pre-commit", "true"},
                                   {"commondir", ".."},
                                   {"objects"}};
    enter_scratch_folder();
    unsigned repositories = 0;
    FOR_EACH_CASE(120) {
        const char *folder = ANY_OF(folders);
        for (int copy = 0; copy < 2; copy++) {
            _strv_ Strv names = {};
            Member members[5] = {{"spare", "ref: refs/heads/main\n"}};
            for (size_t i = 1; i < COUNT(members); i++) {
                members[i] = ANY_OF(parts);
                strv_addf(&names, "%s/%s", any_below(8) ? folder : "bare", members[i].name);
                members[i].name = names.items[i - 1];
            }
            copy_back(members, COUNT(members));
        }
        FOR_EACH(suspect, folders) {
            if (!has_real_head(*suspect) || !(has(*suspect, "objects") || has(*suspect, "commondir")))
                continue;
            repositories++;
            assert_false(has(*suspect, "config") || has(*suspect, "commondir") ||
                         has(*suspect, "hooks/pre-commit"));
        }
        assert_ok(remove_tree(AT_FDCWD, "back"));
    }
    assert_true(repositories > 0);
}

TEST(an_ordinary_file_does_not_make_its_neighbours_ordinary) {
    enter_scratch_folder();
    assert_ok(COPY_BACK({"bare/first", "text"}, {"bare/second", "text"},
                        {"bare/HEAD", "ref: refs/heads/main\n"}, {"bare/config", "[core]\n"},
                        {"bare/third", "text"}, {"bare/commondir", ".."}, {"tree/first", "text"},
                        {"tree/.git", "gitdir: ../bare"}, {"tree/second", "text"}));
    assert_true(has("bare", "second") && has("bare", "HEAD") && has("bare", "third") &&
                has("tree", "second"));
    assert_false(has("bare", "config") || has("bare", "commondir") || has("tree", ".git"));
}

TEST(a_copy_back_links_only_to_files_that_it_brought) {
    enter_scratch_folder();
    assert_ok(make_folders("back", 0755));
    assert_ok(write_file(AT_FDCWD, "back/.env", STR("the host's"), 0600));
    assert_ok(COPY_BACK({"own", "text"}, {"twin", .hard_link = "own"}, {"notes", .hard_link = ".env"},
                        {".git/hooks/pre-commit", .hard_link = "own"}));
    assert_true(has(".", "twin"));
    assert_false(has(".", "notes") || has(".git", "hooks"));
}

TEST(a_name_is_folded_as_any_filesystem_might) {
    static const char *const spellings[] = {".GIT/Config", ".git. /config", "GIT~1/config",
                                            ".g\u200cit/con\ufb01g", ".git::$INDEX_ALLOCATION/config"};
    FOR_EACH(spelling, spellings) {
        _free_ char *folded = file_name_fold(str_from(*spelling));
        assert_string_equal(folded, ".git/config");
    }
    _free_ char *other = file_name_fold(STR("/a/../é.git/"));
    assert_string_equal(other, "/a/../é.git/");
}

static int read_config(void *settings) {
    _free_ char *path = realpath("config", NULL);
    return git_config_read(path, settings, NULL);
}

TEST(git_reads_a_public_config_as_it_was_meant) {
    enter_scratch_folder();
    FOR_EACH_CASE(20) {
        _buf_ Buf settings = {}, file = {}, read = {};
        for (int i = 0; i < 20; i++) {
            buf_append(&settings, STR("branch."));
            any_text(&settings, 1, 6, "aB.\"\\] #");
            buf_append(&settings, STR(".merge"));
            if (any_below(5)) {
                buf_append(&settings, STR("\n"));
                any_text(&settings, 0, 8, "a/\"\\\n\t ;#[=");
            }
            buf_put_uint(&settings, 0, 1);
        }
        assert_false(git_config_write_public(buf_str(&settings), &file));
        assert_ok(write_file(AT_FDCWD, "config", buf_str(&file), 0600));
        assert_ok(fiber_main(read_config, &read));
        assert_true(str_equal(buf_str(&read), buf_str(&settings)));
    }
}

TEST(urls_lose_their_credentials_and_nothing_else) {
    static const char *const cases[][2] = {
        {"https://token@a.test/x@y", "https://a.test/x@y"},
        {"pull http://me:p@ss@a.test:8/x main: done", "pull http://a.test:8/x main: done"},
        {"https://a.test/x?private_token=t", "https://a.test/x"},
        {"ssh://git:word@a.test/x", "ssh://git@a.test/x"},
        {"ssh://git@a.test/x git@a.test:x", "ssh://git@a.test/x git@a.test:x"},
    };
    FOR_EACH(pair, cases) {
        _buf_ Buf out = {};
        assert_int_equal(urls_strip_credentials(str_from((*pair)[0]), &out), !streq((*pair)[0], (*pair)[1]));
        assert_string_equal(buf_cstr(&out), (*pair)[1]);
    }
}

TEST(a_path_with_too_many_parts_is_refused) {
    CopySources sources = {.root = (char *)"."};
    _buf_ Buf path = {};
    Error err;
    enter_scratch_folder();
    for (int i = 0; i < TAR_MAX_DEPTH + 2; i++)
        buf_append(&path, STR("a/"));
    assert_fails(copy_sources_add(&sources, buf_cstr(&path), &err), -EINVAL);
    assert_mentions(err, "too many parts");
    assert_fails(COPY_BACK({buf_cstr(&path)}), -EINVAL);
}
