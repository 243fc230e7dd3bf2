#include "cli/ssh_proxy/sftp.h"

#include "cli/ssh_proxy/connection.h"

/* After connection.h, which asks for the server's part. */
#include <libssh/sftp.h>
#include <sys/stat.h>
#include <time.h>

#include "base/alloc.h"
#include "base/log.h"
#include "protocol/file_calls.h"

static_assert(OPEN_READ == SSH_FXF_READ && OPEN_WRITE == SSH_FXF_WRITE && OPEN_APPEND == SSH_FXF_APPEND &&
                  OPEN_CREATE == SSH_FXF_CREAT && OPEN_TRUNCATE == SSH_FXF_TRUNC &&
                  OPEN_EXCLUSIVE == SSH_FXF_EXCL,
              "the same flags");
static_assert(HAS_SIZE == SSH_FILEXFER_ATTR_SIZE && HAS_OWNER == SSH_FILEXFER_ATTR_UIDGID &&
                  HAS_MODE == SSH_FILEXFER_ATTR_PERMISSIONS && HAS_TIMES == SSH_FILEXFER_ATTR_ACMODTIME,
              "the same flags");

enum {
    MAX_UNANSWERED = 256,
    MAX_READ = FILE_CALL_MAX_DATA - KIB, /* so that the reply is no longer than OpenSSH accepts */
    REPLY_OVERHEAD = 256,
    LISTING_GROWTH = 4, /* how many times longer an entry can be in SFTP, with its line for `ls -l` */
    MAX_OWNER_SHOWN = 32,
};

typedef struct {
    ProxyChannel *channel;
    sftp_session sftp;
    ApiClient client;
    sftp_client_message unanswered[MAX_UNANSWERED]; /* a ring */
    size_t n_sent, n_answered;
    FiberGroup directions;
    int result;
    Error err;
} Sftp;

static void sftp_release(Sftp *sftp) {
    fiber_group_stop(&sftp->directions);
    for (; sftp->n_answered < sftp->n_sent; sftp->n_answered++)
        sftp_client_message_free(sftp->unanswered[sftp->n_answered % MAX_UNANSWERED]);
    sftp_server_free(sftp->sftp);
    client_close(&sftp->client);
}

static FileCallKind kind_of(sftp_client_message request) {
    static const FileCallKind kinds[] = {
        [SSH_FXP_OPEN] = FILE_OPEN,
        [SSH_FXP_CLOSE] = FILE_CLOSE,
        [SSH_FXP_READ] = FILE_READ,
        [SSH_FXP_WRITE] = FILE_WRITE,
        [SSH_FXP_LSTAT] = FILE_STAT_LINK,
        [SSH_FXP_FSTAT] = FILE_STAT_OPEN,
        [SSH_FXP_SETSTAT] = FILE_CHANGE,
        [SSH_FXP_FSETSTAT] = FILE_CHANGE_OPEN,
        [SSH_FXP_OPENDIR] = FILE_OPEN_FOLDER,
        [SSH_FXP_READDIR] = FILE_READ_FOLDER,
        [SSH_FXP_REMOVE] = FILE_REMOVE,
        [SSH_FXP_MKDIR] = FILE_MAKE_FOLDER,
        [SSH_FXP_RMDIR] = FILE_REMOVE_FOLDER,
        [SSH_FXP_REALPATH] = FILE_RESOLVE,
        [SSH_FXP_STAT] = FILE_STAT,
        [SSH_FXP_RENAME] = FILE_RENAME,
        [SSH_FXP_READLINK] = FILE_READ_LINK,
        [SSH_FXP_SYMLINK] = FILE_SYMLINK, /* with its arguments in OpenSSH's order, as clients expect */
    };
    if (request->type != SSH_FXP_EXTENDED)
        return (request->type < COUNT(kinds) ? kinds[request->type] : 0) ?: FILE_UNSUPPORTED;
    return streq(request->submessage, "posix-rename@openssh.com") ? FILE_REPLACE
           : streq(request->submessage, "hardlink@openssh.com")   ? FILE_LINK
                                                                  : FILE_UNSUPPORTED;
}

static Str bytes_of(ssh_string string) {
    return string ? (Str){ssh_string_data(string), ssh_string_len(string)} : STR("");
}

static FileCall call_of(sftp_client_message request) {
    Str handle = bytes_of(request->handle);
    const struct sftp_attributes_struct *given = request->attr;
    FileCall call = {
        .kind = kind_of(request),
        .handle = handle.len == sizeof(uint32_t) ? read_u32(&(Reader){.rest = handle}) : UINT32_MAX,
        .flags = request->flags,
        .length = MIN(request->len, MAX_READ),
        .offset = request->offset,
        .path = str_from(request->filename),
        .data = bytes_of(request->data),
    };
    if (given)
        call.attributes = (FileAttributes){given->flags & HAS_ALL, given->size,  given->uid,  given->gid,
                                           given->permissions,     given->atime, given->mtime};
    return call;
}

