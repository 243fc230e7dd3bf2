/* The parts of workspaces that need no sandbox. */
#include "test.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "copy/caution.h"
#include "workspace/branch.h"
#include "workspace/checkout.h"
#include "workspace/screen.h"
#include "workspace/work_tree.h"

#define ID "0123456789abcdef0123456789abcdef01234567"

/* Appends git's output for some files, and their paths to `paths`. */
static void any_diff(Buf *text, Strv *paths) {
    _buf_ Buf counts = {};
    for (size_t i = any_below(5); i > 0; i--) {
        _buf_ Buf path = {};
        bool is_rename = any_below(2);
        any_text(&path, 1, 12, "ab:/ \t\n\033\xff");
        strv_add(paths, buf_str(&path));
        buf_printf(text, ":100644 100755 " ID " " ID " %s%c", is_rename ? "R090" : "M", 0);
        buf_printf(&counts, "%zu\t2\t", paths->count);
        if (is_rename) {
            buf_append(text, STR("old\0"));
            buf_append(&counts, STR("\0old\0"));
        }
        buf_printf(text, "%s%c", buf_cstr(&path), 0);
        buf_printf(&counts, "%s%c", buf_cstr(&path), 0);
    }
    buf_move(text, &counts);
    buf_append(text, paths->count ? STR("\0the patch") : STR(""));
}

TEST(a_diff_is_read_whatever_its_paths_hold) {
    FOR_EACH_CASE(500) {
        _diff_ Diff diff = {};
        _strv_ Strv paths = {};
        any_diff(&diff.text, &paths);
        assert_ok(diff_parse(&diff, NULL));
        assert_int_equal(diff.files.count, paths.count);
        for (size_t i = 0; i < paths.count; i++) {
            assert_string_equal(diff.files.items[i].path, paths.items[i]);
            assert_int_equal(diff.files.items[i].additions, i + 1);
            assert_int_equal(diff.files.items[i].after.mode, MODE_EXECUTABLE);
        }
        assert_str(diff.patch, paths.count ? "the patch" : "");
    }
}

TEST(a_damaged_or_truncated_diff_is_refused_or_described_in_printable_text) {
    FOR_EACH_CASE(1000) {
        _diff_ Diff diff = {.is_truncated = any_below(2)};
        _strv_ Strv paths = {};
        any_diff(&diff.text, &paths);
        mutate(&diff.text);
        if (diff.is_truncated)
            diff.text.end = diff.text.start + any_below(buf_len(&diff.text) + 1);
        if (diff_parse(&diff, NULL) < 0) {
            assert_false(diff.is_truncated);
            continue;
        }
        json_auto_t *described = diff_to_json(&diff, ID, ID, 3);
        const json_t *files = json_object_get(described, "files");
        assert_int_equal(json_array_size(files), MIN(diff.files.count, 3));
        assert_int_equal(json_flag(described, "truncated"), diff.is_truncated || diff.files.count > 3);
        for (size_t i = 0; i < json_array_size(files); i++)
            assert_true(text_is_printable(str_from(json_text(json_array_get(files, i), "path"))));
    }
}

TEST(only_what_could_drive_a_terminal_or_hide_text_is_escaped) {
    _buf_ Buf out = {};
    text_append_printable(&out, STR("é\t\r\n\r\033\x7f\xc2\x9b\xe2\x80\xa8\xff\0"));
    assert_str(buf_str(&out), "é\t\r\n\\x0d\\x1b\\x7f\\xc2\\x9b\\xe2\\x80\\xa8\\xff\\x00");
}

TEST(paths_that_leave_a_checkout_or_enter_git_are_refused) {
    static const char *const refused[] = {
        "",       "/a",      "a//b",     "../a",       "a/./b",    "a/.. /b",           ".git/x",
        "a/.Git", "GIT~1/x", ".git. /x", "a\\.git\\x", ".git:a/x", "a/.airlock-private"};
    static const char *const allowed[] = {"a",    ".gitignore", "a.git/b",   ".github/x",
                                          "a..b", "a\\b",       "[...id].js"};
    FOR_EACH(path, refused)
        assert_non_null(path_refusal(*path));
    FOR_EACH(path, allowed)
        assert_null(path_refusal(*path));
}

