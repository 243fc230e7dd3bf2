#include "store/remote_objects.h"

#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "crypto/primitives.h"
#include "protocol/uplink.h"
#include "store/layout.h"
#include "store/mover_calls.h"

#define LABEL_TEXT "An Airlock home knows its store by this file.\n"
#define LABEL_CHECK_INTERVAL (1 * MINUTE)
#define UPKEEP_DELAY (5 * SEC)
#define UPKEEP_INTERVAL (1 * MINUTE)
#define LANDING_TIME (1 * MINUTE) /* for a put that has been given up */

enum {
    MAX_PAGES = 100000,
    CHECK_SIZE = 4 * KIB,
};

/* One operation at a time changes an object. */
typedef struct Busy {
    const char *name;
    LIST_ENTRY(Busy) link;
} Busy;

static struct {
    const StoreConfig *store;
    OwnerRecord record;
    usec_t label_check_time;
    Lock labelling;
    Lock claiming; /* on a node, held while the control servers are told what it needs */
    LIST_HEAD(, Busy) busy;
    Cond busy_ended;
    FiberGroup background;
    bool needs_upkeep, is_moving;
    Cond upkeep_needed;
} remote;

static bool is_busy(const char *name) {
    const Busy *busy;
    LIST_FOREACH(busy, &remote.busy, link)
        if (streq(busy->name, name))
            return true;
    return false;
}

static int busy_begin(Busy *busy, const char *name) {
    while (is_busy(name))
        TRY(cond_wait(&remote.busy_ended, NEVER));
    busy->name = name;
    LIST_INSERT_HEAD(&remote.busy, busy, link);
    return 0;
}

static void busy_end(Busy *busy) {
    if (busy->name)
        LIST_REMOVE(busy, link);
    cond_broadcast(&remote.busy_ended);
}
#define _busy_ _cleanup_(busy_end)

static int in_home(int (*work)(void *), const void *argument, Error *err) {
    int r = fiber_offload(work, (void *)argument);
    return r < 0 ? fail_code(err, r, "cannot use %s/" STATE_OBJECTS, home_path()) : r;
}

static int list_files(void *files) {
    return object_files_list(files);
}

static int write_record(void *record) {
    return owner_record_write(record);
}

static int adopt_label(const char *label, Error *err) {
    OwnerRecord record = remote.record;
    STR_COPY(record.store, str_from(remote.store->location));
    STR_COPY(record.label, str_from(label));
    TRY(in_home(write_record, &record, err));
    remote.record = record;
    return 0;
}

/* `result` is what came of reading the label. */
static int refuse_wrong_store(int result, Error *err) {
    if (result != -ENODATA)
        return fail_context(err, result, "this home's saves were put in %s", remote.record.store);
    return fail(
        err, ERR_UNAVAILABLE,
        "the store %s does not hold this home's saves, which were put in %s; correct `store` and `s3` in "
        "config.yaml, or copy all of the old store to it",
        remote.store->location, remote.record.store);
}

/* Only a store that is new to this home has its folders made. In a known one, their absence means that its
 * disk is not mounted. */
static int put_label(int result, bool is_new_store, Error *err) {
    _object_files_ ObjectFiles files = {};
    TRY(in_home(list_files, &files, err));
    if (*remote.record.label && files.in_store.count > 0)
        return refuse_wrong_store(result, err);
    char label[sizeof(remote.record.label)];
    snprintf(label, sizeof(label), "home-%.32s", random_hex(16).text);
    TRY(mover_put(remote.store, label, STR(LABEL_TEXT), is_new_store, err));
    return adopt_label(label, err);
}

static int check_label(Error *err) {
    if (remote.store->is_fleets || clock_now() < remote.label_check_time)
        return 0;
    const OwnerRecord seen = remote.record;
    bool is_new_store = !streq(seen.store, remote.store->location);
    int r = *seen.label ? mover_find(remote.store, seen.label, err) : -ENODATA;
    TRY(r == -ENODATA || (r == ERR_UNAVAILABLE && is_new_store) ? 0 : r);
    if (r < 0 || is_new_store) {
        TRY(lock_acquire(&remote.labelling, NEVER));
        _locked_ Lock *held = &remote.labelling;
        if (streq(seen.label, remote.record.label))
            TRY(r < 0 ? put_label(r, is_new_store, err) : adopt_label(seen.label, err));
    }
    remote.label_check_time = after(LABEL_CHECK_INTERVAL);
    return 0;
}

static void ask_for_upkeep(void) {
    remote.needs_upkeep = true;
    cond_broadcast(&remote.upkeep_needed);
}

static int mark_pending(void *name) {
    return object_file_touch(name, OBJECT_PENDING) ?: sync_path(STATE_OBJECTS);
}

