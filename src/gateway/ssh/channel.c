/* The server hears nothing of a session channel until its command is known and allowed. Till then the guest's
 * requests for a terminal, variables and forwarding are agreed to and kept. The command is agreed to at once
 * as well, since a client shows no reason for a request that fails. A refusal then reaches it as that
 * command's error output.
 *
 * A push is authorized twice, as over HTTP: first to list the repository's refs, and then for those that it
 * changes. Nothing that the guest sends reaches the server before the second. */
#include "gateway/ssh/channel.h"

#include <libssh/server.h>

#include "gateway/approval.h"
#include "gateway/ssh/pipe.h"

/* libssh prefers callbacks to the functions that read a request, but a callback cannot wait before it
 * answers. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum {
    MAX_CHANNELS = 256, /* in the whole gateway */
    MAX_COMMAND = APPROVAL_MAX_BODY - KIB,
    REFUSED_STATUS = 1,
};

static size_t n_channels;

typedef struct SshChannel {
    SshBridge *bridge;
    SshLink *opener;
    ssh_message opening;
    SshEnd guest, server;
    SshRequests requests, settings; /* the second are those that came before the command */
    Permit permit, agent, x11;
    GitPush push;
    bool awaits_refs;
    bool awaits_eof; /* a refused push goes on sending, and reads the answer only after that */
    bool has_begun;
    uint64_t up, down;
    LIST_ENTRY(SshChannel) link;
} SshChannel;

static int request_permit(SshChannel *channel, Permit *permit, OperationKind kind, const char *text,
                          Error *err) {
    return session_request(&channel->bridge->session, permit, (Operation){kind, text}, err);
}

/* The gateway takes the server's place, as a command that prints the reason and fails. */
static void answer_with_error(SshChannel *channel, const Error *why) {
    SshEnd *server = &channel->server;
    ssh_end_close(server);
    buf_printf(&server->input[SSH_STDERR], "airlock: %s\n", why->message);
    server->has_exit_status = true;
    server->exit_status = REFUSED_STATUS;
}

static int authorize_push(SshChannel *channel) {
    SshEnd *guest = &channel->guest, *server = &channel->server;
    Error why = {};
    ssh_end_read(guest, SSH_STDOUT);
    if (!git_parse_push(buf_str(&guest->input[SSH_STDOUT]), guest->has_eof || ssh_end_is_gone(guest),
                        &channel->push))
        return 0;
    channel->awaits_refs = false;
    if (channel->push.refs.count == 0 &&
        (!channel->push.unreadable || buf_len(&guest->input[SSH_STDOUT]) == 0))
        return 0; /* it has nothing to push */

    channel->permit.push = &channel->push;
    int r = request_permit(channel, &channel->permit, OPERATION_COMMAND, channel->permit.text, &why);
    if (r == 0 || r == -ECANCELED)
        return r;
    answer_with_error(channel, &why);
    if (channel->push.wants_report && channel->push.refs.count > 0) {
        buf_clear(&server->input[SSH_STDERR]);
        git_write_refusal(&server->input[SSH_STDOUT], &channel->push, why.message);
        server->exit_status = 0;
        channel->awaits_eof = true;
    }
    return 0;
}

/* Once a command runs, only its terminal's size and signals go on to it. */
static void pass_requests(SshChannel *channel) {
    ssh_channel server =
        channel->server.is_open && !ssh_end_is_gone(&channel->server) ? channel->server.channel : NULL;
    for (ssh_message request; (request = ssh_requests_take(&channel->requests)); ssh_message_free(request)) {
        if (server && ssh_message_subtype(request) == SSH_CHANNEL_REQUEST_WINDOW_CHANGE)
            ssh_channel_change_pty_size(server, ssh_message_channel_request_pty_width(request),
                                        ssh_message_channel_request_pty_height(request));
        else if (!ssh_end_is_gone(&channel->guest))
            ssh_message_reply_default(request);
    }
    if (server && channel->guest.signal[0])
        ssh_channel_request_send_signal(server, channel->guest.signal);
    channel->guest.signal[0] = '\0';
}

static bool is_finished(const SshChannel *channel) {
    const SshEnd *guest = &channel->guest, *server = &channel->server;
    if (ssh_end_is_gone(guest) && ssh_end_is_drained(guest))
        return true;
    return (ssh_end_is_gone(server) || !server->is_open) && ssh_end_is_drained(server) &&
           (!channel->awaits_eof || guest->has_eof);
}

