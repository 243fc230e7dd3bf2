#include "workspace/tree_files.h"

#include <limits.h>
#include <unistd.h>

void tree_files_add(TreeFiles *files, const char *top, const char *path, const struct stat *status) {
    ARRAY_PUSH(files, (TreeFile){xstrdup(path), xasprintf("%s/%s", top, path), *status});
}

void tree_files_free(TreeFiles *files) {
    ARRAY_FOR_EACH(file, files) {
        free(file->path);
        free(file->source);
    }
    free(files->items);
}

/* `git hash-object` would follow a link, so it gets a file that holds the link's target. */
static int append_source(const Scratch *scratch, const TreeFile *file, size_t number, Buf *paths,
                         Error *err) {
    if (!S_ISLNK(file->status.st_mode)) {
        git_append_quoted_line(paths, file->source);
        return 0;
    }
    _free_ char *target = xcalloc(1, PATH_MAX), *name = xasprintf("link-%zu", number),
                *path = xasprintf("%s/%s", scratch->path, name);
    if (readlink(file->source, target, PATH_MAX - 1) < 0)
        return fail_errno(err, "cannot read %.200s", file->source);
    git_append_quoted_line(paths, path);
    return write_in_folder(scratch->path, name, str_from(target), err);
}

/* With a `listing`, hashes the files in it. With none, stores those that are not known. */
static bool is_chosen(const TreeFile *file, const json_t *listing) {
    return listing ? json_object_get(listing, file->path) != NULL : !file->is_known;
}

static int hash_files(const Scratch *scratch, TreeFiles *files, const json_t *listing, Error *err) {
    _buf_ Buf paths = {}, output = {};
    ARRAY_FOR_EACH(file, files)
        if (is_chosen(file, listing))
            TRY(append_source(scratch, file, (size_t)(file - files->items), &paths, err));
    if (buf_len(&paths) == 0)
        return 0;

    /* The limits are for a guest's objects. These are plain files, which git reads as a stream if large. */
    GitRepository git = scratch->git;
    git.is_unlimited = true;
    TRY(git_run_with(git, ARGV("hash-object", "--no-filters", "--stdin-paths", listing ? NULL : "-w"),
                     (Subprocess){.input = buf_str(&paths), .output = &output}, err));
    Str ids = buf_str(&output), id;
    ARRAY_FOR_EACH(file, files)
        if (is_chosen(file, listing) && (!str_next(&ids, '\n', &id) || !git_id_parse(id, &file->id)))
            return fail(err, -EPROTO, "git gave no id for %.200s; upgrade git", file->path);
    return 0;
}

int tree_files_compare(const Scratch *scratch, TreeFiles *files, const json_t *listing, Error *err) {
    TRY(hash_files(scratch, files, listing, err));
    ARRAY_FOR_EACH(file, files)
        file->is_known = *file->id.hex && streq(file->id.hex, listed_version(listing, file->path).id.hex);
    return 0;
}

int tree_files_store(const Scratch *scratch, TreeFiles *files, GitId *ret, Error *err) {
    _buf_ Buf entries = {};
    TRY(hash_files(scratch, files, NULL, err));
    ARRAY_FOR_EACH(file, files) {
        mode_t mode = file->status.st_mode;
        const FileVersion version = {S_ISLNK(mode)    ? MODE_LINK
                                     : mode & S_IXUSR ? MODE_EXECUTABLE
                                                      : MODE_FILE,
                                     file->id};
        git_append_entry(&entries, &version, file->path);
    }
    return git_write_tree(scratch, "", buf_str(&entries), ret, err);
}