static int move_file(const char *name, const char *from, const char *to) {
    return rename(object_path(name, from).path, object_path(name, to).path) < 0 ? negative_errno() : 0;
}

/* This also replaces an object that was in the home. */
static int mark_stored(void *name) {
    return move_file(name, OBJECT_PENDING, "") ?: sync_path(STATE_OBJECTS);
}

static int upload(const char *name, int file, bool is_in_home, Error *err) {
    TRY(check_label(err));
    TRY(in_home(mark_pending, name, err));
    int r = mover_put_file(remote.store, name, file, err);
    if (r >= 0)
        r = in_home(mark_stored, name, err);
    if (r < 0) {
        /* Only the flush may have failed. */
        if (!is_in_home)
            move_file(name, "", OBJECT_PENDING);
        fiber_offload(mark_pending, (void *)name);
        ask_for_upkeep();
    }
    return r;
}

int remote_put(const char *name, int file, Error *err) {
    _busy_ Busy busy = {};
    TRY(busy_begin(&busy, name));
    if (object_place(name) != OBJECT_NOT_OWNED)
        return fail(err, -EEXIST, "the object %s exists already", name);
    return upload(name, file, false, err);
}

int remote_publish(const char *name, Error *err) {
    _busy_ Busy busy = {};
    TRY(busy_begin(&busy, name));
    if (object_place(name) != OBJECT_IN_HOME || object_is_shared(name))
        return 0;
    Folder path = object_path(name, "");
    _close_ int file = open_at(AT_FDCWD, path.path, O_RDONLY, 0);
    return file < 0 ? fail_code(err, file, "cannot read %s/%s", home_path(), path.path)
                    : upload(name, file, true, err);
}

int remote_fetch(const char *name, uint64_t offset, size_t length, Error *err) {
    int r = mover_fetch(remote.store, name, offset, length, err);
    if (r != -ENODATA) {
        bool has_moved = *remote.record.store && !streq(remote.record.store, remote.store->location);
        return r == ERR_UNAVAILABLE && has_moved ? refuse_wrong_store(r, err) : r;
    }
    remote.label_check_time = 0;
    TRY(check_label(err));
    return fail(err, ERR_DAMAGED, "the object %s is missing from the store %s, or is cut off", name,
                remote.store->location);
}

/* A node only gives up its claim. The control servers delete an object once nothing needs it. */
static int delete_from_store(const char *name, Error *err) {
    if (!remote.store->is_fleets)
        return check_label(err) ?: mover_remove(remote.store, name, err);
    TRY(lock_acquire(&remote.claiming, NEVER));
    _locked_ Lock *held = &remote.claiming;
    if (object_place(name) == OBJECT_IN_STORE) /* it has been claimed again meanwhile */
        return 0;
    return uplink_ask("server.release_objects",
                      json_pack("{s[s], sI}", "objects", name, "at", (json_int_t)clock_wall()), NULL, err);
}

static int unmark_pending(void *name) {
    return object_file_remove(name, OBJECT_PENDING);
}

/* Returns 1 if the object has to be deleted from the store too. */
static int give_up(void *name) {
    if (object_place(name) != OBJECT_IN_STORE)
        return object_forget(name);
    return move_file(name, "", OBJECT_PENDING) ?: sync_path(STATE_OBJECTS) ?: 1;
}

int remote_remove(const char *name, Error *err) {
    _busy_ Busy busy = {};
    TRY(busy_begin(&busy, name));
    if (TRY(in_home(give_up, name, err)) == 0)
        return 0;
    int r = delete_from_store(name, err) ?: in_home(unmark_pending, name, err);
    if (r < 0)
        ask_for_upkeep();
    return r;
}

/* A put that was given up a moment ago can still land after the deletion, so it is deleted again later. */
static int clean_up(const char *name, Error *err) {
    _busy_ Busy busy = {};
    struct stat status;
    if (is_busy(name) || stat(object_path(name, OBJECT_PENDING).path, &status) < 0)
        return 0;
    TRY(busy_begin(&busy, name));
    if (object_place(name) == OBJECT_IN_HOME)
        return 0; /* it is about to be put again */
    if (object_place(name) == OBJECT_NOT_OWNED)
        TRY(delete_from_store(name, err));
    bool is_recent = clock_wall() - (usec_t)status.st_mtime * SEC < LANDING_TIME;
    remote.needs_upkeep |= is_recent;
    return is_recent ? 0 : in_home(unmark_pending, name, err);
}

