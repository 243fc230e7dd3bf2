#include "cli/ssh_proxy/shell.h"

#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/common/args.h"
#include "cli/common/session.h"
#include "cli/ssh_proxy/connection.h"
#include "template/dockerfile/parse.h"

#define HANGUP_GRACE (3 * SEC)

enum {
    STATUS_SSH_FAILED = 255
};

typedef struct {
    ProxyChannel *channel;
    Session session;
    FiberGroup runner;
    int status;
    Error err;
} Shell;

/* For an image with no shell. Quotes are understood. What else a shell would interpret is refused, because
 * passing it on as arguments would do something other than what was meant. */
static int split_command(Str command, Strv *argv, Error *err) {
    _strv_ Strv words = {};
    json_auto_t *no_variables = json_object();
    char quote = 0;
    for (size_t i = 0; i < command.len; i++) {
        char c = command.ptr[i];
        if (c == '\\' && quote != '\'')
            i++;
        else if (c == quote || (!quote && (c == '\'' || c == '"')))
            quote = (char)(quote ? 0 : c);
        else if (quote != '\'' && strchr(quote ? "$`" : "$`|&;<>()*?\n", c))
            return fail(err, -EINVAL,
                        "the sandbox has no shell to interpret that command; give a program "
                        "and its arguments");
    }
    words_split(command, '\\', &words);
    FOR_EACH_OF(word, words.items, words.count) {
        _buf_ Buf plain = {};
        TRY(word_expand(str_from(*word), '\\', no_variables, &plain, err));
        strv_add(argv, buf_str(&plain));
    }
    return 0;
}

static int describe_command(const ProxyChannel *channel, json_t **ret, Error *err) {
    const ProxyConnection *connection = channel->connection;
    _strv_ Strv words = {};
    json_t *argv;
    if (*connection->shell)
        STRV_ADD(&words, connection->shell, channel->command ? "-c" : "-l", channel->command);
    else if (channel->command)
        TRY(split_command(str_from(channel->command), &words, err));
    else
        return fail(err, -ENOENT, "the sandbox has no shell; name a program to run");
    TRY(text_list(&words, "the command", &argv, err));

    /* Programs tell by this that their user is elsewhere. */
    json_object_set_new(channel->env, "SSH_CONNECTION", json_string("127.0.0.1 0 127.0.0.1 22"));
    *ret = json_pack("{so, ss, sO, sb, sO*}", "argv", argv, "user", connection->user, "env", channel->env,
                     "stdin", true, "terminal", channel->terminal);
    return 0;
}

static int read_input(void *channel, Buf *out) {
    int n = proxy_channel_read(channel, out);
    return n == -EPIPE ? 0 : n;
}

static int write_output(void *channel, int fd, Str bytes) {
    int r = proxy_channel_write(channel, fd == STDERR_FILENO, bytes);
    return r == -EPIPE ? 0 : r; /* the command is being hung up on */
}

static int execute(Shell *shell, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_t *request;
    TRY(client_connect_existing(&client, err));
    TRY(describe_command(shell->channel, &request, err));
    return session_exec(&shell->session, &client, request, err);
}

static void run_command(void *argument) {
    Shell *shell = argument;
    shell->status = execute(shell, &shell->err);
    fiber_group_stop(&shell->session.helpers);
}

/* Passes on changes of the terminal's size. When the client goes, the command gets SIGHUP, as under sshd, so
 * that what it has detached lives on. If it does not then end, it is killed with all its descendants. */
static void watch_client(void *argument) {
    Shell *shell = argument;
    ProxyChannel *channel = shell->channel;
    while (!channel->is_closed) {
        if (channel->is_resized && shell->session.pid[0]) {
            _free_ char *path =
                api_path("/v1/sandboxes/{}/processes/{}/resize", shell->session.sandbox, shell->session.pid);
            channel->is_resized = false;
            api_call("POST", path, json_incref(channel->terminal), NULL, &(Error){});
        } else if (cond_wait(&channel->connection->changed, NEVER) < 0) {
            return;
        }
    }
    shell->session.interrupted = SIGHUP;
    cond_broadcast(&shell->session.changed);
    fiber_sleep(HANGUP_GRACE);
    fiber_group_cancel(&shell->runner);
}

void shell_serve(void *argument) {
    _proxy_channel_ ProxyChannel *channel = argument;
    Shell shell = {.channel = channel,
                   .session = {.sandbox = channel->connection->sandbox,
                               .passes_stdin = true,
                               .owns = true,
                               .streams = {read_input, write_output, channel}}};
    FiberGroup watcher = {};
    fiber_spawn(&shell.runner, run_command, &shell);
    fiber_spawn(&watcher, watch_client, &shell);
    fiber_group_wait_below(&shell.runner, 1, NEVER);
    fiber_group_stop(&watcher);
    fiber_group_stop(&shell.runner);

    if (shell.status < 0) {
        _free_ char *line = xasprintf("airlock: %s%s\n", error_message(shell.status, &shell.err),
                                      channel->terminal ? "\r" : "");
        proxy_channel_write(channel, true, str_from(line));
    }
    if (!channel->is_closed)
        ssh_channel_request_send_exit_status(channel->channel,
                                             shell.status < 0 ? STATUS_SSH_FAILED : shell.status);
}
