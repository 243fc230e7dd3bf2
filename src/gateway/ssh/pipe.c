/* libssh lets a peer send more whenever its channel is read. So once enough is waiting here, the data is left
 * with libssh, until the peer's window is used up. Then all of it is read at once. */
#include "gateway/ssh/pipe.h"

enum {
    ENOUGH_INPUT = 256 * KIB,
    ENOUGH_BACKLOG = 256 * KIB,
    MAX_UNREAD = 8 * MIB, /* several windows, and libssh does not check that a peer keeps to its window */
};

static LIST_HEAD(, SshEnd) attached;

static int on_data(ssh_session session, ssh_channel channel, void *data, uint32_t size, int is_stderr,
                   void *context) {
    SshEnd *end = context;
    int stream = is_stderr ? SSH_STDERR : SSH_STDOUT;
    bool is_dropped = end->has_eof || (is_stderr && end->link == &end->bridge->guest);
    if (size > MAX_UNREAD) {
        ssh_bridge_fail(end->bridge, -EPROTO,
                        &(Error){"one side of the connection ignores SSH's flow control"});
        is_dropped = end->has_eof = true;
    }
    end->unread[stream] = !is_dropped && buf_len(&end->input[stream]) >= ENOUGH_INPUT ? size : 0;
    if (!is_dropped && end->unread[stream] == 0)
        buf_append(&end->input[stream], (Str){data, size});
    return (int)(size - end->unread[stream]);
}

static void on_eof(ssh_session session, ssh_channel channel, void *context) {
    ((SshEnd *)context)->has_eof = true;
}

static void on_close(ssh_session session, ssh_channel channel, void *context) {
    SshEnd *end = context;
    end->has_eof = end->is_closed = true;
}

static void on_signal(ssh_session session, ssh_channel channel, const char *name, void *context) {
    STR_COPY(((SshEnd *)context)->signal, str_from(name));
}

static void on_exit_signal(ssh_session session, ssh_channel channel, const char *name, int dumped_core,
                           const char *message, const char *language, void *context) {
    on_signal(session, channel, name, context);
    ((SshEnd *)context)->dumped_core = dumped_core;
}

static void on_exit_status(ssh_session session, ssh_channel channel, int status, void *context) {
    SshEnd *end = context;
    end->has_exit_status = true;
    end->exit_status = status;
}

static void on_agent_request(ssh_session session, ssh_channel channel, void *context) {
    ((SshEnd *)context)->wants_agent = true;
}

/* libssh drops the name of a request that it does not know, so the linker sends each one through here. */
int handle_request(ssh_session session, ssh_channel channel, ssh_buffer packet, const char *name,
                   uint8_t wants_reply) __asm__("__real_ssh_message_handle_channel_request");
int notice_request(ssh_session session, ssh_channel channel, ssh_buffer packet, const char *name,
                   uint8_t wants_reply) __asm__("__wrap_ssh_message_handle_channel_request");

int notice_request(ssh_session session, ssh_channel channel, ssh_buffer packet, const char *name,
                   uint8_t wants_reply) {
    SshEnd *end;
    if (streq(name, "eow@openssh.com"))
        LIST_FOREACH(end, &attached, entry)
            end->has_stopped_reading |= end->channel == channel;
    return handle_request(session, channel, packet, name, wants_reply);
}

void ssh_end_attach(SshEnd *end, ssh_channel channel) {
    if (!channel)
        abort();
    LIST_INSERT_HEAD(&attached, end, entry);
    end->channel = channel;
    end->callbacks = (struct ssh_channel_callbacks_struct){
        .size = sizeof(end->callbacks),
        .userdata = end,
        .channel_data_function = on_data,
        .channel_eof_function = on_eof,
        .channel_close_function = on_close,
        .channel_signal_function = on_signal,
        .channel_exit_signal_function = on_exit_signal,
        .channel_exit_status_function = on_exit_status,
        .channel_auth_agent_req_function = on_agent_request,
    };
    ssh_set_channel_callbacks(channel, &end->callbacks);
}

