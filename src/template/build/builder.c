#include "template/build/builder.h"

#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "node/admission.h"
#include "sandbox/cold_boot.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"

#define GUARD_INTERVAL (100 * MSEC)
#define SILENCE (30 * MINUTE) /* of an agent that is unpacking or flushing */

/* Unlike a sandbox's, a build's work can be given up, so it stops short of the others' reserve. */
static void guard_disk(void *argument) {
    Sandbox *sandbox = argument;
    for (uint64_t room; free_space(HOME_STATE, &room) < 0 || room >= 2 * DISK_RESERVE;)
        if (fiber_sleep(GUARD_INTERVAL) < 0)
            return;
    error_format(&sandbox->reason, "the host's disk is nearly full; free some space on it, and try again");
    sandbox_request_removal(sandbox);
}

static int boot_draft(const Node *node, VmSize size, const Folder *draft, Error *err) {
    _close_ int image = TRY(part_new(draft, PART_IMAGE, err));
    if (ftruncate(image, GUEST_NO_IMAGE) < 0)
        return fail_errno(err, "cannot write to %s", home_path());
    return cold_boot(&(ColdBoot){node->driver, size, image}, draft, err);
}

int builder_start(Builder *builder, Node *node, SandboxSpec *spec, const Folder *draft, Error *err) {
    TRY(admission_check(node, spec, 1, err));
    TRY(boot_draft(node, spec->size, draft, err));
    TRY(node_create(node, spec, &builder->sandbox, err));
    builder->sandbox->origin = *draft;
    fiber_spawn(&builder->guard, guard_disk, builder->sandbox);
    TRY(sandbox_await_start(builder->sandbox, err));
    return builder->progress.tell(
        builder->progress.context,
        json_pack("{ss, ss}", "event", "sandbox", "sandbox", sandbox_id(builder->sandbox)));
}

void builder_stop(Builder *builder) {
    fiber_group_stop(&builder->guard);
    if (builder->sandbox)
        sandbox_remove(builder->sandbox, NULL);
    sandbox_unref(TAKE(builder->sandbox));
}

static int open_call(Builder *builder, GuestMessage request, Buf *fields, Call *call, Error *err) {
    field_put(fields, TAG_USER, STR("root"));
    TRY(sandbox_wake(builder->sandbox, err));
    return call_open(&builder->sandbox->machine.channel, request, buf_str(fields), call, err);
}

typedef struct {
    int file;
    uint64_t offset;
    char *piece;
} Reading;

static int read_now(void *argument) {
    Reading *reading = argument;
    ssize_t n = pread(reading->file, reading->piece, MIB, (off_t)reading->offset);
    return n < 0 ? negative_errno() : (int)n;
}

static int feed(Builder *builder, GuestMessage request, Buf *fields, int content, Error *err) {
    _call_ Call call = {};
    _free_ char *piece = xcalloc(1, MIB);
    Reading reading = {content, 0, piece};
    TRY(open_call(builder, request, fields, &call, err));
    for (int n = content >= 0, answered = false; n > 0 && !answered; reading.offset += (uint64_t)n) {
        if ((n = fiber_offload(read_now, &reading)) < 0)
            return fail_code(err, n, "cannot read %s/" HOME_BUILD_CACHE, home_path());
        answered = n > 0 && TRY(call_send(&call, MSG_DATA, (Str){piece, (size_t)n}, err));
    }
    TRY(call_send(&call, MSG_END, STR(""), err));
    return call_finish(&call, NULL, after(SILENCE), err);
}

int builder_apply_layer(Builder *builder, int content, Error *err) {
    _buf_ Buf fields = {};
    return feed(builder, REQ_BUILD_LAYER, &fields, content, err);
}

int builder_copy(Builder *builder, const Step *step, int content, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_PATH, str_from(step->to));
    field_put(&fields, TAG_NAME, str_from(step->owner));
    if (step->within)
        field_put(&fields, TAG_TARGET, str_from(step->within));
    if (step->mode >= 0)
        field_put_uint(&fields, TAG_MODE, (uint64_t)step->mode);
    return feed(builder, REQ_BUILD_COPY, &fields, content, err);
}

static int judge_exit(const CommandEvent *end, Error *err) {
    if (end->timed_out)
        return fail(err, -EINVAL, "it ran out of time; raise --timeout");
    if (end->out_of_memory)
        return fail(err, -EINVAL, "it ran out of memory; raise --memory");
    return end->status == 0 ? 0 : fail(err, -EINVAL, "it exited with %d", end->status);
}

int builder_run(Builder *builder, const Step *step, usec_t timeout, Error *err) {
    _strv_ Strv argv = {};
    _command_ Command command = {};
    TRY(json_to_strv(json_object_get(step->json, "argv"), "argv", SIZE_MAX, &argv, err));
    const CommandSpec spec = {argv,
                              json_object_get(step->json, "env"),
                              json_string_value(json_object_get(step->json, "user")),
                              json_text(step->json, "cwd"),
                              timeout,
                              FLAG_OWN | FLAG_FOLLOW};
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(command_start(builder->sandbox, &spec, &command, err));

    CommandEvent event;
    while (TRY(command_next(&command, &event, err))) {
        _buf_ Buf text = {};
        base64_encode(&text, event.data);
        if (event.data.len > 0)
            TRY(builder->progress.tell(builder->progress.context,
                                       json_pack("{ss, ss}", "event", "output", "data", buf_cstr(&text))));
    }
    TRY(judge_exit(&event, err));
    return command_signal(builder->sandbox, command.pid, SIGKILL, err);
}

int builder_gather(Builder *builder, const json_t *sources, Upload *upload, Error *err) {
    _buf_ Buf fields = {};
    _call_ Call call = {};
    for (size_t i = 0; i < json_array_size(sources); i++)
        field_put(&fields, TAG_ARG, str_from(json_string_value(json_array_get(sources, i))));
    TRY(open_call(builder, REQ_BUILD_EXPORT, &fields, &call, err));
    for (;;) {
        MuxMessage message;
        TRY(call_receive(&call, &message, after(SILENCE), err));
        if (message.kind == MSG_DONE)
            return 0;
        if (message.kind != MSG_DATA || message.payload.len == 0 ||
            upload->size > 2 * builder->sandbox->spec.size.disk)
            return call_protocol_error(err);
        TRY(upload_add(upload, message.payload, err));
    }
}

int builder_settle(Builder *builder, Error *err) {
    _buf_ Buf fields = {};
    _call_ Call call = {};
    TRY(sandbox_wake(builder->sandbox, err));
    TRY(install_gateway_ca(&builder->sandbox->machine.channel, FLAG_RECURSIVE, err));
    TRY(open_call(builder, REQ_SYNC, &fields, &call, err));
    TRY(call_finish(&call, NULL, after(SILENCE), err));
    return part_open(&builder->sandbox->folder, PART_DISK, err);
}
