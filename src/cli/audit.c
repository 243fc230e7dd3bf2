#include "base/alloc.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/print.h"

static char *take_text(json_t *record, const char *key) {
    char *text = display_text(json_object_get(record, key));
    json_object_del(record, key);
    return text;
}

static void print_record(json_t *record) {
    static const char *const after_host[] = {"method", "path"};
    _free_ char *time = take_text(record, "time"), *seq = take_text(record, "seq"),
                *kind = take_text(record, "kind");
    _free_ char *verdict = take_text(record, "verdict");
    printf("%s %3s %-10s %-5s", time, seq, kind, verdict);

    if (json_object_get(record, "host")) {
        _free_ char *host = take_text(record, "host"), *port = take_text(record, "port");
        printf(streq(port, "-") ? " %s%.0s" : " %s:%s", host, port);
    }
    FOR_EACH(key, after_host) {
        _free_ char *text = json_object_get(record, *key) ? take_text(record, *key) : NULL;
        if (text)
            printf(" %s", text);
    }

    const char *key;
    json_t *value;
    json_object_foreach(record, key, value) {
        _free_ char *text = display_text(value), *name = xstrdup(key);
        text_sanitize(name);
        printf(strchr(text, ' ') ? " %s=\"%s\"" : " %s=%s", name, text);
    }
    putchar('\n');
}

static int audit(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}/audit", args->operands.items[0]);
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", path, STR(""), err));
    for (json_t *record; !ferror(stdout) && TRY(client_read_line(&client, &record, err));
         json_decref(record)) {
        if (args_get(args, "json"))
            print_json_line(record);
        else
            print_record(record);
    }
    return 0;
}

const CliCommand audit_command = {
    .name = "audit",
    .operands = "ID",
    .summary = "Show what a sandbox ran, reached and was refused, even after it is gone",
    .example = "airlock audit work --json",
    .options = {json_options},
    .run = audit,
};
