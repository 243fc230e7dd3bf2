#include "copy/private_files.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/sudo.h"
#include "copy/file_name.h"
#include "copy/in_filter.h"

static bool has_part(const char *path, const char *name) {
    _free_ char *folded = file_name_fold(str_from(path));
    for (Str rest = str_from(folded), part; str_next(&rest, '/', &part);)
        if (str_equal(part, str_from(name)))
            return true;
    return false;
}

bool private_list_covers(const char *path) {
    return has_part(path, PRIVATE_LIST);
}

static struct stat status_of(const char *path) {
    struct stat status = {};
    lstat(path, &status);
    return status;
}

static void add_folders_above(json_t *set, const char *path) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        json_object_setn_new_nocheck(set, path, (size_t)(slash - path), json_true());
}

/* Lists a folder, and reads its ignore rules as a copy in would. If git fails, nothing more counts as
 * ignored. */
static void list_with_rules(CopyInFilter *rules, const PrivateFiles *files, const char *folder, Strv *names) {
    if (tar_path_is_too_deep(folder + strlen(files->top)))
        return;
    Error unused;
    copy_in_judge(rules, &(TarEntry){folder, S_IFDIR, streq(folder, files->top)}, &unused);
    list_folder(AT_FDCWD, folder, names);
}

static void note_ignored(PrivateFiles *files, CopyInFilter *rules, const char *folder) {
    _strv_ Strv names = {};
    list_with_rules(rules, files, folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf("%s/%s", folder, names.items[i]);
        if (copy_in_is_ignored(rules, path)) {
            json_object_set_new_nocheck(files->ignored, path, json_true());
            add_folders_above(files->ancestors, path);
        } else if (!streq(names.items[i], ".git") && S_ISDIR(status_of(path).st_mode)) {
            note_ignored(files, rules, path);
        }
    }
}

/* A copy into a git directory changes the rules of the folder around it. */
static void note_before_copy(PrivateFiles *files, const char *destination) {
    _cleanup_(copy_in_filter_free) CopyInFilter rules = {};
    _free_ char *top = xasprintf("%s/", destination);
    *(strstr(top, "/.git/") ?: strrchr(top, '/')) = '\0';
    *files = (PrivateFiles){TAKE(top), json_object(), json_object(), json_object()};
    if (*files->top && S_ISDIR(status_of(files->top).st_mode))
        note_ignored(files, &rules, files->top);
}

static bool was_ignored(const PrivateFiles *files, const char *path) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        if (json_object_getn(files->ignored, path, (size_t)(slash - path)))
            return true;
    return json_object_get(files->ignored, path);
}

void private_files_expect(PrivateFiles *files, const TarEntry *entry) {
    if (!files->top && (has_part(entry->path, ".git") || has_part(entry->path, ".gitignore")))
        note_before_copy(files, entry->destination);
    if (entry->type == S_IFDIR || !was_ignored(files, entry->path) ||
        json_object_get(files->written, entry->path))
        return;
    json_object_set_new_nocheck(files->written, entry->path,
                                json_integer((json_int_t)status_of(entry->path).st_ino));
    add_folders_above(files->ancestors, entry->path);
}

/* A file that was to be replaced is still the host's if the stream broke off in the middle of it. */
static bool is_from_guest(const PrivateFiles *files, const char *path) {
    const json_t *before = json_object_get(files->written, path);
    return before && json_integer_value(before) != (json_int_t)status_of(path).st_ino;
}

static int append_to_list(const char *path, Str lines) {
    const FileOwner *caller = sudo_caller();
    _close_ int fd = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0644));
    struct stat status;
    if (caller && fstat(fd, &status) == 0 && status.st_size == 0 &&
        fchown(fd, caller->uid, caller->gid) < 0 && errno != EPERM)
        return negative_errno();
    return write_all(fd, lines);
}

static void list_exposed(const PrivateFiles *files, CopyInFilter *rules, const char *folder,
                         LeftOut *exposed) {
    _strv_ Strv names = {};
    _buf_ Buf lines = {};
    list_with_rules(rules, files, folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf("%s/%s", folder, names.items[i]);
        if (copy_in_is_ignored(rules, path))
            continue;
        if (json_object_get(files->ancestors, path) && S_ISDIR(status_of(path).st_mode)) {
            list_exposed(files, rules, path, exposed);
        } else if (was_ignored(files, path) && !is_from_guest(files, path)) {
            buf_printf(&lines, "\n%s", names.items[i]); /* the user may have left the last line open */
            left_out_add(exposed, path);
        }
    }
    if (buf_len(&lines) == 0)
        return;
    buf_append(&lines, STR("\n"));
    _free_ char *list = xasprintf("%s/" PRIVATE_LIST, folder);
    int r = append_to_list(list, buf_str(&lines));
    if (r < 0)
        log_line("cannot write %s: %s; see what git ignores there before the next copy in", list,
                 error_text(r));
}

void private_files_finish(PrivateFiles *files) {
    _cleanup_(copy_in_filter_free) CopyInFilter rules = {};
    _cleanup_(left_out_free) LeftOut exposed = {};
    if (json_object_size(files->ignored) > 0)
        list_exposed(files, &rules, files->top, &exposed);
    if (exposed.count > 0)
        log_line("after this copy git no longer ignores %s; a file " PRIVATE_LIST
                 " in the same folder keeps each out of sandboxes",
                 left_out_names(&exposed));
}

void private_files_free(PrivateFiles *files) {
    free(files->top);
    json_decref(files->ignored);
    json_decref(files->written);
    json_decref(files->ancestors);
}
