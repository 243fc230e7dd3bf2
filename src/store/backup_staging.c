#include "store/backup_staging.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/audit_segments.h"
#include "store/collector.h"
#include "store/layout.h"
#include "store/object_files.h"
#include "store/sandboxes.h"
#include "store/state_folder.h"

#define BIT(part) (1U << (part))
#define GUEST_PARTS                                                                                \
    (BIT(PART_DISK) | BIT(PART_MEMORY) | BIT(PART_STATE) | BIT(PART_CHANGES) | BIT(PART_CAPTURE) | \
     BIT(PART_FULL_COPY))
#define CHANGING_PARTS (BIT(PART_NAMES) | BIT(PART_SPENT) | BIT(PART_COOKIES))

enum {
    MAX_OPEN_ATTEMPTS = 5
};

int staging_open(Staging *staging, Error *err) {
    STR_COPY(staging->id, str_from(random_hex(BACKUP_ID_LENGTH / 2).text));
    staging->draft = backup_staging_folder(staging->id);
    staging->warnings = json_array();
    staging->object_ids = json_object();
    staging->budgets = json_object();
    staging->hold = hold_new();
    const Folder home = folder_at(HOME_STATE), state = staged_folder(staging, &home);
    close(TRY(folder_open(&state, err)));
    return 0;
}

static int close_database_now(void *database) {
    database_close(database);
    return 0;
}

void staging_close(Staging *staging) {
    if (staging->database)
        fiber_offload(close_database_now, TAKE(staging->database));
    draft_discard(&staging->draft);
    hold_free(TAKE(staging->hold));
    free(TAKE(staging->objects.items));
    json_decref(TAKE(staging->warnings));
    json_decref(TAKE(staging->object_ids));
    json_decref(TAKE(staging->budgets));
    strv_free(&staging->log_files);
    collector_request();
}

Folder staged_folder(const Staging *staging, const Folder *folder) {
    return folder_at("%s/%s", staging->draft.path, folder->path);
}

static int report(int result, const char *path, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot back up %s/%s", home_path(), path) : 0;
}

static void warn(Staging *staging, const char *path, const char *why) {
    Error line;
    error_format(&line, "%s/%s %s", home_path(), path, why);
    json_array_append_new(staging->warnings, json_sanitized(str_from(line.message)));
}

/* A file or a folder, opened for the copy. */
typedef struct {
    Folder path;
    Part part; /* PART_COUNT if it is none */
    int file;
    struct stat status;
} Entry;

typedef ARRAY_OF(Entry) Entries;

static void entries_free(Entries *entries) {
    ARRAY_FOR_EACH(entry, entries)
        fd_close(&entry->file);
    free(entries->items);
}

/* A damaged save is copied all the same, but keeps no objects. Fails only if it has just been deleted. */
static int keep_objects(Staging *staging, int file, const char *path) {
    _save_ Save save = SAVE_CLOSED;
    int r = save_open(fcntl(file, F_DUPFD_CLOEXEC, 0), "", &save, NULL);
    if (r < 0 && r != -ENOENT)
        warn(staging, path, "cannot be read as a save, so the backup has only that file of it");
    if (r < 0)
        return r == -ENOENT ? r : 0;
    ARRAY_FOR_EACH(use, &save.objects) {
        if (id_set_has(staging->object_ids, &use->id))
            continue;
        id_set_add(staging->object_ids, &use->id);
        hold_add(staging->hold, &use->id);
        ARRAY_PUSH(&staging->objects, *use);
    }
    return 0;
}

/* The objects of earlier backups are not needed by this one. */
static bool needs_objects(const Folder *folder, const char *name) {
    return is_save_file(folder->path, name) &&
           strncmp(folder->path, STATE_BACKUPS "/", strlen(STATE_BACKUPS "/")) != 0;
}

/* A thread may be replacing a save at this very moment. */
static int open_entry(Staging *staging, const Folder *folder, int dir, const char *name, Entry *entry) {
    for (unsigned attempt = 0; attempt < MAX_OPEN_ATTEMPTS; attempt++) {
        _close_ int file = TRY(open_at(dir, name, O_RDONLY | O_NONBLOCK, 0));
        if (fstat(file, &entry->status) < 0)
            return negative_errno();
        if (!S_ISREG(entry->status.st_mode) || !needs_objects(folder, name) ||
            keep_objects(staging, file, entry->path.path) == 0)
            return fd_take(&file);
    }
    return -EAGAIN;
}