void ssh_end_read(SshEnd *end, int stream) {
    size_t size = end->unread[stream];
    if (size == 0)
        return;
    _buf_ Buf piece = {};
    end->unread[stream] = 0;
    if (ssh_channel_read_nonblocking(end->channel, buf_reserve(&piece, size), (uint32_t)size,
                                     stream == SSH_STDERR) != (int)size) {
        ssh_bridge_fail(end->bridge, -EPIPE,
                        &(Error){"one side disconnected while its data was still on the way"});
        return;
    }
    buf_commit(&piece, size);
    buf_move(&end->input[stream], &piece);
    cond_broadcast(&end->bridge->changed);
}

bool ssh_link_is_overfull(const SshLink *link) {
    const SshEnd *end;
    LIST_FOREACH(end, &attached, entry)
        if (end->link == link && MAX(end->unread[SSH_STDOUT], end->unread[SSH_STDERR]) > MAX_UNREAD / 2)
            return true;
    return false;
}

bool ssh_end_is_gone(const SshEnd *end) {
    return end->is_closed || end->link->has_ended;
}

bool ssh_end_is_drained(const SshEnd *end) {
    for (int stream = 0; stream < SSH_STREAMS; stream++)
        if (buf_len(&end->input[stream]) > 0 || end->unread[stream] > 0)
            return false;
    return true;
}

/* Returns how many of the bytes are done with. During a new key exchange, libssh takes none. */
static size_t write_some(SshEnd *to, int stream, Str bytes) {
    if (!to->is_open || ssh_end_is_gone(to))
        return bytes.len;
    uint32_t size = (uint32_t)MIN(MIN(bytes.len, ENOUGH_BACKLOG), ssh_channel_window_size(to->channel));
    if (size == 0 || ssh_link_backlog(to->link) >= ENOUGH_BACKLOG)
        return 0;
    int count =
        (stream == SSH_STDERR ? ssh_channel_write_stderr : ssh_channel_write)(to->channel, bytes.ptr, size);
    if (count < 0)
        ssh_bridge_fail(to->bridge, -EPIPE, &(Error){"data could not be sent on an SSH channel"});
    return (size_t)MAX(count, 0);
}

size_t ssh_end_pass(SshEnd *from, SshEnd *to) {
    size_t total = 0;
    for (int stream = 0; stream < SSH_STREAMS; stream++) {
        Buf *input = &from->input[stream];
        if (buf_len(input) == 0)
            ssh_end_read(from, stream);
        size_t count = buf_len(input) > 0 ? write_some(to, stream, buf_str(input)) : 0;
        buf_consume(input, count);
        total += count;
    }
    if (from->has_eof && ssh_end_is_drained(from) && from->bridge->result == 0 && to->is_open &&
        !to->has_sent_eof && !ssh_end_is_gone(to)) {
        to->has_sent_eof = true;
        ssh_channel_send_eof(to->channel);
    }
    return total;
}

void ssh_end_close(SshEnd *end) {
    if (end->is_open && !end->link->has_ended)
        ssh_channel_close(end->channel);
    end->has_sent_close |= end->is_open;
    end->is_closed |= !end->has_sent_close; /* it never was open */
    end->is_open = false;
    end->has_eof = true;
    for (int stream = 0; stream < SSH_STREAMS; stream++) {
        buf_free(&end->input[stream]);
        end->unread[stream] = 0;
    }
    cond_broadcast(&end->bridge->changed);
}

void ssh_end_free(SshEnd *end) {
    if (end->channel) {
        LIST_REMOVE(end, entry);
        ssh_remove_channel_callbacks(end->channel, &end->callbacks);
    }
    if (end->channel && end->is_closed && !end->is_open)
        ssh_channel_free(end->channel);
    for (int stream = 0; stream < SSH_STREAMS; stream++)
        buf_free(&end->input[stream]);
}