/* libssh would spin on a packet that has not wholly arrived. Returns 1 when it can read one, or 0 at the end.
 */
static int await_packet(ProxyChannel *channel, Error *err) {
    while (channel->packets == 0 && !channel->has_eof)
        TRY(connection_wait(channel->connection));
    if (channel->packets < 0)
        return fail(err, -EMSGSIZE, "an SFTP request is longer than 256 KiB; have the client use less");
    if (channel->packets == 0 || channel->is_closed)
        return 0;
    channel->packets--;
    return 1;
}

static int send_calls(Sftp *sftp, Error *err) {
    ProxyConnection *connection = sftp->channel->connection;
    for (_buf_ Buf frame = {}; TRY(await_packet(sftp->channel, err)); buf_clear(&frame)) {
        sftp_client_message request = sftp_get_client_message(sftp->sftp);
        if (!request)
            return fail(err, -EPROTO, "cannot read an SFTP request: %s", ssh_get_error(connection->session));
        FileCall call = call_of(request);
        sftp->unanswered[sftp->n_sent++ % MAX_UNANSWERED] = request;
        file_call_put(&frame, &call);
        int r = conn_write(&sftp->client.conn, buf_str(&frame), NEVER);
        if (r < 0)
            return client_connection_lost(r, err);
        while (sftp->n_sent - sftp->n_answered == MAX_UNANSWERED)
            TRY(connection_wait(connection));
    }
    while (sftp->n_answered < sftp->n_sent && !sftp->channel->is_closed)
        TRY(connection_wait(connection));
    return 0;
}

static struct sftp_attributes_struct to_sftp(const FileAttributes *attributes) {
    return (struct sftp_attributes_struct){.flags = attributes->has,
                                           .size = attributes->size,
                                           .uid = attributes->uid,
                                           .gid = attributes->gid,
                                           .permissions = attributes->mode,
                                           .atime = attributes->accessed,
                                           .mtime = attributes->modified};
}

static void format_mode(uint32_t mode, char text[11]) {
    text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int i = 0; i < 9; i++)
        text[1 + i] = (char)(mode & (0400 >> i) ? "rwx"[i % 3] : '-');
    for (int i = 0; i < 3; i++)
        if (mode & (S_ISUID >> i))
            text[3 + 3 * i] = (text[3 + 3 * i] == 'x' ? "sst" : "SST")[i];
    text[10] = '\0';
}

/* As `ls -l` shows it. Clients print this as it is. The caller frees it. */
static char *long_name(const FolderEntry *entry) {
    char mode[11], date[32];
    struct tm local;
    time_t modified = entry->attributes.modified;
    bool is_recent = llabs((long long)(time(NULL) - modified)) < (long long)(180 * DAY / SEC);
    format_mode(entry->attributes.mode, mode);
    strftime(date, sizeof(date), is_recent ? "%b %e %H:%M" : "%b %e  %Y", localtime_r(&modified, &local));
    char *line = xasprintf(
        "%s %3u %-8.*s %-8.*s %8llu %s %.*s", mode, entry->links, (int)MIN(entry->owner.len, MAX_OWNER_SHOWN),
        entry->owner.ptr, (int)MIN(entry->group.len, MAX_OWNER_SHOWN), entry->group.ptr,
        (unsigned long long)entry->attributes.size, date, (int)entry->name.len, entry->name.ptr);
    text_sanitize(line);
    return line;
}

static int reply_with_entries(sftp_client_message request, Str entries) {
    FolderEntry entry;
    int size;
    for (Str rest = entries; (size = folder_entry_parse(rest, &entry)) != 0;
         rest = str_skip(rest, (size_t)size))
        if (size < 0)
            return sftp_reply_status(request, SSH_FX_FAILURE, "The sandbox sent a malformed listing");
    for (; (size = folder_entry_parse(entries, &entry)) > 0; entries = str_skip(entries, (size_t)size)) {
        _free_ char *name = str_dup(entry.name), *line = long_name(&entry);
        struct sftp_attributes_struct attributes = to_sftp(&entry.attributes);
        TRY(sftp_reply_names_add(request, name, line, &attributes));
    }
    return sftp_reply_names(request);
}

static int reply_with_handle(sftp_client_message request, uint32_t number) {
    _buf_ Buf bytes = {};
    buf_put_uint(&bytes, number, sizeof(number));
    ssh_string handle = ssh_string_new(buf_len(&bytes));
    int r =
        ssh_string_fill(handle, buf_str(&bytes).ptr, buf_len(&bytes)) ?: sftp_reply_handle(request, handle);
    ssh_string_free(handle);
    return r;
}

static uint32_t status_of(uint32_t error) {
    switch (error) {
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
        return SSH_FX_NO_SUCH_FILE;
    case EACCES:
    case EPERM:
        return SSH_FX_PERMISSION_DENIED;
    case EOPNOTSUPP:
        return SSH_FX_OP_UNSUPPORTED;
    default:
        return SSH_FX_FAILURE;
    }
}