static int relay(SshChannel *channel) {
    SshEnd *guest = &channel->guest, *server = &channel->server;
    while (channel->bridge->result == 0) {
        TRY(channel->awaits_refs ? authorize_push(channel) : 0);
        pass_requests(channel);
        if (guest->has_stopped_reading && buf_len(&server->input[SSH_STDOUT]) > 0)
            ssh_end_close(server); /* as in `ssh host yes | head`; the command gets a SIGPIPE */
        size_t up = channel->awaits_refs ? 0 : ssh_end_pass(guest, server),
               down = ssh_end_pass(server, guest);
        channel->up += server->is_open ? up : 0;
        channel->down += down;
        if (is_finished(channel))
            return 0;
        TRY(up + down > 0 ? fiber_maybe_yield() : cond_wait(&channel->bridge->changed, NEVER));
    }
    return -ECANCELED;
}

/* Leaves the command in `out`, which stays empty for a shell. Fails if the guest gives up first. */
static int await_command(SshChannel *channel, Buf *out) {
    for (;;) {
        _cleanup_(ssh_message_freep) ssh_message request = ssh_requests_take(&channel->requests);
        if (!request) {
            TRY(ssh_end_is_gone(&channel->guest) ? -ECONNRESET : cond_wait(&channel->bridge->changed, NEVER));
            continue;
        }
        int type = ssh_message_subtype(request);
        if (type == SSH_CHANNEL_REQUEST_UNKNOWN) {
            ssh_message_reply_default(request);
            continue;
        }
        ssh_message_channel_request_reply_success(request);
        if (type == SSH_CHANNEL_REQUEST_EXEC)
            buf_append(out, str_from(ssh_message_channel_request_command(request)));
        else if (type == SSH_CHANNEL_REQUEST_SUBSYSTEM)
            buf_printf(out, SUBSYSTEM_PREFIX "%s", ssh_message_channel_request_subsystem(request));
        else if (type != SSH_CHANNEL_REQUEST_SHELL)
            ssh_requests_add(channel->bridge, &channel->settings, TAKE(request));
        if (request)
            return type;
    }
}

/* A terminal or a variable can make a command do more than its line says: start a pager, for one. So they are
 * for whoever may have a shell. A terminal would also change the bytes of a push after they had been read. */
static bool may_have_shell(const SshChannel *channel) {
    const Session *session = &channel->bridge->session;
    Verdict verdict = session_judge(session, (Operation){OPERATION_COMMAND, ""});
    return git_parse_command(str_from(channel->permit.text)).service == GIT_NONE &&
           (!*channel->permit.text || verdict.action == ACTION_ALLOW ||
            (verdict.action == ACTION_ASK && !verdict.condition));
}

/* The server may refuse any of them, and the command then runs without. */
static void pass_setting(SshChannel *channel, ssh_message request) {
    SshBridge *bridge = channel->bridge;
    ssh_channel server = channel->server.channel;
    int type = ssh_message_subtype(request);
    const char *name = type == SSH_CHANNEL_REQUEST_ENV ? ssh_message_channel_request_env_name(request) : NULL;
    if (name && (streq(name, "GIT_PROTOCOL") || may_have_shell(channel)))
        (void)SSH_AGREES(
            bridge, &bridge->server,
            ssh_channel_request_env(server, name, ssh_message_channel_request_env_value(request)));
    else if (type == SSH_CHANNEL_REQUEST_PTY && may_have_shell(channel))
        (void)SSH_AGREES(bridge, &bridge->server,
                         ssh_channel_request_pty_size(server, ssh_message_channel_request_pty_term(request),
                                                      ssh_message_channel_request_pty_width(request),
                                                      ssh_message_channel_request_pty_height(request)));
    else if (type == SSH_CHANNEL_REQUEST_X11 &&
             request_permit(channel, &channel->x11, OPERATION_FORWARD, FORWARD_X11, &(Error){}) == 0)
        (void)SSH_AGREES(bridge, &bridge->server,
                         ssh_channel_request_x11(server,
                                                 ssh_message_channel_request_x11_single_connection(request),
                                                 ssh_message_channel_request_x11_auth_protocol(request),
                                                 ssh_message_channel_request_x11_auth_cookie(request),
                                                 ssh_message_channel_request_x11_screen_number(request)));
}