static int do_upkeep(Error *err) {
    _object_files_ ObjectFiles files = {};
    TRY(check_label(err));
    TRY(in_home(list_files, &files, err));
    remote.is_moving = files.in_home.count > 0;
    FOR_EACH_OF(name, files.pending.items, files.pending.count)
        TRY(clean_up(*name, err));
    FOR_EACH_OF(name, files.in_home.items, files.in_home.count)
        TRY(remote_publish(*name, err));
    if (files.in_home.count > files.shared.count)
        log_line("moved %zu objects from the home to the store", files.in_home.count - files.shared.count);
    return 0;
}

static int await_upkeep(void) {
    if (remote.needs_upkeep)
        return fiber_sleep(UPKEEP_INTERVAL);
    return cond_wait(&remote.upkeep_needed, NEVER) ?: fiber_sleep(UPKEEP_DELAY);
}

static void keep_up(void *unused) {
    Error last = {};
    do {
        Error err = {};
        remote.needs_upkeep = false;
        int r = do_upkeep(&err);
        remote.is_moving = false;
        remote.needs_upkeep |= r < 0;
        if (r < 0 && r != -ECANCELED && !streq(err.message, last.message))
            log_line("%s", error_message(r, &err));
        last = r < 0 ? err : (Error){};
    } while (await_upkeep() == 0);
}

void remote_open(const StoreConfig *store, const OwnerRecord *record) {
    remote.store = store;
    remote.record = *record;
    remote.label_check_time = 0;
    fiber_spawn(&remote.background, keep_up, NULL);
}

void remote_close(void) {
    fiber_group_stop(&remote.background);
}

bool remote_is_moving(void) {
    return remote.is_moving;
}

/* An object with a pending file is this home's already, and is being written or deleted. */
static int mark_each(void *argument) {
    const Strv *names = argument;
    FOR_EACH_OF(name, names->items, names->count)
        if (is_object_name(str_from(*name)) && !path_exists(object_path(*name, OBJECT_PENDING).path))
            TRY(object_file_touch(*name, ""));
    return sync_path(STATE_OBJECTS);
}

static int mark_claimed(void *argument) {
    const Strv *names = argument;
    FOR_EACH_OF(name, names->items, names->count)
        TRY(object_file_touch(*name, ""));
    return sync_path(STATE_OBJECTS);
}

int remote_claim(const Strv *names, Error *err) {
    TRY(lock_acquire(&remote.claiming, NEVER));
    _locked_ Lock *held = &remote.claiming;
    TRY(uplink_ask("server.claim_objects",
                   json_pack("{so, sI}", "objects", json_from_strv(names), "at", (json_int_t)clock_wall()),
                   NULL, err));
    return in_home(mark_claimed, names, err);
}

int remote_take_over(Error *err) {
    _buf_ Buf page = {};
    TRY(check_label(err));
    for (unsigned i = 0; i < MAX_PAGES; i++) {
        _strv_ Strv names = {};
        TRY(mover_list(remote.store, &page, &names, err));
        TRY(in_home(mark_each, &names, err));
        if (buf_len(&page) == 0)
            return 0;
    }
    return fail(err, ERR_LIMIT_REACHED,
                "the store %s lists more than %d pages of objects; check the endpoint",
                remote.store->location, MAX_PAGES);
}

/* The object is only ever pending, so it is cleaned up after any failure, and the collector never sees it. */
static int try_object(const char *name, Error *err) {
    char written[CHECK_SIZE], fetched[CHECK_SIZE / 2];
    const char *location = remote.store->location;
    random_fill(written, sizeof(written));
    TRY(mover_put(remote.store, name, (Str){written, sizeof(written)}, false, err));
    _close_ int file = TRY(remote_fetch(name, 1, sizeof(fetched), err));
    if (read_all_at(file, fetched, sizeof(fetched), 0) < 0 ||
        memcmp(written + 1, fetched, sizeof(fetched)) != 0)
        return fail(err, ERR_DAMAGED, "the store %s returns other bytes than it was given; check it",
                    location);
    TRY(mover_remove(remote.store, name, err));

    /* Without leave to list, S3 calls a missing object forbidden, which could not be told from an outage. */
    int r = mover_find(remote.store, name, err);
    if (r == 0)
        return fail(err, ERR_UNAVAILABLE, "the store %s still has an object that it deleted; check it",
                    location);
    return r == -ENODATA ? in_home(unmark_pending, name, err) : r;
}

int remote_check(Error *err) {
    _busy_ Busy busy = {};
    RandomHex name = random_hex(16);
    if (remote.store->is_fleets)
        return mover_put(remote.store, name.text, STR("check"), false, err) ?: mover_find(remote.store, name.text, err) ?: delete_from_store(name.text, err);
    remote.label_check_time = 0;
    TRY(check_label(err));
    TRY(busy_begin(&busy, name.text));
    TRY(in_home(mark_pending, name.text, err));
    int r = try_object(name.text, err);
    if (r < 0)
        ask_for_upkeep();
    return r;
}
