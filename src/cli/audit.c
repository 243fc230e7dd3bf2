#include "cli/audit.h"

#include "base/alloc.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "client/client.h"

#define FEED "/v1/audit"

enum {
    MAX_SUMMARIZED = 5
};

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
    bool is_of_feed = json_object_get(record, "cursor");
    _free_ char *place = take_text(record, json_object_get(record, "sandbox") ? "sandbox" : "tenant");
    json_object_del(record, "hash");
    json_object_del(record, "cursor");
    if (json_is_null(json_object_get(record, "name")))
        json_object_del(record, "name");
    printf("%s %s%s%3s %-10s %-5s", time, is_of_feed ? place : "", is_of_feed ? " " : "", seq, kind, verdict);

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

/* It carries on after a server's restart: from the last record's cursor, or in one sandbox's log from its
 * number. */
static int read_records(const char *path, const char *query, const char *start,
                        void (*visit)(void *context, json_t *record), void *context, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *last = xstrdup(start);
    TRY(client_connect(&client, err));
    for (;;) {
        _free_ char *after = api_path("after={}", last), *target = xasprintf("%s?%s&%s", path, after, query);
        int r = client_send(&client, "GET", target, STR(""), err);
        for (json_t *record; r >= 0 && !ferror(stdout) && (r = client_read_line(&client, &record, err)) > 0;
             json_decref(record)) {
            free(last);
            last = display_text(
                json_object_get(record, strncmp(path, FEED, strlen(FEED)) == 0 ? "cursor" : "seq"));
            visit(context, record);
        }
        if (r != -ECONNRESET)
            return MIN(r, 0);
        TRY(client_reconnect(&client, err));
    }
}

int audit_each(const char *sandbox, const char *query, void (*visit)(void *context, json_t *record),
               void *context, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}/audit", sandbox);
    return read_records(path, query, "0", visit, context, err);
}

typedef struct {
    Strv hosts, flags;
    bool has_more, has_no_flag;
} Refusals;

static void add_distinct(Refusals *refusals, Strv *list, const char *text) {
    if (strv_contains(list, text))
        return;
    if (list->count < MAX_SUMMARIZED)
        STRV_ADD(list, text);
    else
        refusals->has_more = true;
}

static void note_refusal(void *context, json_t *record) {
    Refusals *refusals = context;
    const char *rule = json_text(record, "allow");
    int port = (int)json_integer_value(json_object_get(record, "port")); /* a DNS lookup has none */
    _free_ char *host =
        port ? xasprintf("%s:%d", json_text(record, "host"), port) : xstrdup(json_text(record, "host"));
    _free_ char *flag = xasprintf(str_is_word(str_from(rule), "-_.:") ? "--allow %s" : "--allow '%s'", rule);
    add_distinct(refusals, &refusals->hosts, host);
    if (*rule && !strchr(rule, '\''))
        add_distinct(refusals, &refusals->flags, flag);
    else
        refusals->has_no_flag = true;
}

static void join(Buf *out, const Strv *items, const char *separator) {
    for (size_t i = 0; i < items->count; i++)
        buf_printf(out, "%s%s", i ? separator : "", items->items[i]);
}

void audit_summarize_refusals(const char *sandbox) {
    Refusals refusals = {};
    _buf_ Buf line = {};
    audit_each(sandbox, "verdict=deny", note_refusal, &refusals, &(Error){});
    join(&line, &refusals.hosts, ", ");
    buf_append(&line, refusals.has_more ? STR(" and more") : STR(""));
    buf_append(&line, refusals.flags.count ? STR("; to allow: ") : STR(""));
    join(&line, &refusals.flags, " ");
    if (refusals.has_more || refusals.has_no_flag)
        buf_printf(&line, "; `airlock audit %s --verdict deny` gives each reason", sandbox);
    if (refusals.hosts.count > 0)
        log_line("refused %s", buf_cstr(&line));
    strv_free(&refusals.hosts);
    strv_free(&refusals.flags);
}

static int verify(const Args *args, const char *log, Error *err) {
    json_auto_t *result = NULL;
    _free_ char *path = xasprintf("%s/verify", log);
    TRY(api_call("GET", path, NULL, &result, err));
    bool is_intact = json_is_true(json_object_get(result, "intact"));
    _free_ char *hash = display_text(json_object_get(result, "hash"));
    if (args_get(args, "json"))
        print_json(result);
    else if (is_intact)
        printf("intact: %lld records, ending in %s\n", json_integer_value(json_object_get(result, "records")),
               hash);
    return is_intact ? 0
                     : fail(err, -EBADMSG, "the log has been altered: %s; compare it with an export",
                            json_text(result, "problem"));
}

static void show(void *context, json_t *record) {
    const Args *args = context;
    if (args_get(args, "json"))
        print_json_line(record);
    else
        print_record(record);
    if (args_get(args, "follow"))
        fflush(stdout);
}

static int audit(const Args *args, Error *err) {
    _buf_ Buf query = {};
    bool is_all = args_get(args, "all"), is_admin = args_get(args, "admin");
    if (args->operands.count + is_all + is_admin != 1)
        return fail(err, -EINVAL, "that names no one log; give a sandbox's ID, or --all, or --admin");
    if (is_all && args_get(args, "verify"))
        return fail(err, -EINVAL, "each log has a chain of its own; give --verify an ID, or --admin");
    if ((is_all || is_admin) && args_get(args, "last"))
        return fail(err, -EINVAL, "--last is for one sandbox's log; use --since");
    _free_ char *path = is_all     ? xstrdup(FEED)
                        : is_admin ? xstrdup(FEED "/admin")
                                   : api_path("/v1/sandboxes/{}/audit", args->operands.items[0]);
    if (args_get(args, "verify"))
        return verify(args, path, err);
    for (size_t i = 0; i < args->names.count; i++) {
        _free_ char *pair = api_path("{}={}&", args->names.items[i], args->values.items[i]);
        buf_append(&query, streq(args->names.items[i], "after") ? STR("") : str_from(pair));
    }
    return read_records(path, buf_cstr(&query), args_get(args, "after") ?: "0", show, (void *)args, err);
}

static const Option audit_options[] = {
    {"all", 0, NULL, "the records of every sandbox, in one feed"},
    {"admin", 0, NULL,
     "who changed keys, secrets, templates, volumes, policies and webhooks, and who signed in"},
    {"follow", 'f', NULL, "keep printing new records; those of one sandbox, until it is removed"},
    {"after", 0, "CURSOR",
     "only records after the one with this `cursor`, or in one sandbox's log this `seq`"},
    {"kind", 0, "KIND", "only records of this kind; repeatable"},
    {"verdict", 0, "VERDICT", "only records with this verdict: allow or deny"},
    {"host", 0, "HOST", "only records about this host, or *.DOMAIN"},
    {"since", 0, "WHEN", "only records newer than a duration, such as 10m, or a time in UTC"},
    {"last", 0, "COUNT", "only that many of a sandbox's records, from the end"},
    {"verify", 0, NULL, "check that no record has been changed or removed, instead of printing"},
    {},
};

const CliCommand audit_command = {
    .name = "audit",
    .operands = "[ID]",
    .summary = "Show an audit log, even that of a sandbox that has been removed",
    .example = "airlock audit work --verdict deny --follow",
    .options = {audit_options, json_options},
    .run = audit,
};