static int ask_to_start(ssh_channel server, int type, const char *command) {
    return type == SSH_CHANNEL_REQUEST_SHELL ? ssh_channel_request_shell(server)
           : type == SSH_CHANNEL_REQUEST_EXEC
               ? ssh_channel_request_exec(server, command)
               : ssh_channel_request_subsystem(server, command + strlen(SUBSYSTEM_PREFIX));
}

static int start_command(SshChannel *channel, int type, Buf *command, Error *err) {
    SshBridge *bridge = channel->bridge;
    SshEnd *server = &channel->server;
    const char *text = buf_cstr(command), *host = bridge->session.flow->host.name;
    if (buf_len(command) > MAX_COMMAND)
        return fail(err, -E2BIG, "the command exceeds %d bytes; send a script on its stdin", MAX_COMMAND);
    if (type == SSH_CHANNEL_REQUEST_EXEC &&
        str_equal(str_head(buf_str(command), strlen(SUBSYSTEM_PREFIX)), STR(SUBSYSTEM_PREFIX)))
        return fail(err, -EINVAL, "a command cannot begin with \"" SUBSYSTEM_PREFIX "\"; use `ssh -s`");
    TRY(request_permit(channel, &channel->permit, OPERATION_COMMAND, text, err));
    channel->has_begun = true;

    ssh_end_attach(server, ssh_channel_new(bridge->server.session));
    if (!(server->is_open = SSH_AGREES(bridge, server->link, ssh_channel_open_session(server->channel))))
        return fail(err, -ECONNREFUSED, "%s will not open another session", host);
    ARRAY_FOR_EACH(request, &channel->settings)
        pass_setting(channel, *request);
    if (channel->guest.wants_agent &&
        request_permit(channel, &channel->agent, OPERATION_FORWARD, FORWARD_AGENT, &(Error){}) == 0)
        ssh_channel_request_auth_agent(server->channel);
    TRY(fiber_maybe_yield());
    if (!SSH_AGREES(bridge, server->link, ask_to_start(server->channel, type, text)))
        return fail(err, -ECONNREFUSED, "%s has refused to run that", host);
    channel->awaits_refs = git_parse_command(buf_str(command)).service == GIT_PUSH;
    return 0;
}

static int run_session(SshChannel *channel) {
    const SshEnd *server = &channel->server;
    _buf_ Buf command = {};
    Error why = {};
    int type = TRY(await_command(channel, &command)), r = start_command(channel, type, &command, &why);
    if (r == -ECANCELED)
        return r;
    if (r < 0)
        answer_with_error(channel, &why);
    TRY(relay(channel));

    if (server->has_exit_status && !ssh_end_is_gone(&channel->guest))
        ssh_channel_request_send_exit_status(channel->guest.channel, server->exit_status);
    else if (server->signal[0] && !ssh_end_is_gone(&channel->guest))
        ssh_channel_request_send_exit_signal(channel->guest.channel, server->signal, server->dumped_core, "",
                                             "");
    return 0;
}

/* Returns what a rule has to allow, which the caller frees. NULL if that side has no reason to open such a
 * channel. */
static char *forwarding_of(const SshChannel *channel) {
    int type = ssh_message_subtype(channel->opening);
    if (channel->opener == &channel->bridge->server)
        return type == SSH_CHANNEL_FORWARDED_TCPIP ? xstrdup(FORWARD_REMOTE)
               : type == SSH_CHANNEL_AUTH_AGENT    ? xstrdup(FORWARD_AGENT)
               : type == SSH_CHANNEL_X11           ? xstrdup(FORWARD_X11)
                                                   : NULL;
    if (type != SSH_CHANNEL_DIRECT_TCPIP)
        return NULL;
    Host host;
    const char *name = ssh_message_channel_request_open_destination(channel->opening);
    return xasprintf("%s:%d", host_parse(str_from(name), &host, NULL) == 0 ? host.name : name,
                     ssh_message_channel_request_open_destination_port(channel->opening));
}

static int ask_to_open(ssh_channel other, ssh_message opening) {
    const char *to = ssh_message_channel_request_open_destination(opening),
               *from = ssh_message_channel_request_open_originator(opening);
    int to_port = ssh_message_channel_request_open_destination_port(opening),
        from_port = ssh_message_channel_request_open_originator_port(opening);
    switch (ssh_message_subtype(opening)) {
    case SSH_CHANNEL_DIRECT_TCPIP:
        return ssh_channel_open_forward(other, to, to_port, from, from_port);
    case SSH_CHANNEL_FORWARDED_TCPIP:
        return ssh_channel_open_reverse_forward(other, to, to_port, from, from_port);
    case SSH_CHANNEL_X11:
        return ssh_channel_open_x11(other, from, from_port);
    default:
        return ssh_channel_open_auth_agent(other);
    }
}

