#include "sandbox/warm.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/crypto.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "sandbox/machine.h"
#include "sandbox/peers.h"

/* Raised whenever a driver gives its guests other devices, which old snapshots would not fit. */
#define MACHINE_REVISION "1"

#define BOOT_TIMEOUT (10 * MINUTE)

typedef struct Build {
    const VmmDriver *driver;
    const Template *template;
    VmSize size;
    int kernel, initrd;
    Message authority;
    SnapshotKey key;
    LIST_ENTRY(Build) link;
} Build;

static LIST_HEAD(, Build) under_way;
static Cond finished;

static void build_free(Build *build) {
    fd_close(&build->kernel);
    fd_close(&build->initrd);
    message_free(&build->authority);
}

static void describe_file(Buf *out, int dir, const char *path) {
    struct stat status = {};
    fstatat(dir, path, &status, AT_EMPTY_PATH);
    buf_printf(out, " %jd@%jd.%ld", (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec,
               status.st_mtim.tv_nsec);
}

/* A snapshot is good only on the kernel and the kind of processor that made it. */
static const char *describe_host(void) {
    static Sha256 digest;
    if (digest.hex[0])
        return digest.hex;

    _buf_ Buf processors = {}, host = {};
    struct utsname kernel;
    uname(&kernel);
    buf_printf(&host, "%s", kernel.release);
    read_file(AT_FDCWD, "/proc/cpuinfo", 16 * KIB, &processors);
    for (Str rest = buf_str(&processors), line; str_next(&rest, '\n', &line) && line.len > 0;)
        if (str_strip_prefix(&line, STR("model")) || str_strip_prefix(&line, STR("flags")) ||
            str_strip_prefix(&line, STR("Features")) || str_strip_prefix(&line, STR("CPU ")))
            buf_append(&host, line);
    digest = sha256(buf_str(&host));
    return digest.hex;
}

static int gather_inputs(Build *build, Error *err) {
    _free_ char *program = NULL;
    TRY(build->driver->locate(&program, err));
    build->kernel = open_at(AT_FDCWD, HOME_KERNEL, O_RDONLY, 0);
    build->initrd = open_at(AT_FDCWD, HOME_INITRD, O_RDONLY, 0);
    if (build->kernel < 0 || build->initrd < 0)
        return fail(err, -ENOPKG, "the guest kernel is not installed; run `sudo airlock setup`");
    TRY(vault_call("authority", &(Message){}, &build->authority, err));

    _buf_ Buf inputs = {};
    buf_printf(&inputs, MACHINE_REVISION " %s %s %" PRIu64 " %" PRIu64 " %" PRIu64 " %s", build->driver->name,
               describe_host(), build->size.cpus, build->size.memory, build->size.disk,
               json_text(build->authority.body, "pem"));
    describe_file(&inputs, AT_FDCWD, program);
    describe_file(&inputs, build->kernel, "");
    describe_file(&inputs, build->initrd, "");
    describe_file(&inputs, build->template->image, "");
    snprintf(build->key.text, sizeof(build->key.text), "%s-%.24s", build->template->name,
             sha256(buf_str(&inputs)).hex);
    return 0;
}

static int prepare_guest(const Build *build, Channel *channel, Error *err) {
    _buf_ Buf trust = {}, rehearsal = {};
    field_put_uint(&trust, TAG_TIME, clock_wall());
    field_put(&trust, TAG_TEXT, str_from(json_text(build->authority.body, "pem")));
    TRY(channel_ask(channel, REQ_TRUST, buf_str(&trust), NULL, err));

    /* One command, so that clones find in memory what every command needs. Its result does not matter. */
    field_put(&rehearsal, TAG_ARG, STR("sh"));
    field_put(&rehearsal, TAG_USER, str_from(json_text(build->template->settings, "user")));
    field_put_uint(&rehearsal, TAG_FLAGS, FLAG_OWN | FLAG_FOLLOW);
    _call_ Call call = {};
    MuxMessage message = {};
    TRY(call_open(channel, REQ_EXEC, buf_str(&rehearsal), &call, err));
    for (usec_t deadline = after(AGENT_TIMEOUT); message.kind != MSG_DONE && clock_now() < deadline;)
        TRY(call_receive(&call, &message, deadline, err));
    return 0;
}

static int boot_and_save(const Build *build, Machine *machine, const Snapshot *draft, Error *err) {
    const int files[VM_FILE_COUNT] = {
        [VM_IMAGE] = build->template->image, [VM_DISK] = draft->disk,     [VM_MEMORY] = draft->memory,
        [VM_STATE] = draft->state,           [VM_KERNEL] = build->kernel, [VM_INITRD] = build->initrd,
    };
    TRY(machine_launch(machine, true, files, err));
    TRY(build->driver->boot(&machine->vm, err));
    channel_start(&machine->channel, build->driver, &machine->vm);
    TRY(channel_wait_established(&machine->channel, after(BOOT_TIMEOUT), err));
    TRY(prepare_guest(build, &machine->channel, err));
    return build->driver->snapshot(&machine->vm, draft->state, err);
}

static int make_snapshot(const Build *build, Error *err) {
    _snapshot_ Snapshot draft = SNAPSHOT_CLOSED;
    TRY(snapshot_draft(&build->key, build->size.memory, build->size.disk, &draft, err));

    _cleanup_(machine_free) Machine machine;
    machine_init(&machine, NULL, build->driver, build->size);
    int r = boot_and_save(build, &machine, &draft, err);
    if (r < 0)
        r = machine_explain(&machine, r, err);
    if (r < 0)
        error_prepend(err, "cannot boot the template \"%s\"", build->template->name);
    int removed = jail_dismantle(machine.id, r < 0 ? NULL : err);
    return r < 0 ? r : removed < 0 ? removed : snapshot_commit(&build->key, &draft, err);
}

static bool is_under_way(const SnapshotKey *key) {
    const Build *build;
    LIST_FOREACH(build, &under_way, link)
        if (streq(build->key.text, key->text))
            return true;
    return false;
}

int warm_snapshot(const VmmDriver *driver, const Template *template, VmSize size, SnapshotKey *key,
                  Snapshot *ret, Error *err) {
    _cleanup_(build_free)
        Build build = {.driver = driver, .template = template, .size = size, .kernel = -1, .initrd = -1};
    TRY(gather_inputs(&build, err));
    *key = build.key;
    while (is_under_way(key))
        TRY(cond_wait(&finished, NEVER));
    if (snapshot_open(key, ret) == 0)
        return 0;

    LIST_INSERT_HEAD(&under_way, &build, link);
    int r = make_snapshot(&build, err);
    if (r < 0)
        snapshot_discard_draft(key);
    LIST_REMOVE(&build, link);
    cond_broadcast(&finished);
    TRY(r);
    r = snapshot_open(key, ret);
    return r < 0 ? fail_code(err, r, "cannot open the new snapshot") : 1;
}