TEST(a_harmless_link_stays_in_the_checkout) {
    static const char *const harmless[] = {"x", "./x/y", "../x", "../..", "x/"};
    static const char *const others[] = {"/x",    "../../..", "x/../..",   "../../.git",
                                         "GIT~1", ".env",     "..\\..\\.."};
    FOR_EACH(target, harmless)
        assert_true(link_is_harmless("a/b/link", str_from(*target)));
    FOR_EACH(target, others)
        assert_false(link_is_harmless("a/b/link", str_from(*target)));
}

TEST(files_are_pointed_out_by_name_in_any_folder_and_case) {
    assert_int_equal(caution_of("web/.Husky/pre-commit"), CAUTION_AUTORUN);
    assert_int_equal(caution_of(".gitattributes"), CAUTION_AUTORUN);
    assert_int_equal(caution_of(".github/workflows/ci.yml"), CAUTION_CI);
    assert_int_equal(caution_of("web/package.json"), CAUTION_SCRIPTS);
    assert_int_equal(caution_of("docs/my-package.json"), CAUTION_NONE);
}

TEST(a_file_in_a_checkout_is_never_written_through_a_link) {
    enter_scratch_folder();
    assert_ok(make_folders("top", 0755) ?: write_file(AT_FDCWD, "outside", STR("kept"), 0644));
    assert_ok(
        symlink("..", "top/up") || symlink("../outside", "top/soft") || link("outside", "top/hard") ? -1 : 0);
    _close_ int top = open_folder(AT_FDCWD, "top");
    const FileVersion version = {MODE_FILE, .content = STR("new")};
    assert_fails(work_tree_write(top, "up/outside", &version, &(LocalFile){}), -ELOOP);
    assert_fails(work_tree_remove(top, "up/outside"), -ELOOP);
    assert_ok(work_tree_write(top, "soft", &version, &(LocalFile){}));
    assert_ok(work_tree_write(top, "hard", &version, &(LocalFile){}));

    _buf_ Buf outside = {};
    assert_ok(read_file(AT_FDCWD, "outside", KIB, &outside));
    assert_str(buf_str(&outside), "kept");
}

/* `put` writes files, and `commit` commits all of them. */
static void shell(const char *script) {
    _free_ char *whole = xasprintf(
        "unset GIT_DIR GIT_INDEX_FILE; export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1;"
        "put() { for name; do mkdir -p $(dirname $name); echo $name >$name; done; };"
        "commit() { git add -A; git -c user.name=Ada -c user.email=ada@example.com commit -qm work; }; %s",
        script);
    Error err;
    if (subprocess_run(&(Subprocess){ARGV("sh", "-ec", whole), .timeout = MINUTE}, &err) < 0)
        assert_string_equal(err.message, "");
}

/* Whether a new file needs no consent. */
static bool passes(Screen *screen, const char *path) {
    const FileDiff change = {path, .after = {MODE_FILE, .content = STR("text\n")}};
    int r = screen_has_consent(screen, &change, NULL);
    assert_ok(r);
    return r;
}

FIBER_TEST(any_head_and_any_spelling_of_an_ignored_place_need_consent) {
    enter_scratch_folder();
    shell("git init -q; put node_modules/pkg/a src/Out/a src/a; printf 'node_modules\\nOut\\n' >.gitignore");
    _free_ char *top = realpath(".", NULL);
    _cleanup_(screen_free) Screen screen = {top, &(Consent){}};
    static const char *const held[] = {"d/HEAD", "Node_Modules/pkg/index.js", "node_modules/b", "src/out/b"};
    FOR_EACH(path, held)
        assert_false(passes(&screen, *path));
    assert_true(passes(&screen, "d/HEADER") && passes(&screen, "src/b"));
}

FIBER_TEST(the_targets_of_autorun_links_and_of_a_linked_work_trees_hooks_need_consent) {
    enter_scratch_folder();
    shell("git init -q main; cd main; put a; commit; git worktree add -q ../top; mkdir -p .git/hooks;"
          "ln -s ../../../top/check .git/hooks/pre-push; cd ../top; mkdir -p .claude pkg tools/deep;"
          "ln -s config/pre-commit.yaml .pre-commit-config.yaml; ln -s ../env.sh pkg/.envrc;"
          "ln -s ../config/claude.json .claude/settings.json; ln -s tools .husky;"
          "ln -s ../../lint tools/deep/hook; ln -s config/other plain; ln -s .exrc .exrc");
    _free_ char *top = realpath("top", NULL);
    _cleanup_(screen_free) Screen screen = {top, &(Consent){}};
    static const char *const held[] = {
        "config/pre-commit.yaml", "config/claude.json", "env.sh", "tools/new", "lint", "check"};
    FOR_EACH(path, held)
        assert_false(passes(&screen, *path));
    assert_true(passes(&screen, "config/other") && passes(&screen, "pkg/env.sh"));
}