static void accept_opening(SshChannel *channel, SshEnd *end) {
    ssh_end_attach(end, ssh_channel_new(end->link->session));
    end->is_open =
        ssh_message_channel_request_open_reply_accept_channel(channel->opening, end->channel) == SSH_OK;
}

static int run_forwarding(SshChannel *channel) {
    SshBridge *bridge = channel->bridge;
    bool is_from_guest = channel->opener == &bridge->guest;
    SshEnd *near = is_from_guest ? &channel->guest : &channel->server,
           *far = is_from_guest ? &channel->server : &channel->guest;
    _free_ char *forwarding = forwarding_of(channel);
    if (forwarding &&
        request_permit(channel, &channel->permit, OPERATION_FORWARD, forwarding, &(Error){}) == 0) {
        channel->has_begun = true;
        ssh_end_attach(far, ssh_channel_new(far->link->session));
        far->is_open = SSH_AGREES(bridge, far->link, ask_to_open(far->channel, channel->opening));
    }
    TRY(fiber_maybe_yield());
    if (!far->is_open || near->link->has_ended) {
        ssh_message_reply_default(channel->opening);
        return 0;
    }
    accept_opening(channel, near);
    return relay(channel);
}

static void record_end(const SshChannel *channel) {
    const Session *session = &channel->bridge->session;
    AuditRecord record = session_begin_record(session, &channel->permit, "response");
    if (channel->server.has_exit_status)
        audit_record_number(&record, "exit_status", (uint32_t)channel->server.exit_status);
    audit_record_number(&record, "bytes_up", channel->up);
    audit_record_number(&record, "bytes_down", channel->down);
    audit_writer_queue(&session->flow->gateway->audit, &record);
}

/* The channel keeps its place until both peers have closed theirs, as libssh stores whatever they send till
 * then. */
static void close_both(SshChannel *channel) {
    ssh_end_close(&channel->guest);
    ssh_end_close(&channel->server);
    while (!channel->bridge->guest.has_ended && !channel->bridge->server.has_ended &&
           !(channel->guest.is_closed && channel->server.is_closed) &&
           cond_wait(&channel->bridge->changed, NEVER) == 0) {
    }
}

static void run(void *argument) {
    _free_ SshChannel *channel = argument;
    int r = channel->guest.channel ? run_session(channel) : run_forwarding(channel);
    if (channel->has_begun)
        record_end(channel);
    permit_release(&channel->permit);
    permit_release(&channel->agent);
    permit_release(&channel->x11);
    if (r == -ECANCELED)
        ssh_bridge_fail(channel->bridge, r, &(Error){"the client has gone"});
    else
        close_both(channel);

    LIST_REMOVE(channel, link);
    n_channels--;
    ssh_requests_free(&channel->requests);
    ssh_requests_free(&channel->settings);
    ssh_message_free(channel->opening);
    ssh_end_free(&channel->guest);
    ssh_end_free(&channel->server);
    git_push_free(&channel->push);
    cond_broadcast(&channel->bridge->changed);
}

void ssh_channel_begin(SshBridge *bridge, SshLink *link, ssh_message request) {
    if (n_channels == MAX_CHANNELS) {
        ssh_message_reply_default(request);
        ssh_message_free(request);
        return;
    }
    SshChannel *channel = NEW(SshChannel);
    *channel = (SshChannel){bridge, link, request, {bridge, &bridge->guest}, {bridge, &bridge->server}};
    n_channels++;
    LIST_INSERT_HEAD(&bridge->channels, channel, link);
    if (link == &bridge->guest && ssh_message_subtype(request) == SSH_CHANNEL_SESSION)
        accept_opening(channel, &channel->guest);
    fiber_spawn(&bridge->channel_fibers, run, channel);
}

void ssh_channel_deliver(SshBridge *bridge, ssh_message request) {
    SshChannel *channel;
    LIST_FOREACH(channel, &bridge->channels, link) {
        if (channel->guest.channel == ssh_message_channel_request_channel(request)) {
            ssh_requests_add(bridge, &channel->requests, request);
            return;
        }
    }
    ssh_message_free(request);
}
