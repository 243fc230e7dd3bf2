#include "template/build/builder.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "guest_client/system.h"
#include "guest_client/volumes.h"
#include "image/ext4.h"
#include "node/admission.h"
#include "node/create.h"
#include "sandbox/cold_boot.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"
#include "store/sandboxes.h"
#include "store/space.h"
#include "store/volume_copies.h"

#define GUARD_INTERVAL (100 * MSEC)
#define GUEST_TIMEOUT (30 * MINUTE) /* for one reply, while it unpacks or flushes */

enum {
    SCRATCH_DRIVE = 0 /* a builder has no volumes */
};

int build_progress_note(const BuildProgress *progress, const char *format, ...) {
    _buf_ Buf text = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    return progress->report(progress->context,
                            json_pack("{ss, so}", "event", "note", "text", json_sanitized(buf_str(&text))));
}

/* A build can simply be run again, so it is stopped well before a full disk would pause other sandboxes. */
static void guard_disk(void *argument) {
    Sandbox *sandbox = argument;
    for (uint64_t room; store_free_space(&room) < 0 || room >= 2 * DISK_RESERVE;)
        if (fiber_sleep(GUARD_INTERVAL) < 0)
            return;
    error_format(&sandbox->reason, "the host's disk is nearly full; free some space on it, and try again");
    sandbox_request_removal(sandbox);
}

static int boot_draft(const Node *node, VmSize size, const Folder *draft, Error *err) {
    bool has_image = folder_has(draft, PART_IMAGE);
    _close_ int image =
        has_image ? part_open_readonly(draft, PART_IMAGE) : TRY(part_new(draft, PART_IMAGE, err));
    if (image < 0 || (!has_image && ftruncate(image, GUEST_NO_IMAGE) < 0))
        return fail_errno(err, "cannot write to %s", home_path());
    return cold_boot(&(ColdBoot){node->driver, size, image}, draft, err);
}

static Channel *channel_of(const Builder *builder) {
    return &builder->sandbox->machine.channel;
}

/* After an upgrade, and until `airlock setup` has run, the guest init is the old one. That would skip the
 * fields that it does not know, and so make a wrong image. But it refuses an empty list of mounts. */
static int check_guest_init(Builder *builder, Error *err) {
    _call_ Call call = {};
    int r = builder_mount(builder, &(Buf){}, &call, err) ?: builder_unmount(builder, &call, err);
    return r == -EOPNOTSUPP
               ? fail(err, ERR_NOT_SET_UP, "the guest init is too old for builds; run `sudo airlock setup`")
               : r;
}

int builder_start(Builder *builder, Node *node, SandboxSpec *spec, const Folder *draft, Error *err) {
    TRY(admission_check(node, spec, 1, err));
    TRY(boot_draft(node, spec->size, draft, err));
    TRY(node_create(node, spec, &builder->sandbox, err));
    builder->sandbox->origin = builder->sandbox->origin_snapshot = *draft;
    fiber_spawn(&builder->disk_guard, guard_disk, builder->sandbox);
    TRY(sandbox_await_start(builder->sandbox, err));
    TRY(check_guest_init(builder, err));
    return builder->progress.report(
        builder->progress.context,
        json_pack("{ss, ss}", "event", "sandbox", "sandbox", sandbox_id(builder->sandbox)));
}

void builder_stop(Builder *builder) {
    fiber_group_stop(&builder->disk_guard);
    if (builder->sandbox)
        sandbox_remove(builder->sandbox, NULL);
    sandbox_unref(TAKE(builder->sandbox));
}

typedef struct {
    int file;
    uint64_t offset;
    char *piece; /* of 1 MiB */
} FileRead;

static int read_piece(void *argument) {
    FileRead *read = argument;
    ssize_t n = pread(read->file, read->piece, MIB, (off_t)read->offset);
    return n < 0 ? negative_errno() : (int)n;
}

/* Sends the file, unless it is -1, and waits for the outcome. */
static int send_content(Call *call, int content, Error *err) {
    _free_ char *piece = xcalloc(1, MIB);
    FileRead read = {content, 0, piece};
    for (int n = content >= 0, answered = false; n > 0 && !answered; read.offset += (uint64_t)n) {
        if ((n = fiber_offload(read_piece, &read)) < 0)
            return fail_code(err, n, "cannot read the build cache in %s", home_path());
        answered = n > 0 && TRY(call_write(call, (Str){piece, (size_t)n}, after(GUEST_TIMEOUT), err));
    }
    TRY(call_end_input(call, after(GUEST_TIMEOUT), err));
    return call_wait_done(call, after(GUEST_TIMEOUT), err);
}

int builder_apply_layer(Builder *builder, int content, Error *err) {
    _call_ Call call = {};
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(guest_apply_layer(channel_of(builder), &call, err));
    return send_content(&call, content, err);
}