static bool is_left_to_others(const char *path) {
    static const char *const added_apart[] = {STATE_SANDBOXES, STATE_AUDIT, STATE_OBJECTS, DATABASE_PATH,
                                              DATABASE_PATH "-wal"};
    FOR_EACH(other, added_apart)
        if (streq(path, *other))
            return true;
    for (const char *const *other = store_disposable_paths; *other; other++)
        if (streq(path, *other))
            return true;
    return false;
}

static Part part_named(const char *name) {
    Part part = 0;
    while (part < PART_COUNT && !streq(name, part_names[part]))
        part++;
    return part;
}

/* This does not yield, so it sees all of one template or volume, even if that is being replaced. Subfolders
 * are left closed. */
static int open_entries(Staging *staging, const Folder *folder, unsigned skipped, Entries *entries,
                        Error *err) {
    _strv_ Strv names = {};
    _close_ int dir = open_folder(AT_FDCWD, folder->path);
    int r = dir < 0 ? dir : list_folder(dir, ".", &names);
    TRY(r == -ENOENT ? 0 : report(r, folder->path, err));
    if (objects_are_remote() && S_ISREG(part_stat(folder, PART_IMAGE_SAVE).st_mode))
        skipped |= BIT(PART_IMAGE);

    FOR_EACH_OF(name, names.items, names.count) {
        Entry entry = {folder_at("%s/%s", folder->path, *name), part_named(*name)};
        if (skipped & BIT(entry.part) || is_left_to_others(entry.path.path))
            continue;
        bool fits = strlen(staging->draft.path) + 1 + strlen(entry.path.path) < sizeof(entry.path.path) - 1;
        entry.file = fits ? open_entry(staging, folder, dir, *name, &entry) : -ENAMETOOLONG;
        if (entry.file == -EACCES || entry.file == -ENAMETOOLONG || entry.file == -ENXIO) {
            warn(staging, entry.path.path, "is left out, as the server cannot read it");
        } else if (entry.file != -ENOENT) {
            TRY(report(entry.file, entry.path.path, err));
            if (!S_ISREG(entry.status.st_mode))
                fd_close(&entry.file);
            ARRAY_PUSH(entries, entry);
        }
    }
    return r == 0;
}

typedef struct {
    const Entry *entry;
    const char *to;
} CopyJob;

static int copy_now(void *argument) {
    const CopyJob *job = argument;
    const struct stat *status = &job->entry->status;
    const Layers content = layers_of(job->entry->file);
    _close_ int out = TRY(open_at(AT_FDCWD, job->to, O_WRONLY | O_CREAT | O_EXCL, status->st_mode & 0777));
    TRY(layers_flatten(&content, out));
    return futimens(out, (struct timespec[]){status->st_atim, status->st_mtim}) < 0 ? negative_errno() : 0;
}

static int copy_entry(const Entry *entry, const char *to, Error *err) {
    return report(fiber_offload(copy_now, &(CopyJob){entry, to}), entry->path.path, err);
}

/* Forks share one budget through links to one file, and must still do so when they are restored. */
static int copy_shared_budget(Staging *staging, const Entry *entry, const char *to, Error *err) {
    const Folder inode = folder_at("%ju", (uintmax_t)entry->status.st_ino);
    if (link(json_text(staging->budgets, inode.path), to) == 0)
        return 0;
    json_object_set_new(staging->budgets, inode.path, json_string(to));
    return copy_entry(entry, to, err);
}

