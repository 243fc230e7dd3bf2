/* `airlock file ...`: operations on single files. Each command is one API route. */
#include <unistd.h>

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/common/stdio.h"
#include "client/client.h"

static const Option recursive_options[] = {{"recursive", 'r', NULL, "include everything inside the folder"},
                                           {}};

static char *file_path(const Args *args, const char *route) {
    _free_ char *pattern = xasprintf("/v1/sandboxes/{}/files%s?path={}&user={}&to={}&recursive={}%s", route,
                                     args_get(args, "mode") ? "&mode={}" : "");
    char *const *operands = args->operands.items;
    return api_path(pattern, operands[0], operands[1], args_get(args, "user") ?: "", operands[2] ?: "",
                    args_get(args, "recursive") ? "true" : "false", args_get(args, "mode"));
}

static int send_request(const Args *args, const char *method, const char *route, ApiClient *client,
                        Error *err) {
    _free_ char *path = file_path(args, route);
    TRY(client_connect(client, err));
    return client_send(client, method, path, STR(""), err);
}

static int read_file_out(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(send_request(args, "GET", "", &client, err));
    int r = 0;
    for (Str piece; r == 0 && TRY(client_read_piece(&client, &piece, err)) == 0 && piece.len > 0;)
        r = stdio_write(STDOUT_FILENO, piece);
    return r < 0 && r != -EPIPE ? fail_code(err, r, "cannot write to stdout") : 0;
}

static int write_file_in(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = file_path(args, "");
    _buf_ Buf piece = {};
    TRY(client_connect(&client, err));
    TRY(client_begin_upload(&client, "PUT", path, err));
    int n;
    for (; (n = stdio_read(STDIN_FILENO, 64 * KIB, &piece)) > 0; buf_clear(&piece))
        TRY(client_send_piece(&client, buf_str(&piece), err));
    return n < 0 ? fail_code(err, n, "cannot read stdin") : client_end_upload(&client, err);
}

static int list(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *files = NULL;
    TRY(send_request(args, "GET", "/list", &client, err));
    TRY(client_read_lines(&client, &files, err));
    print_list(args, files, ARGV("type", "mode", "size", "modified", "name"));
    return 0;
}

static int examine(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *file = NULL;
    TRY(send_request(args, "GET", "/stat", &client, err));
    TRY(client_read_json(&client, &file, err));
    print_object(args, file);
    return 0;
}

static int watch(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(send_request(args, "GET", "/watch", &client, err));
    return print_stream(args, &client, ARGV("event", "path"), err);
}

static int change(const Args *args, const char *method, const char *route, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    return send_request(args, method, route, &client, err);
}

static int move(const Args *args, Error *err) {
    return change(args, "POST", "/move", err);
}

static int make_folder_there(const Args *args, Error *err) {
    return change(args, "POST", "/mkdir", err);
}

static int remove_file(const Args *args, Error *err) {
    return change(args, "DELETE", "", err);
}

const CliCommand file_commands[] = {
    {"file read",
     "ID PATH",
     "Print a file from a sandbox",
     "airlock file read work notes.txt",
     {user_options},
     read_file_out},
    {"file write",
     "ID PATH",
     "Write stdin to a file in a sandbox, atomically",
     "echo hi | airlock file write work notes.txt",
     {user_options,
      (const Option[]){{"mode", 0, "MODE", "permissions, in octal (default: the old file's, or 644)"}, {}}},
     write_file_in},
    {"file ls",
     "ID PATH",
     "List a folder in a sandbox",
     "airlock file ls work /etc",
     {user_options, json_options},
     list},
    {"file stat",
     "ID PATH",
     "Show a file's type, size, mode and time",
     "airlock file stat work notes.txt",
     {user_options, json_options},
     examine},
    {"file mv",
     "ID PATH TO",
     "Move or rename a file or a folder",
     "airlock file mv work notes.txt old.txt",
     {user_options},
     move},
    {"file mkdir",
     "ID PATH",
     "Create a folder and any missing parents",
     "airlock file mkdir work app/src",
     {user_options},
     make_folder_there},
    {"file rm",
     "ID PATH",
     "Remove a file or a folder",
     "airlock file rm work -r app",
     {user_options, recursive_options},
     remove_file},
    {"file watch",
     "ID PATH",
     "Print changes to a file or folder as they happen",
     "airlock file watch work -r app",
     {user_options, recursive_options, json_options},
     watch},
    {},
};
