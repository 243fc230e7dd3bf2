#include "store/folder.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "async/flush.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "crypto/primitives.h"
#include "store/layout.h"

const char *const part_names[] = {
    "image",   "image-save", "base-disk", "base-memory",  "disk",       "memory",  "state",
    "map",     "saved-as",   "changes",   "capture",      "whole",      "names",   "spent",
    "cookies", "save",       "resumed",   "sandbox.json", "unfinished", "content", "ahead"};

/* Returns `result`, and describes it in `err` if it is a failure. */
static int report(int result, const char *path, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot write %s/%s", home_path(), path) : result;
}

Folder folder_at(const char *format, ...) {
    Folder folder;
    va_list args;
    va_start(args, format);
    vsnprintf(folder.path, sizeof(folder.path), format, args);
    va_end(args);
    return folder;
}

Folder part_path(const Folder *folder, Part part) {
    return folder_at("%s/%s", folder->path, part_names[part]);
}

int part_open_readonly(const Folder *folder, Part part) {
    return open_at(AT_FDCWD, part_path(folder, part).path, O_RDONLY, 0);
}

struct stat part_stat(const Folder *folder, Part part) {
    struct stat status;
    return stat(part_path(folder, part).path, &status) < 0 ? (struct stat){} : status;
}

/* Returns 0 if a thread has moved the folder away meanwhile, and so may have begun to delete its files. */
static int try_open_files(const Folder *folder, Files *ret, Error *err) {
    _files_ Files files = FILES_CLOSED;
    _close_ int dir = open_at(AT_FDCWD, folder->path, O_PATH, 0);
    for (Part part = 0; part < PART_COUNT; part++) {
        files.of[part] = dir < 0 ? dir : open_at(dir, part_names[part], O_RDONLY, 0);
        if (files.of[part] < 0 && files.of[part] != -ENOENT)
            return fail_code(err, files.of[part], "cannot read %s/%s", home_path(),
                             part_path(folder, part).path);
    }
    struct stat opened, now;
    if (fstat(dir, &opened) == 0 && (stat(folder->path, &now) < 0 || now.st_ino != opened.st_ino))
        return 0;
    *ret = files;
    files = FILES_CLOSED;
    return 1;
}

int files_open(const Folder *folder, Files *ret, Error *err) {
    while (!TRY(try_open_files(folder, ret, err)))
        continue;
    return 0;
}

void files_close(Files *files) {
    FOR_EACH(file, files->of)
        fd_close(file);
}

int folder_open(const Folder *folder, Error *err) {
    return report(make_folders(folder->path, 0700) ?: open_folder(AT_FDCWD, folder->path), folder->path, err);
}

bool folder_has(const Folder *folder, Part part) {
    return path_exists(part_path(folder, part).path);
}

/* Parts are readable by all because a VMM, which has a uid of its own, must read some of them. The mode of
 * the folders above them keeps everyone else out. */
int part_open(const Folder *folder, Part part, Error *err) {
    Folder file = part_path(folder, part);
    return report(open_at(AT_FDCWD, file.path, O_RDWR | O_CREAT, 0644), file.path, err);
}

int part_new(const Folder *folder, Part part, Error *err) {
    TRY(part_remove(folder, part, err));
    return part_open(folder, part, err);
}

int part_link(const Folder *folder, Part part, int file, Error *err) {
    Folder name = part_path(folder, part);
    bool failed = linkat(AT_FDCWD, fd_path(file).text, AT_FDCWD, name.path, AT_SYMLINK_FOLLOW) < 0;
    return report(failed ? negative_errno() : 0, name.path, err);
}

typedef struct {
    Layers content;
    int out;
} CopyJob;

static int copy_now(void *argument) {
    const CopyJob *job = argument;
    return layers_flatten(&job->content, job->out);
}

int part_copy(const Folder *folder, Part part, Layers content, Error *err) {
    _close_ int out = TRY(part_new(folder, part, err));
    return report(fiber_offload(copy_now, &(CopyJob){content, out}), part_path(folder, part).path, err);
}

int part_share(const Folder *folder, Part part, int file, Error *err) {
    int r = part_link(folder, part, file, err);
    bool cannot_link = r == -EXDEV || r == -EMLINK || r == -ENOENT; /* the last if it has just been deleted */
    return cannot_link ? part_copy(folder, part, layers_of(file), err) : r;
}

static int move_now(void *argument) {
    const Folder *paths = argument;
    return rename(paths[0].path, paths[1].path) < 0 ? negative_errno() : 0;
}

int part_move(const Folder *from, const Folder *to, Part part, Error *err) {
    Folder paths[] = {part_path(from, part), part_path(to, part)};
    return report(fiber_offload(move_now, paths), paths[1].path, err);
}