/* A link to a suspended state would change its ctime, which tells how long the sandbox has been idle. */
static int add_file(Staging *staging, const Entry *entry, const Folder *into, Error *err) {
    const Folder to = staged_folder(staging, &entry->path);
    if (entry->part == PART_SPENT && entry->status.st_nlink > 1)
        return copy_shared_budget(staging, entry, to.path, err);
    if (entry->part == PART_IMAGE && staging->link_image(into, entry->file, NULL) == 0)
        return 0;
    bool is_copied = CHANGING_PARTS & BIT(entry->part) ||
                     (entry->part == PART_SAVE && save_read_version(entry->file) != 1);
    if (!is_copied && linkat(AT_FDCWD, fd_path(entry->file).text, AT_FDCWD, to.path, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    return copy_entry(entry, to.path, err);
}

static int add_folder(Staging *staging, const Folder *folder, unsigned skipped, Error *err) {
    const Folder into = staged_folder(staging, folder);
    _cleanup_(entries_free) Entries entries = {};
    TRY(fiber_maybe_yield());
    if (TRY(open_entries(staging, folder, skipped, &entries, err)))
        close(TRY(folder_open(&into, err)));
    ARRAY_FOR_EACH(entry, &entries) {
        if (S_ISREG(entry->status.st_mode))
            TRY(add_file(staging, entry, &into, err));
        else if (S_ISDIR(entry->status.st_mode))
            TRY(add_folder(staging, &entry->path, 0, err));
    }
    return 0;
}

int staging_add_sandbox(Staging *staging, const Folder *sandbox, const Folder *draft, Error *err) {
    const Folder into = staged_folder(staging, sandbox);
    TRY(add_folder(staging, sandbox, GUEST_PARTS | BIT(PART_RESUMED) | (draft ? BIT(PART_SAVE) : 0), err));
    if (!draft)
        return 0;
    _close_ int save = part_open_readonly(draft, PART_SAVE);
    TRY(report(save < 0 ? save : keep_objects(staging, save, sandbox->path), sandbox->path, err));
    return part_link(&into, PART_SAVE, save, err);
}

/* Its guest may be running, so the disk is cloned first, which takes one moment of it. */
int staging_add_unknown(Staging *staging, const Folder *sandbox, Error *err) {
    const Folder into = staged_folder(staging, sandbox), work = sandbox_work_folder(sandbox);
    _close_ int disk = folder_has(sandbox, PART_SAVE) ? -1 : part_open_readonly(&work, PART_DISK);
    _draft_ Folder clone = {};
    TRY(add_folder(staging, sandbox, GUEST_PARTS, err));
    if (disk < 0)
        return 0;
    TRY(is_in_work_folder(&work) ? work_draft_new(&clone, err) : draft_new(&clone, err));
    TRY(part_copy(&clone, PART_DISK, layers_of(disk), err));
    _close_ int cloned = TRY(part_open(&clone, PART_DISK, err));
    close(TRY(folder_open(&into, err)));
    return part_share(&into, PART_DISK, cloned, err);
}

int staging_add_rest(Staging *staging, Error *err) {
    const Folder state = folder_at(HOME_STATE);
    return add_folder(staging, &state, 0, err);
}

static int list_logs_now(void *names) {
    int r = list_folder(AT_FDCWD, STATE_AUDIT, names);
    return r == -ENOENT ? 0 : r;
}

/* The logs are listed first, so that the list has none whose row comes too late for the copy. */
int staging_add_database(Staging *staging, sqlite3 *database, Error *err) {
    const Folder original = folder_at(DATABASE_PATH), copy = staged_folder(staging, &original);
    TRY(report(fiber_offload(list_logs_now, &staging->log_files), STATE_AUDIT, err));
    TRY(database_copy(database, copy.path, err));
    return database_open(copy.path, &staging->database, err);
}

typedef struct {
    const Staging *staging;
    const json_t *ended;
    usec_t retention;
    json_t *rows, *expired;
} LogsJob;

static int add_log_with_row(const LogsJob *job, const json_t *row) {
    const char *id = json_text(row, "id"), *root = job->staging->draft.path;
    usec_t removed = (usec_t)json_integer_value(json_object_get(row, "removed"));
    if (json_object_get(job->ended, id))
        return audit_segments_copy(id, root,
                                   (uint64_t)json_integer_value(json_object_get(row, "audit_length")), false);
    int r = audit_segments_copy(id, root, UINT64_MAX, removed > 0);

    /* It may have been deleted while it was being copied. */
    usec_t now = clock_wall();
    if (!removed || now - MIN(now, removed) < job->retention)
        return r;
    json_array_append_new(job->expired, json_string(id));
    FOR_EACH(suffix, audit_suffixes)
        TRY(remove_tree(AT_FDCWD, folder_at("%s/%s", root, audit_path(id, *suffix).path).path));
    return 0;
}

static int add_logs_now(void *argument) {
    const LogsJob *job = argument;
    json_auto_t *done = json_object();
    for (size_t i = 0; i < json_array_size(job->rows); i++) {
        const json_t *row = json_array_get(job->rows, i);
        TRY(offload_check());
        TRY(str_is_word(str_from(json_text(row, "id")), "") ? add_log_with_row(job, row) : 0);
        json_object_set_new(done, json_text(row, "id"), json_null());
    }

    /* These have lost their rows. */
    const Strv *names = &job->staging->log_files;
    FOR_EACH_OF(name, names->items, names->count)
        if (str_is_word(str_from(*name), "") && !json_object_get(done, *name))
            TRY(offload_check() ?: audit_segments_copy(*name, job->staging->draft.path, UINT64_MAX, false));
    return 0;
}

int staging_add_logs(Staging *staging, const json_t *ended, usec_t retention, Error *err) {
    json_auto_t *rows = NULL, *expired = json_array();
    TRY(database_query(staging->database, "SELECT id, removed, audit_length FROM sandboxes", NULL, &rows,
                       err));
    TRY(report(fiber_offload(add_logs_now, &(LogsJob){staging, ended, retention, rows, expired}), STATE_AUDIT,
               err));
    for (size_t i = 0; i < json_array_size(expired); i++)
        TRY(store_forget_sandbox(staging->database, json_string_value(json_array_get(expired, i)), err));
    return fiber_offload(close_database_now, TAKE(staging->database));
}

static int publish_one(void *objects, size_t index, PieceBuffers *unused, Error *err) {
    return object_publish(&((ObjectUses *)objects)->items[index].id, err);
}

typedef struct {
    const Staging *staging;
    ObjectUses in_store;
    size_t n_missing;
} ObjectsJob;

static int link_or_copy(const char *from, const char *to) {
    return link(from, to) == 0 ? 0 : copy_file(from, to, 0600);
}

/* The copy gets the record of which store this is, but none of the files that make a home the owner of
 * objects there. */
static int add_objects_now(void *argument) {
    ObjectsJob *job = argument;
    const Folder objects = folder_at(STATE_OBJECTS), record = folder_at(STATE_OBJECTS "/" OWNER_RECORD);
    TRY(make_folder(AT_FDCWD, staged_folder(job->staging, &objects).path, 0700));
    TRY(path_exists(record.path) ? link_or_copy(record.path, staged_folder(job->staging, &record).path) : 0);
    ARRAY_FOR_EACH(use, &job->staging->objects) {
        char name[2 * OBJECT_ID_SIZE + 1];
        hex_encode((Str){(const char *)use->id.bytes, OBJECT_ID_SIZE}, name);
        const Folder file = object_path(name, "");
        ObjectPlace place = object_place(name);
        TRY(offload_check());
        if (place == OBJECT_IN_HOME)
            TRY(link_or_copy(file.path, staged_folder(job->staging, &file).path));
        else if (place == OBJECT_IN_STORE || objects_are_remote())
            ARRAY_PUSH(&job->in_store, *use);
        job->n_missing += place == OBJECT_NOT_OWNED;
    }
    return 0;
}

int staging_add_objects(Staging *staging, usec_t expires, Error *err) {
    _save_ Save list = SAVE_CLOSED;
    ObjectsJob job = {staging};
    TRY(objects_are_remote() ? transfer_each(staging->objects.count, publish_one, &staging->objects, err)
                             : 0);
    int r = fiber_offload(add_objects_now, &job);
    list.objects = job.in_store;
    TRY(report(r, STATE_OBJECTS, err));
    if (job.n_missing > 0)
        json_array_append_new(staging->warnings,
                              json_sprintf(objects_are_remote()
                                               ? "%zu objects in the store belong to the home that this one "
                                                 "was restored from, so this backup depends on that home too"
                                               : "%zu objects are missing from the home, so some saves in "
                                                 "this backup cannot be restored",
                                           job.n_missing));

    uint64_t bytes = 0;
    ARRAY_FOR_EACH(use, &list.objects)
        bytes += use->size;
    if ((staging->needs_store = list.objects.count > 0)) {
        const Folder place = backup_folder(staging->id), into = staged_folder(staging, &place);
        list.manifest =
            json_pack("{ss, sI, sI, so*}", "kind", "backup", "created", (json_int_t)clock_wall(), "bytes",
                      (json_int_t)bytes, "expires", expires ? json_integer((json_int_t)expires) : NULL);
        close(TRY(folder_open(&into, err)));
        TRY(save_write_list(&list, &into, err));
    }
    hold_free(TAKE(staging->hold)); /* the collector finds the list, and the other objects are linked */
    return 0;
}

int staging_commit(const Staging *staging, Error *err) {
    const Folder place = backup_folder(staging->id), staged = staged_folder(staging, &place);
    _draft_ Folder draft = {};
    if (!staging->needs_store)
        return 0;
    _close_ int list = TRY(part_open(&staged, PART_SAVE, err));
    TRY(draft_new(&draft, err));
    TRY(part_link(&draft, PART_SAVE, list, err));
    return folder_commit(&draft, &place, err);
}
