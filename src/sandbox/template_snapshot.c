#include "sandbox/template_snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "image/ext4.h"
#include "sandbox/cold_boot.h"
#include "sandbox/host_calls.h"
#include "sandbox/saves.h"
#include "vmm/platform.h"

typedef struct Build {
    SnapshotKey key;
    LIST_ENTRY(Build) link;
} Build;

static LIST_HEAD(, Build) under_way;
static Cond finished;

static void describe_file(Buf *out, int dir, const char *path) {
    struct stat status = {};
    fstatat(dir, path, &status, AT_EMPTY_PATH);
    buf_printf(out, " %jd@%jd.%ld", (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec,
               status.st_mtim.tv_nsec);
}

static SnapshotKey prefix_of(const char *tenant, const Template *template) {
    SnapshotKey prefix;
    Sha256 own = sha256_concat(str_from(tenant), str_from(template_digest(template)));
    snprintf(prefix.text, sizeof(prefix.text), "%.*s-", template->is_common ? 63 : 16,
             template->is_common ? template->label.name : own.hex);
    return prefix;
}

static int make_key(const SnapshotSpec *request, const json_t *platform, SnapshotKey *ret, Error *err) {
    const Template *template = request->template;
    _free_ char *program = NULL;
    _message_ Message authority = {};
    _buf_ Buf inputs = {};
    TRY(request->driver->locate(&program, err));
    TRY(vault_call("authority", &(Message){}, &authority, err));
    json_append(&inputs, platform);
    buf_printf(&inputs, " %" PRIu64 " %" PRIu64 " %" PRIu64 " %s", request->size.cpus, request->size.memory,
               request->size.disk, json_text(authority.body, "pem"));
    describe_file(&inputs, AT_FDCWD, program);
    describe_file(&inputs, AT_FDCWD, HOME_KERNEL);
    describe_file(&inputs, AT_FDCWD, HOME_INITRD);
    describe_file(&inputs, template->image, "");
    snprintf(ret->text, sizeof(ret->text), "%.64s%.24s", prefix_of(request->tenant, template).text,
             sha256(buf_str(&inputs)).hex);
    return 0;
}

/* Stricter than the check before a resume, where a user can still add --boot if the VMM refuses. */
bool template_keeps_memory(const Template *template, const json_t *platform, VmSize size) {
    VmSize saved = template_size(template);
    return platform_is_same(json_object_get(template->settings, "platform"), platform) &&
           saved.cpus == size.cpus && saved.memory == size.memory;
}

/* Returns 1 if the draft has its memory already. */
static int make_disk(const SnapshotSpec *request, const json_t *platform, const Folder *draft, Error *err) {
    if (request->files->of[PART_SAVE] < 0)
        return ext4_make_disk(part_path(draft, PART_DISK).path, request->size.disk, err);

    _save_ Save save = SAVE_CLOSED;
    bool keeps_memory = template_keeps_memory(request->template, platform, request->size);
    TRY(save_open(fcntl(request->files->of[PART_SAVE], F_DUPFD_CLOEXEC, 0), "its save", &save, err));
    TRY(save_unlock(&save, request->tenant, err));
    _draft_ Folder beside = {}; /* since the template's own folder may have been replaced by now */
    if (save.version == 1) {
        TRY(draft_new(&beside, err));
        TRY(part_share(&beside, PART_BASE_DISK, request->files->of[PART_BASE_DISK], err));
        TRY(part_share(&beside, PART_BASE_MEMORY, request->files->of[PART_BASE_MEMORY], err));
    }
    TRY(save_unpack(&save, &beside, NULL, !keeps_memory, draft, err));
    return keeps_memory;
}

static int build(const SnapshotSpec *request, const json_t *platform, const SnapshotKey *key, Error *err) {
    const Template *template = request->template;
    const ColdBoot boot = {request->driver, request->size, template->image, template->settings,
                           template->is_common};
    _draft_ Folder draft = {};
    TRY(work_draft_new(&draft, err));
    int r = make_disk(request, platform, &draft, err);
    if (r == 0)
        r = cold_boot(&boot, &draft, err);
    if (r < 0)
        return fail_context(err, r, "cannot boot the template \"%s\"", template->label.name);
    TRY(snapshot_mark_as_template(&draft, err));
    return snapshot_commit(key, &draft, err);
}

static bool is_under_way(const SnapshotKey *prefix) {
    const Build *other;
    LIST_FOREACH(other, &under_way, link)
        if (strncmp(other->key.text, prefix->text, strlen(prefix->text)) == 0)
            return true;
    return false;
}

int template_snapshot_get(const SnapshotSpec *request, SnapshotKey *key, Files *ret, Error *err) {
    json_auto_t *platform = NULL;
    TRY(platform_get(request->driver, &platform, err));
    TRY(make_key(request, platform, key, err));
    while (is_under_way(key))
        TRY(cond_wait(&finished, NEVER));
    int r = snapshot_open(key, ret, err);
    if (r != -ENOENT)
        return r;

    Build ours = {*key};
    LIST_INSERT_HEAD(&under_way, &ours, link);
    r = build(request, platform, key, err);
    LIST_REMOVE(&ours, link);
    cond_broadcast(&finished);
    TRY(r);
    return snapshot_open(key, ret, err) ?: 1;
}

void template_snapshots_discard(const char *tenant, const Template *template) {
    SnapshotKey prefix = prefix_of(tenant, template);
    while (is_under_way(&prefix) && cond_wait(&finished, NEVER) == 0) {
    }
    snapshots_discard(prefix.text);
}
