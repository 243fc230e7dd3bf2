#include "workspace/scratch.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"

int write_in_folder(const char *folder, const char *name, Str bytes, Error *err) {
    _free_ char *path = xasprintf("%s/%s", folder, name);
    int r = write_file(AT_FDCWD, path, bytes, 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

int git_dir_create(const char *path, bool is_sha256, Error *err) {
    static const char *const folders[] = {"",     "info",       "objects",  "objects/info", "objects/pack",
                                          "refs", "refs/heads", "refs/tags"};
    FOR_EACH(name, folders) {
        _free_ char *folder = xasprintf("%s/%s", path, *name);
        int r = make_folder(AT_FDCWD, folder, 0755);
        if (r < 0)
            return fail_code(err, r, "cannot make %s", folder);
    }

    /* Names that are unsafe on other systems are kept, so that screen.h can report them. */
    _free_ char *config = xasprintf("[core]\n\trepositoryformatversion = %d\n\tcompression = 1\n"
                                    "\tprotectNTFS = false\n%s",
                                    is_sha256, is_sha256 ? "[extensions]\n\tobjectformat = sha256\n" : "");
    TRY(write_in_folder(path, "HEAD", STR("ref: refs/heads/main\n"), err));
    return write_in_folder(path, "config", str_from(config), err);
}

int scratch_open(Scratch *scratch, bool is_sha256, Error *err) {
    /* /tmp is often in memory, and this may hold a whole history. */
    const char *parent = getenv_nonempty("TMPDIR") ?: "/var/tmp";
    _free_ char *pattern = xasprintf("%s/airlock-workspace-XXXXXX", parent);
    if (!mkdtemp(pattern) || !(scratch->path = realpath(pattern, NULL)))
        return fail_errno(err, "cannot make a folder in %s, which TMPDIR can replace", parent);
    scratch->git = (GitRepository){scratch->path, .is_scratch = true};
    scratch->is_sha256 = is_sha256;
    return git_dir_create(scratch->path, is_sha256, err);
}

void scratch_close(Scratch *scratch) {
    ARRAY_FOR_EACH(mapping, &scratch->mappings)
        munmap((void *)mapping->ptr, mapping->len);
    free(scratch->mappings.items);
    if (scratch->path)
        remove_tree(AT_FDCWD, scratch->path);
    free(scratch->path);
    *scratch = (Scratch){};
}

int git_dir_borrow_objects(const char *git_dir, GitRepository repository, Error *err) {
    _free_ char *common = NULL;
    _buf_ Buf line = {}, boundary = {};
    TRY(git_run_for_line(repository, ARGV("rev-parse", "--path-format=absolute", "--git-common-dir"), &common,
                         err));
    _free_ char *objects = xasprintf("%s/objects", common), *shallow = xasprintf("%s/shallow", common);
    git_append_quoted_line(&line, objects);
    if (read_file(AT_FDCWD, shallow, 256 * MIB, &boundary) >= 0)
        TRY(write_in_folder(git_dir, "shallow", buf_str(&boundary), err));
    return write_in_folder(git_dir, "objects/info/alternates", buf_str(&line), err);
}

int scratch_new_file(const Scratch *scratch, Error *err) {
    _free_ char *path = xasprintf("%s/file-XXXXXX", scratch->path);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot write in %s", scratch->path);
    unlink(path);
    return fd;
}

int scratch_capture(Scratch *scratch, const char *const *arguments, Str input, Str *ret, Error *err) {
    _close_ int fd = TRY(scratch_new_file(scratch, err));
    TRY(git_run_with(scratch->git, arguments, (Subprocess){.input = input, .output_fd = &fd}, err));
    off_t size = lseek(fd, 0, SEEK_END);
    const char *bytes = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : "";
    if (size < 0 || bytes == MAP_FAILED)
        return fail_errno(err, "cannot read git's output");
    *ret = (Str){bytes, (size_t)size};
    if (size > 0)
        ARRAY_PUSH(&scratch->mappings, *ret);
    return 0;
}

int scratch_diff(const Scratch *scratch, const char *from, const char *to, const char *const *options,
                 Diff *ret, Error *err) {
    _strv_ Strv argv = {};
    STRV_ADD(&argv, "diff-tree", "-r", "-z", "--raw");
    if (options)
        strv_extend(&argv, options);
    STRV_ADD(&argv, from, to, "--");
    TRY(git_run(scratch->git, (const char *const *)argv.items, &ret->text, err));
    return diff_parse(ret, err);
}

static bool has_content(const FileVersion *version) {
    return version->mode && version->mode != MODE_SUBMODULE;
}

/* "ID blob SIZE\nCONTENT\n" */
static int take_content(Str *output, FileVersion *version, Error *err) {
    Str header;
    uint64_t size;
    if (!has_content(version))
        return 0;
    if (!str_next(output, '\n', &header) || !str_strip_prefix(&header, str_from(version->id.hex)) ||
        !str_strip_prefix(&header, STR(" blob ")) || str_to_u64(header, output->len, &size) < 0)
        return fail(err, ERR_DAMAGED, "the sandbox did not send a file that it listed; try again");
    version->content = str_head(*output, size);
    *output = str_skip(*output, size + 1);
    return 0;
}

int scratch_load_contents(Scratch *scratch, Diff *diff, Error *err) {
    _buf_ Buf ids = {};
    Str output;
    ARRAY_FOR_EACH(file, &diff->files) {
        if (has_content(&file->before))
            buf_printf(&ids, "%s\n", file->before.id.hex);
        if (has_content(&file->after))
            buf_printf(&ids, "%s\n", file->after.id.hex);
    }
    TRY(scratch_capture(scratch, ARGV("cat-file", "--batch", "--buffer"), buf_str(&ids), &output, err));
    ARRAY_FOR_EACH(file, &diff->files)
        TRY(take_content(&output, &file->before, err) ?: take_content(&output, &file->after, err));
    return 0;
}

static Str without_newline(const Buf *output) {
    Str line = buf_str(output);
    str_strip_suffix(&line, STR("\n"));
    return line;
}

int git_run_for_id(GitRepository repository, const char *const *arguments, Str input, GitId *ret,
                   Error *err) {
    _buf_ Buf output = {};
    TRY(git_run_with(repository, arguments, (Subprocess){.input = input, .output = &output}, err));
    return git_id_parse(without_newline(&output), ret)
               ? 0
               : fail(err, -EPROTO, "`git %s` gave no id; upgrade git", arguments[0]);
}

int git_run_for_line(GitRepository repository, const char *const *arguments, char **ret, Error *err) {
    _buf_ Buf output = {};
    TRY(git_run(repository, arguments, &output, err));
    *ret = str_dup(without_newline(&output));
    return 0;
}

int git_list_tree(GitRepository repository, const char *tree, json_t **ret, Error *err) {
    _buf_ Buf output = {};
    if (*tree)
        TRY(git_run(repository, ARGV("ls-tree", "-r", "-z", "--full-tree", tree), &output, err));
    *ret = json_object();
    for (Str rest = buf_str(&output), entry, mode, type, id, path; str_next(&rest, '\0', &entry);)
        if (str_cut(entry, ' ', &mode, &entry) && str_cut(entry, ' ', &type, &entry) &&
            str_cut(entry, '\t', &id, &path))
            json_object_setn_new_nocheck(*ret, path.ptr, path.len,
                                         json_sprintf("%.*s %.*s", STR_ARG(mode), STR_ARG(id)));
    return 0;
}

FileVersion listed_version(const json_t *listing, const char *path) {
    char *id;
    FileVersion version = {.mode = (unsigned)strtoul(json_text(listing, path), &id, 8)};
    git_id_parse(str_trim(str_from(id)), &version.id);
    return version;
}

void git_append_quoted_line(Buf *out, const char *text) {
    buf_append(out, STR("\""));
    for (size_t length; text[length = strcspn(text, "\"\\\n")]; text += length + 1)
        buf_printf(out, "%.*s\\%03o", (int)length, text, (unsigned)text[length]);
    buf_printf(out, "%s\"\n", text);
}

void git_append_entry(Buf *entries, const FileVersion *version, const char *path) {
    buf_printf(entries, "%o %s\t%s", version->mode, version->id.hex, path);
    buf_append(entries, STR("\0"));
}

int git_write_tree(const Scratch *scratch, const char *start, Str entries, GitId *ret, Error *err) {
    /* Git would look for attributes in an index of the usual name. */
    _free_ char *index = xasprintf("%s/draft-index", scratch->path);
    GitRepository git = scratch->git;
    git.index = index;
    unlink(index);
    if (*start)
        TRY(git_run(git, ARGV("read-tree", start), NULL, err));
    TRY(git_run_with(git, ARGV("update-index", "-z", "--index-info"), (Subprocess){.input = entries}, err));
    return git_run_for_id(git, ARGV("write-tree", "--missing-ok"), STR(""), ret, err);
}