int part_rename(const Folder *folder, Part from, Part to, Error *err) {
    Folder paths[] = {part_path(folder, from), part_path(folder, to)};
    return report(fiber_offload(move_now, paths), paths[1].path, err);
}

static int remove_now(void *path) {
    return remove_tree(AT_FDCWD, path);
}

static int remove_path(const char *path, Error *err) {
    int r = path_exists(path) || errno != ENOENT ? fiber_offload(remove_now, (void *)path) : 0;
    return r < 0 ? fail_code(err, r, "cannot remove %s/%s", home_path(), path) : 0;
}

int part_remove(const Folder *folder, Part part, Error *err) {
    return remove_path(part_path(folder, part).path, err);
}

int folder_remove(const Folder *folder, Error *err) {
    return remove_path(folder->path, err);
}

int part_flush(const Folder *folder, Part part, Error *err) {
    Folder file = part_path(folder, part);
    return report(flush_path(file.path), file.path, err);
}

/* Also flushes the folders above it, since they may be new too. */
static int flush_upwards(void *argument) {
    Folder folder = *(const Folder *)argument;
    for (char *path = folder.path; !streq(path, "."); path = dirname(path))
        TRY(sync_path(path));
    return 0;
}

int folder_flush(const Folder *folder, Error *err) {
    return report(fiber_offload(flush_upwards, (void *)folder), folder->path, err);
}

static int swap_now(void *argument) {
    const Folder *draft = argument, *to = draft + 1;
    unsigned flags = path_exists(to->path) ? RENAME_EXCHANGE : 0;
    return renameat2(AT_FDCWD, draft->path, AT_FDCWD, to->path, flags) < 0 ? negative_errno() : 0;
}

int folder_swap(const Folder *draft, const Folder *to, Error *err) {
    return report(fiber_offload(swap_now, (Folder[]){*draft, *to}), to->path, err);
}

static int commit_now(void *argument) {
    const Folder *draft = argument, *to = draft + 1;
    Folder copy = *to, parent = folder_at("%s", dirname(copy.path));
    for (Part part = 0; part < PART_COUNT; part++)
        TRY(folder_has(draft, part) ? sync_path(part_path(draft, part).path) : 0);
    TRY(sync_path(draft->path));
    TRY(make_folders(parent.path, 0700));
    TRY(swap_now(argument));
    return flush_upwards(&parent);
}

int folder_commit(const Folder *draft, const Folder *to, Error *err) {
    return report(fiber_offload(commit_now, (Folder[]){*draft, *to}), to->path, err);
}

bool is_in_work_folder(const Folder *path) {
    return strncmp(path->path, HOME_WORK "/", strlen(HOME_WORK "/")) == 0;
}

int folder_move_to_drafts(const Folder *folder, Folder *draft, Error *err) {
    const char *drafts = is_in_work_folder(folder) ? WORK_DRAFTS : STATE_DRAFTS;
    Folder place = folder_at("%s/%s", drafts, random_hex(8).text);
    if (make_folder(AT_FDCWD, drafts, 0700) < 0 || rename(folder->path, place.path) < 0)
        return fail_errno(err, "cannot remove %s/%s", home_path(), folder->path);
    *draft = place;
    return 0;
}

static int make_draft(const char *drafts, Folder *ret, Error *err) {
    Folder draft = folder_at("%s/%s", drafts, random_hex(8).text);
    TRY(report(make_folders(draft.path, 0700), draft.path, err));
    *ret = draft;
    return 0;
}

int draft_new(Folder *ret, Error *err) {
    return make_draft(STATE_DRAFTS, ret, err);
}

int work_draft_new(Folder *ret, Error *err) {
    return make_draft(WORK_DRAFTS, ret, err);
}

bool is_save_file(const char *folder, const char *name) {
    Str path = str_from(folder);
    return streq(name, part_names[PART_SAVE]) || streq(name, part_names[PART_RESUMED]) ||
           streq(name, part_names[PART_IMAGE_SAVE]) || streq(name, part_names[PART_AHEAD]) ||
           (str_strip_prefix(&path, STR(STATE_SANDBOXES "/")) &&
            str_strip_suffix(&path, STR("/" CHECKPOINTS_FOLDER)));
}

void drafts_remove_all(void) {
    remove_path(STATE_DRAFTS, NULL);
    remove_path(WORK_DRAFTS, NULL);
    remove_path(RELEASED_SNAPSHOTS, NULL);
}

void draft_discard(Folder *draft) {
    if (draft->path[0])
        folder_remove(draft, NULL);
    *draft = (Folder){};
}
