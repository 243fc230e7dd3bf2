#include "policy/rule.h"

#include "base/alloc.h"
#include "http/head.h"
#include "policy/git.h"

enum {
    MAX_ITEM_LENGTH = 4 * KIB
};

const char *const action_names[] = {"allow", "ask", "deny"};

/* IANA's registry, and then those of caches, UPnP, Icecast, Vault and Microsoft's servers. */
static const Str known_methods =
    STR("GET POST PUT DELETE PATCH HEAD OPTIONS CONNECT TRACE QUERY ACL BASELINE-CONTROL BIND CHECKIN "
        "CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE "
        "ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE "
        "UPDATEREDIRECTREF VERSION-CONTROL "
        "PURGE BAN M-SEARCH NOTIFY SUBSCRIBE UNSUBSCRIBE SOURCE LIST DEBUG TRACK");

bool method_is_known(Str method) {
    for (Str rest = known_methods, known; str_next(&rest, ' ', &known);)
        if (str_equal_nocase(known, method))
            return true;
    return false;
}

/* A URL that names no more than a host means that host. */
static int strip_url(Str *text, Error *err) {
    Str scheme, rest, path;
    if (!str_cut(*text, ':', &scheme, &rest) || !str_strip_prefix(&rest, STR("//")))
        return 0;
    str_cut(rest, '/', text, &path);
    if (path.len > 0)
        return fail(err, -EINVAL,
                    "a rule names a host, not a URL, and takes paths as {host: HOST, paths: [\"/a/**\"]}");
    if (!str_equal_nocase(scheme, STR("https")) && !str_equal_nocase(scheme, STR("http")))
        return fail(err, -EINVAL, "a rule names a host and a port, not a URL");
    return 0;
}

static int parse_ports(Str text, Rule *rule, Error *err) {
    rule->ports = str_equal(text, STR("*")) ? PORTS_ANY : PORTS_ONE;
    return rule->ports == PORTS_ONE ? port_parse(text, &rule->port, err) : 0;
}

static int parse_hosts(Str text, Rule *rule, Error *err) {
    Str hosts, ports = STR("");
    text = str_trim(text);
    TRY(strip_url(&text, err));
    if (text.len > 0 && text.ptr[text.len - 1] == '/')
        return fail(err, -EINVAL, "it ends in a slash, which is not part of a host name");
    Str name, path;
    if (str_cut(text, '/', &name, &path) && !str_has(name, ':') && !str_has(name, '[') &&
        address_parse(name, &(Address){}) < 0)
        return fail(err, -EINVAL,
                    "a host has no slash, and a rule takes paths as {host: HOST, paths: [\"/a/**\"]}");
    bool has_ports = false;
    if (range_parse(text, &(AddressRange){}) == 0)
        hosts = text;
    else if (str_strip_prefix(&text, STR("[")) && str_cut(text, ']', &hosts, &ports))
        has_ports = str_strip_prefix(&ports, STR(":")) || ports.len > 0;
    else
        has_ports = str_cut(text, ':', &hosts, &ports);
    if (has_ports)
        TRY(parse_ports(ports, rule, err));
    TRY(pattern_parse(hosts, &rule->pattern, err));
    if (rule->pattern.kind == PATTERN_RANGE && !address_is_ipv4(&rule->pattern.range.base) &&
        rule->action != ACTION_DENY)
        return fail(err, -EINVAL,
                    "a guest cannot connect to an IPv6 address, so such a range can only be denied");
    return 0;
}

static int normalize_method(Str text, Buf *out, Error *err) {
    str_strip_prefix(&text, STR(CUSTOM_METHOD));
    if (!str_is_word(text, "-_"))
        return fail(err, -EINVAL, "\"%.*s\" is not a method; write them like [GET, POST]", STR_ARG(text));
    buf_append_upper(out, text);
    return 0;
}

static int normalize_path(Str text, Buf *out, Error *err) {
    bool valid = text.len > 0 && text.ptr[0] == '/' && !str_has(text, '?') && !str_has(text, '#') &&
                 !str_has_control(text);
    for (Str rest = text, segment; valid && str_next(&rest, '/', &segment);)
        valid = !str_equal(segment, STR("..")) &&
                (segment.len == 2 || !memmem(segment.ptr, segment.len, "**", 2));
    if (!valid)
        return fail(
            err, -EINVAL,
            "\"%.*s\" is not a path; begin with /, leave out any query, and keep ** apart, as in /a/**",
            STR_ARG(text));
    buf_append(out, text);
    return 0;
}