int builder_copy(Builder *builder, const CopyDestination *destination, int content, Error *err) {
    _call_ Call call = {};
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(guest_copy_in(channel_of(builder), destination, &call, err));
    return send_content(&call, content, err);
}

/* It goes into the drive as a volume's copy would, and is deleted with the sandbox. */
int builder_add_scratch(Builder *builder, Error *err) {
    Sandbox *sandbox = builder->sandbox;
    const Machine *machine = &sandbox->machine;
    const Folder work = sandbox_new_work_folder(&sandbox->folder);
    const GuestMount mount = {SCRATCH_DRIVE, sandbox->spec.size.disk, GUEST_BUILD_SCRATCH, "root"};
    _draft_ Folder draft = {};
    if (builder->has_scratch)
        return 0;
    TRY(work_draft_new(&draft, err));
    TRY(ext4_make_empty_image(part_path(&draft, PART_DISK).path, mount.size, err));
    TRY(volume_copy_move_to_drive(&work, &draft, mount.drive, err));
    TRY(sandbox_wake(sandbox, err));
    TRY(machine->driver->resize_volume(&machine->vm, mount.drive, mount.size, err));
    TRY(guest_mount_volume(channel_of(builder), &mount, err));
    builder->has_scratch = true;
    return 0;
}

int builder_mount(Builder *builder, const Buf *list, Call *call, Error *err) {
    TRY(sandbox_wake(builder->sandbox, err));
    return guest_mount_for_build(channel_of(builder), list, call, err);
}

int builder_unmount(Builder *builder, Call *call, Error *err) {
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(call_end_input(call, after(GUEST_TIMEOUT), err));
    return call_wait_done(call, after(GUEST_TIMEOUT), err);
}

static int check_exit(const CommandEvent *end, Error *err) {
    if (end->timed_out)
        return fail(err, -EINVAL, "it ran out of time; raise --timeout");
    if (end->out_of_memory)
        return fail(err, -EINVAL, "it ran out of memory; raise --memory");
    return end->status == 0 ? 0 : fail(err, -EINVAL, "it exited with %d", end->status);
}

static int report_output(const Builder *builder, Str data) {
    _buf_ Buf text = {};
    base64_encode(&text, data);
    return builder->progress.report(builder->progress.context,
                                    json_pack("{ss, ss}", "event", "output", "data", buf_cstr(&text)));
}

int builder_run(Builder *builder, const BuildCommand *what, Error *err) {
    _strv_ Strv argv = {};
    _command_ Command command = {};
    TRY(json_to_strv(what->argv, "argv", SIZE_MAX, &argv, err));
    const CommandSpec spec = {argv, what->env, what->user, what->cwd, what->timeout, FLAG_OWN | FLAG_FOLLOW};
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(command_start(builder->sandbox, &spec, &command, err));

    CommandEvent event;
    while (TRY(command_next(&command, &event, err))) {
        if (event.kind == COMMAND_STDOUT && what->printed)
            hasher_add(what->printed, event.data);
        else if (event.data.len > 0)
            TRY(report_output(builder, event.data));
    }
    int r = guest_signal(channel_of(builder), command.pid, SIGKILL, err);
    return check_exit(&event, err) ?: r;
}

static void selection_free(CopySelection *selection) {
    strv_free(&selection->patterns);
    strv_free(&selection->excluded);
}

int builder_export(Builder *builder, const char *root, const StepFiles *files, uint64_t limit, Upload *upload,
                   Error *err) {
    _cleanup_(selection_free)
        CopySelection selection = {root, .keeps_parents = files && files->keeps_parents};
    _call_ Call call = {};
    if (files) {
        TRY(json_to_strv(files->sources, "sources", SIZE_MAX, &selection.patterns, err));
        TRY(json_to_strv(files->excluded, "exclude", SIZE_MAX, &selection.excluded, err));
    } else {
        STRV_ADD(&selection.patterns, ".");
    }
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(guest_copy_out(channel_of(builder), &selection, &call, err));
    uint64_t size = 0;
    for (Str piece; TRY(call_read(&call, &piece, after(GUEST_TIMEOUT), err));) {
        if ((size += piece.len) > limit)
            return fail(err, -EFBIG, "it takes more than %" PRIu64 " MiB; give the build a larger --disk",
                        limit / MIB);
        TRY(upload_add(upload, piece, err));
    }
    return 0;
}

int builder_trust_gateway(Builder *builder, Error *err) {
    TRY(sandbox_wake(builder->sandbox, err));
    return install_gateway_ca(channel_of(builder), true, err);
}

int builder_flush(Builder *builder, Error *err) {
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(guest_sync(channel_of(builder), GUEST_TIMEOUT, err));
    return part_open(&builder->sandbox->folder, PART_DISK, err);
}