/* The request decides which kind of reply it gets, so a guest cannot choose that. */
static int reply(sftp_client_message request, const FileAnswer *answer) {
    struct sftp_attributes_struct attributes = to_sftp(&answer->attributes);
    FileCallKind kind = kind_of(request);
    if (answer->error)
        return sftp_reply_status(request, status_of(answer->error), strerror((int)answer->error));
    if ((kind == FILE_READ || kind == FILE_READ_FOLDER) && answer->data.len == 0)
        return sftp_reply_status(request, SSH_FX_EOF, "End of file");

    switch (kind) {
    case FILE_OPEN:
    case FILE_OPEN_FOLDER:
        return reply_with_handle(request, answer->handle);
    case FILE_READ:
        return sftp_reply_data(request, answer->data.ptr, (int)MIN(answer->data.len, request->len));
    case FILE_READ_FOLDER:
        return reply_with_entries(request, answer->data);
    case FILE_STAT:
    case FILE_STAT_LINK:
    case FILE_STAT_OPEN:
        return sftp_reply_attr(request, &attributes);
    case FILE_RESOLVE:
    case FILE_READ_LINK: {
        _free_ char *path = str_dup(answer->data);
        return sftp_reply_name(request, path, &attributes);
    }
    default:
        return sftp_reply_status(request, SSH_FX_OK, "Success");
    }
}

/* libssh drops whatever part of a reply it cannot send at once. So this waits for room for all of it, and
 * sends it again if nothing went out, as happens while the keys are being renewed. */
static int deliver(ProxyChannel *channel, sftp_client_message request, const FileAnswer *answer) {
    size_t size = REPLY_OVERHEAD + answer->data.len * (request->type == SSH_FXP_READ ? 1 : LISTING_GROWTH);
    for (uint64_t before = channel->counter.out_bytes;;) {
        TRY(proxy_channel_await_room(channel, size));
        if (reply(request, answer) < 0)
            return -EPIPE;
        if (channel->counter.out_bytes != before)
            return 0;
        TRY(connection_wait(channel->connection));
    }
}

static int receive_answers(Sftp *sftp, Error *err) {
    Conn *conn = &sftp->client.conn;
    for (;;) {
        FileAnswer answer;
        int size = file_answer_parse(buf_str(&conn->in), &answer);
        if (size < 0 || (size > 0 && sftp->n_answered == sftp->n_sent))
            return fail(err, -EPROTO, "the sandbox broke the protocol for files");
        if (size == 0) {
            int n = conn_fill(conn, NEVER);
            if (n <= 0)
                return client_connection_lost(n, err);
            continue;
        }
        sftp_client_message request = sftp->unanswered[sftp->n_answered % MAX_UNANSWERED];
        TRY(deliver(sftp->channel, request, &answer));
        sftp_client_message_free(request);
        sftp->n_answered++;
        buf_consume(&conn->in, (size_t)size);
        cond_broadcast(&sftp->channel->connection->changed);
    }
}

/* The first direction to end decides the result. */
static void run_direction(Sftp *sftp, int (*pass)(Sftp *, Error *)) {
    Error why = {};
    int r = pass(sftp, &why);
    if (r != -ECANCELED) {
        sftp->result = r;
        sftp->err = why;
    }
    fiber_group_cancel(&sftp->directions);
}

static void run_calls(void *sftp) {
    run_direction(sftp, send_calls);
}

static void run_answers(void *sftp) {
    run_direction(sftp, receive_answers);
}

static int run_session(Sftp *sftp) {
    ProxyChannel *channel = sftp->channel;
    ssh_session session = channel->connection->session;
    _free_ char *stream = api_path("sftp?user={}", channel->connection->user);
    TRY(connection_open_stream(channel->connection, stream, &sftp->client, &sftp->err));
    if (TRY(await_packet(channel, &sftp->err)) == 0)
        return 0;
    if (!(sftp->sftp = sftp_server_new(session, channel->channel)) || sftp_server_init(sftp->sftp) < 0)
        return fail(&sftp->err, -EPROTO, "cannot start SFTP: %s", ssh_get_error(session));
    fiber_spawn(&sftp->directions, run_calls, sftp);
    fiber_spawn(&sftp->directions, run_answers, sftp);
    return fiber_group_wait_below(&sftp->directions, 1, NEVER) ?: sftp->result;
}

void sftp_serve(void *argument) {
    _proxy_channel_ ProxyChannel *channel = argument;
    _cleanup_(sftp_release) Sftp sftp = {.channel = channel, .client = API_CLIENT_CLOSED};
    int r = run_session(&sftp);
    if (channel->is_closed)
        return;
    if (r < 0)
        log_line("%s", error_message(r, &sftp.err));
    ssh_channel_request_send_exit_status(channel->channel, r < 0);
}