static int normalize_repository(Str text, Buf *out, Error *err) {
    _buf_ Buf path = {}, checked = {};
    Str name = text;
    str_strip_prefix(&name, STR("/"));
    str_strip_suffix(&name, STR("/"));
    str_strip_suffix(&name, STR(".git"));
    buf_printf(&path, "/%.*s", (int)name.len, name.ptr);
    if (name.len == 0 || str_has(name, ':') || normalize_path(buf_str(&path), &checked, NULL) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not a repository; write its path, like acme/app",
                    STR_ARG(text));
    buf_append(out, name);
    return 0;
}

static int normalize_branch(Str text, Buf *out, Error *err) {
    if (!git_is_ref(text))
        return fail(err, -EINVAL, "\"%.*s\" is not a branch; write it like agent/* or refs/tags/v*",
                    STR_ARG(text));
    buf_append(out, text);
    return 0;
}

static int normalize_text(Str text, Buf *out, Error *err) {
    if (text.len == 0 || str_has_control(text))
        return fail(err, -EINVAL, "an item is empty, or holds a control character; write one line of text");
    buf_append(out, text);
    return 0;
}

static int normalize_forward(Str text, Buf *out, Error *err) {
    FOR_EACH(kind, ((const char *[]){FORWARD_LOCAL, FORWARD_REMOTE, FORWARD_AGENT, FORWARD_X11}))
        if (str_equal(text, str_from(*kind)))
            return normalize_text(text, out, err);
    Host host;
    uint16_t port;
    if (authority_parse(text, 0, &host, &port, NULL) < 0 || port == 0)
        return fail(err, -EINVAL,
                    "\"%.*s\" cannot be forwarded; write local, remote, agent, x11 or HOST:PORT",
                    STR_ARG(text));
    buf_printf(out, "%s:%u", host.name, port);
    return 0;
}

/* An empty list is an error, as it would read as "none" and mean "any". */
static int take_list(const json_t *array, const char *name, int (*normalize)(Str, Buf *, Error *), Strv *out,
                     Error *err) {
    _strv_ Strv items = {};
    TRY(json_to_strv(array, name, RULE_MAX_ITEMS, &items, err));
    if (array && items.count == 0)
        return fail(err, -EINVAL, "\"%s\" is empty; list some, or leave it out", name);
    for (size_t i = 0; i < items.count; i++) {
        _buf_ Buf normalized = {};
        if (strlen(items.items[i]) > MAX_ITEM_LENGTH)
            return fail(err, -EINVAL, "an item of \"%s\" exceeds %d bytes; shorten it with *", name,
                        MAX_ITEM_LENGTH);
        TRY(normalize(str_trim(str_from(items.items[i])), &normalized, err));
        strv_add(out, buf_str(&normalized));
    }
    return 0;
}

static int take_deletions(bool is_true, Rule *rule, Error *err) {
    if (rule->action == ACTION_ALLOW) {
        rule->deletions = is_true ? DELETIONS_TOO : DELETIONS_NEVER;
        return 0;
    }
    rule->deletions = DELETIONS_ONLY;
    return is_true ? 0
                   : fail(err, -EINVAL,
                          "`delete: false` belongs in an allow rule; to match only deletions here, write "
                          "`delete: true`");
}

static int parse_git(json_t *git, Rule *rule, Error *err) {
    json_t *repositories = NULL, *pushes = NULL;
    int deletes = -1;
    TRY(json_extract(git, err, "{s?o, s?o, s?b !}", "repos", &repositories, "push", &pushes, "delete",
                     &deletes));
    TRY(deletes < 0 ? 0 : take_deletions(deletes, rule, err));
    if (rule->deletions == DELETIONS_ONLY && !pushes)
        STRV_ADD(&rule->pushes, "refs/*");
    if (rule_has_conditions(rule))
        return fail(err, -EINVAL, "a git rule takes no methods or paths; give those a rule of their own");
    TRY(take_list(repositories, "repos", normalize_repository, &rule->repositories, err));
    if (!repositories)
        STRV_ADD(&rule->repositories, "**");
    if (rule->action == ACTION_ALLOW && json_is_array(pushes) && json_array_size(pushes) == 0)
        return 0;
    return take_list(pushes, "push", normalize_branch, &rule->pushes, err);
}

