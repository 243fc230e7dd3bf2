#include "api/mcp/guest_file.h"

static int with_cure(int result, Error *err) {
    static const struct {
        int errno_value;
        const char *cure;
    } cures[] = {
        {ENOENT, "list_files shows what there is"},
        {EISDIR, "list_files shows what is in it"},
        {ENOTDIR, "check the path with list_files"},
        {EACCES, "use run_command, with sudo"},
    };
    FOR_EACH(entry, cures)
        if (entry->errno_value == -result)
            return fail(err, result, "%.600s; %s", err->message, entry->cure);
    return result;
}

int guest_file_open(Sandbox *sandbox, GuestMessage request, const char *path, GuestFile *ret, Error *err) {
    _buf_ Buf fields = {};
    field_put(&fields, TAG_PATH, str_from(path));
    field_put(&fields, TAG_USER, str_from(sandbox->spec.user));
    *ret = (GuestFile){.request = request, .deadline = after(GUEST_REPLY_TIMEOUT)};
    return call_open(&sandbox->machine.channel, request, buf_str(&fields), &ret->call, err);
}

int guest_file_next(GuestFile *file, Str *ret, Error *err) {
    MuxMessage message;
    TRY(with_cure(call_receive(&file->call, &message, file->deadline, err), err));
    if (message.kind == MSG_DONE)
        return 0;
    if (message.kind != (file->request == REQ_LIST ? MSG_ENTRY : MSG_DATA) || message.payload.len == 0)
        return call_protocol_error(err);
    *ret = message.payload;
    return 1;
}

void guest_file_close(GuestFile *file) {
    call_close(&file->call);
}

typedef struct {
    GuestFile *file;
    Str content;
    int result;
    Error *err;
} Upload;

static void send_content(void *argument) {
    Upload *upload = argument;
    Call *call = &upload->file->call;
    int answered = upload->content.len ? call_send(call, MSG_DATA, upload->content, upload->err) : 0;
    upload->result = answered ?: call_send(call, MSG_END, STR(""), upload->err);
}

/* call_send() would wait for ever for an agent that takes nothing. */
static int send_in_time(Upload *upload, Error *err) {
    FiberGroup sender = {};
    fiber_spawn(&sender, send_content, upload);
    int r = fiber_group_wait_below(&sender, 1, upload->file->deadline);
    fiber_group_stop(&sender);
    return r == -ETIMEDOUT ? fail(err, r, "the sandbox did not take the file in time; try again") : r ?: upload->result;
}

int guest_file_write(Sandbox *sandbox, const char *path, Str content, Error *err) {
    _guest_file_ GuestFile file = {};
    TRY(guest_file_open(sandbox, REQ_WRITE, path, &file, err));
    TRY(send_in_time(&(Upload){.file = &file, .content = content, .err = err}, err));
    return with_cure(call_finish(&file.call, NULL, file.deadline, err), err);
}