FIBER_TEST(what_git_hides_or_encrypts_is_concealed_in_any_part_of_a_repository) {
    enter_scratch_folder();
    shell("git init -q; mkdir sub; cd sub; put skipped assumed prod ops plain; commit; put untracked;"
          "git update-index --skip-worktree skipped; git update-index --assume-unchanged assumed;"
          "printf '%s filter=%s\\n' prod git-crypt-prod ops crypt-ops untracked git-crypt plain lfs"
          " >../.gitattributes");
    static const char *const folders[][2] = {{".", "sub/"}, {"sub", ""}};
    static const char *const names[] = {"skipped", "assumed", "prod", "ops", "untracked"};
    FOR_EACH(folder, folders) {
        _cleanup_(checkout_free) Checkout checkout = {};
        assert_ok(checkout_read(&checkout, (*folder)[0], NULL));
        assert_int_equal(json_object_size(checkout.concealed), COUNT(names));
        FOR_EACH(name, names) {
            _free_ char *path = xasprintf("%s%s", (*folder)[1], *name);
            assert_non_null(json_object_get(checkout.concealed, path));
        }
    }
}

/* Makes the branch "task" of the working folder. Its tags "base" and "tip" stand for a sandbox's result. */
static void make_branch(Screen *screen) {
    _cleanup_(scratch_close) Scratch scratch = {};
    TaskResult result = {.sandbox = "test", .scratch = &scratch};
    const GitRepository git = {".git", screen->top};
    GitId commit;
    assert_ok(scratch_open(&scratch, false, NULL));
    assert_ok(git_dir_borrow_objects(scratch.path, git, NULL));
    assert_ok(git_run_for_id(git, ARGV("rev-parse", "HEAD"), STR(""), &result.head, NULL));
    assert_ok(git_run_for_id(git, ARGV("rev-parse", "base^{tree}"), STR(""), &result.base, NULL));
    assert_ok(git_run_for_id(git, ARGV("rev-parse", "tip^{tree}"), STR(""), &result.tree, NULL));
    assert_ok(git_run_for_id(git, ARGV("rev-parse", "tip"), STR(""), &result.tip, NULL));
    assert_ok(apply_to_branch(&result, screen, "task", false, &commit, NULL));
}

FIBER_TEST(no_commit_of_a_branch_displaces_a_file_whose_deletion_is_held) {
    enter_scratch_folder();
    shell("git init -q; echo secret >.gitignore; put d/.gitattributes e/a; commit; git tag base;"
          "rm -r .gitignore d e; put d e; commit; put .gitignore/x; commit; echo more >>.gitignore/x; commit;"
          "git tag tip; git reset -q --hard base");
    _free_ char *top = realpath(".", NULL);
    _cleanup_(screen_free) Screen screen = {top, &(Consent){}, true};
    make_branch(&screen);
    assert_string_equal(json_text(json_object_get(screen.report, ".gitignore/x"), "outcome"), "held");
    assert_string_equal(json_text(json_object_get(screen.report, "d"), "outcome"), "held");
    shell("test \"$(git log --format= --name-only --no-renames base..task | xargs)\" = 'e e/a'");
}

FIBER_TEST(a_branch_keeps_the_files_that_the_sandbox_did_not_get) {
    enter_scratch_folder();
    shell(
        "git init -q; put a deleted private far/a other/a; commit; git tag start;"
        "rm -r deleted private far other; commit; git tag base; put new other; commit; git tag tip;"
        "git reset -q --hard start; git update-index --skip-worktree far/a other/a; rm -r deleted far other");
    _free_ char *top = realpath(".", NULL);
    _cleanup_(screen_free) Screen screen = {top, &(Consent){}, true};
    make_branch(&screen);
    shell("test \"$(git ls-tree -r --name-only task | xargs)\" = 'a far/a new other/a private'");
}