static int parse_ssh(json_t *commands, json_t *forwards, Rule *rule, Error *err) {
    if (commands && rule_has_conditions(rule))
        return fail(err, -EINVAL, "`commands` goes with no other condition; give it a rule of its own");
    if (commands && rule->action == ACTION_DENY)
        return fail(
            err, -EINVAL,
            "a shell can spell a command in many ways, so none can be denied; list those that are allowed");
    if (forwards && (rule->action != ACTION_ALLOW || rule->methods.count || rule->paths.count))
        return fail(err, -EINVAL, "`forward` belongs in an allow rule for SSH; remove it, or move it to one");
    TRY(take_list(commands, "commands", normalize_text, &rule->commands, err));
    return take_list(forwards, "forward", normalize_forward, &rule->forwards, err);
}

static int parse_databases(json_t *databases, const char *log, Rule *rule, Error *err) {
    if ((databases || log) && (rule_has_conditions(rule) || rule->forwards.count))
        return fail(err, -EINVAL,
                    "`databases` and `log` go with no other condition; give them a rule of their own");
    if (log && !streq(log, "statements"))
        return fail(err, -EINVAL, "\"%.100s\" cannot be logged; write `log: statements`", log);
    if (log && rule->action == ACTION_DENY)
        return fail(err, -EINVAL, "a deny rule lets no statement through; remove `log`");
    rule->logs_statements = log;
    if (log && !databases)
        STRV_ADD(&rule->databases, "*");
    return take_list(databases, "databases", normalize_text, &rule->databases, err);
}

static int parse_conditions(json_t *item, Rule *rule, Error *err) {
    json_t *methods = NULL, *paths = NULL, *git = NULL, *port = NULL, *commands = NULL, *forwards = NULL,
           *databases = NULL;
    const char *log = NULL;
    int inspect = -1;
    TRY(json_extract(item, err, "{ss, s?o, s?o, s?o, s?o, s?o, s?o, s?o, s?s, s?b !}", "host",
                     &(const char *){NULL}, "port", &port, "methods", &methods, "paths", &paths, "git", &git,
                     "commands", &commands, "forward", &forwards, "databases", &databases, "log", &log,
                     "inspect", &inspect));
    if (port && rule->ports != PORTS_WEB)
        return fail(err, -EINVAL, "the rule names its port twice; keep one");
    if (port) {
        _buf_ Buf text = {};
        json_append(&text, port);
        TRY(parse_ports(json_is_string(port) ? str_from(json_string_value(port)) : buf_str(&text), rule,
                        err));
    }
    TRY(take_list(methods, "methods", normalize_method, &rule->methods, err));
    TRY(take_list(paths, "paths", normalize_path, &rule->paths, err));
    if (git)
        TRY(parse_git(git, rule, err));
    TRY(parse_ssh(commands, forwards, rule, err));
    TRY(parse_databases(databases, log, rule, err));
    if ((rule_needs_sign_in(rule) || forwards) && rule->ports == PORTS_WEB && rule->action == ACTION_ALLOW)
        return fail(err, -EINVAL, "a rule with no port opens only 80 and 443; write the host as HOST:PORT");

    rule->inspection = inspect < 0 ? INSPECT_UNSAID : inspect ? INSPECT_YES : INSPECT_NO;
    if (rule->inspection == INSPECT_NO && rule_has_conditions(rule))
        return fail(err, -EINVAL,
                    "with `inspect: false` no request is read, so the rule's conditions cannot be "
                    "enforced; remove one or the other");
    if (inspect >= 0 && rule->action == ACTION_DENY)
        return fail(err, -EINVAL, "a deny rule cannot set inspection; remove `inspect`");
    return 0;
}

static json_t *list_or_nothing(const Strv *list) {
    return list->count ? json_from_strv(list) : NULL;
}

static json_t *describe_methods(const Strv *methods) {
    json_t *list = methods->count ? json_array() : NULL;
    FOR_EACH_OF(method, methods->items, methods->count)
        json_array_append_new(
            list, json_sprintf("%s%s", method_is_known(str_from(*method)) ? "" : CUSTOM_METHOD, *method));
    return list;
}

static json_t *describe_git(const Rule *rule) {
    if (rule->repositories.count == 0)
        return NULL;
    return json_pack("{so, so*, so*}", "repos", json_from_strv(&rule->repositories), "push",
                     list_or_nothing(&rule->pushes), "delete",
                     rule->deletions ? json_boolean(rule->deletions == DELETIONS_ONLY) : NULL);
}

static char *describe(const Rule *rule, const char *group) {
    _buf_ Buf hosts = {}, text = {};
    PatternText pattern = pattern_format(&rule->pattern);
    buf_printf(&hosts, strchr(pattern.text, ':') && rule->ports != PORTS_WEB ? "[%s]" : "%s",
               group ?: pattern.text);
    if (!group && rule->ports != PORTS_WEB)
        buf_printf(&hosts, rule->ports == PORTS_ANY ? ":*" : ":%u", rule->port);
    if (!rule_has_conditions(rule) && !rule->inspection && rule->forwards.count == 0)
        return str_dup(buf_str(&hosts));

    json_auto_t *item = json_pack(
        "{ss, so*, so*, so*, so*, so*, so*, ss*, so*}", "host", buf_cstr(&hosts), "methods",
        describe_methods(&rule->methods), "paths", list_or_nothing(&rule->paths), "git", describe_git(rule),
        "commands", list_or_nothing(&rule->commands), "forward", list_or_nothing(&rule->forwards),
        "databases", list_or_nothing(&rule->databases), "log", rule->logs_statements ? "statements" : NULL,
        "inspect", rule->inspection ? json_boolean(rule->inspection == INSPECT_YES) : NULL);
    rule_write(&text, item);
    return str_dup(buf_str(&text));
}

const char *rule_hosts(const json_t *item) {
    return json_string_value(item) ?: json_text(item, "host");
}

int rule_parse_lenient(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err) {
    _cleanup_(rule_freep) Rule *rule = NEW(Rule);
    Error why;
    rule->action = action;
    if (!json_is_string(item) && !json_is_string(json_object_get(item, "host")))
        return fail(err, -EINVAL, "a rule names no host; write HOST, or {host: HOST, ...}");
    if (parse_hosts(str_from(hosts ?: rule_hosts(item)), rule, &why) < 0)
        return fail(err, -EINVAL, "the rule \"%.300s\" is malformed: %s; write HOST, HOST:PORT or *.DOMAIN",
                    hosts ?: rule_hosts(item), why.message);
    if (json_is_object(item))
        TRY(parse_conditions((json_t *)item, rule, err));
    rule->text = describe(rule, hosts ? rule_hosts(item) : NULL);
    *ret = TAKE(rule);
    return 0;
}

void rule_free(Rule *rule) {
    free(rule->text);
    strv_free(&rule->methods);
    strv_free(&rule->paths);
    strv_free(&rule->repositories);
    strv_free(&rule->pushes);
    strv_free(&rule->commands);
    strv_free(&rule->forwards);
    strv_free(&rule->databases);
    free(rule);
}

void rule_write(Buf *out, const json_t *item) {
    Str text = str_from(json_string_value(item));
    const char *key, *comma = "";
    json_t *value;
    size_t i;
    if (json_is_object(item)) {
        buf_append(out, STR("{"));
        json_object_foreach((json_t *)item, key, value) {
            buf_printf(out, "%s%s: ", comma, key);
            rule_write(out, value);
            comma = ", ";
        }
        buf_append(out, STR("}"));
    } else if (json_is_array(item)) {
        buf_append(out, STR("["));
        json_array_foreach(item, i, value) {
            buf_append(out, i ? STR(", ") : STR(""));
            rule_write(out, value);
        }
        buf_append(out, STR("]"));
    } else if (str_is_word(text, "-_./") && is_alnum(text.ptr[0]) && !str_equal_nocase(text, STR("null"))) {
        buf_append(out, text);
    } else {
        json_append(out, item);
    }
}

bool rule_has_conditions(const Rule *rule) {
    return rule->methods.count || rule->paths.count || rule->repositories.count || rule_needs_sign_in(rule);
}

bool rule_has_port(const Rule *rule, uint16_t port) {
    return rule->ports == PORTS_ANY || (rule->ports == PORTS_ONE && port == rule->port) ||
           (rule->ports == PORTS_WEB && port_is_web(port));
}
