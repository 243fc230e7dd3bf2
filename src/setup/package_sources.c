#include "setup/package_sources.h"

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/json.h"
#include "config/host_groups.h"
#include "image/stock.h"
#include "policy/host.h"

#define DEFAULTS_PATH HOME_TEMPLATES "/" BASE_TEMPLATE "/" PACKAGE_DEFAULTS

/* By the names that the script prints. A tool's `variable` points a guest at its first URL. */
static const struct {
    const char *name, *variable;
    bool is_go;
} tools[] = {
    {"guest-apt"},
    {"apt"},
    {"pip", "PIP_INDEX_URL"},
    {"pip-extra"},
    {"npm", "NPM_CONFIG_REGISTRY"},
    {"cargo"},
    {"maven"},
    {"go", "GOPROXY", .is_go = true},
    {"go-checksums", .is_go = true},
};

typedef struct {
    Strv hosts;
    json_t *env;
} Group;

static void group_free(Group *group) {
    strv_free(&group->hosts);
    json_decref(group->env);
}

/* Skips a URL whose host no rule could name, as that would spoil the whole group. */
static void add_url(Group *group, Str url, const char *variable) {
    Str scheme, rest, authority, name, digits;
    HostPattern pattern;
    uint16_t port;
    str_cut(url, '/', &scheme, &rest);
    str_cut(str_skip(rest, 1), '/', &authority, &rest);
    bool has_port = str_cut(authority, ':', &name, &digits);
    if (pattern_parse(name, &pattern, NULL) < 0 || (has_port && port_parse(digits, &port, NULL) < 0))
        return;

    _free_ char *host = str_dup(authority);
    if (!strv_contains(&group->hosts, host))
        STRV_ADD(&group->hosts, host);
    if (variable && !json_object_get(group->env, variable))
        json_object_set_new(group->env, variable, json_sanitized(url));
}

/* Returns whether `listing` has a line for that tool. */
static bool add_tool(Group *group, Str listing, const char *tool, const char *variable) {
    bool found = false;
    for (Str line, name, url; str_next(&listing, '\n', &line);)
        if (str_cut(line, ' ', &name, &url) && str_equal(name, str_from(tool))) {
            add_url(group, url, variable);
            found = true;
        }
    return found;
}

static int ask_host(Buf *out, Error *err) {
    /* The system's Python runs the script, which asks the tools that the operator's PATH leads to. */
    _free_ char *path = xasprintf("PATH=%s:/usr/local/bin:/usr/bin:/bin", getenv("PATH") ?: "/bin");
    int r = subprocess_run(&(Subprocess){.argv = ARGV("env", path, "/usr/bin/python3", "-I", "-"),
                                         .input = stock_file(PACKAGE_SOURCES_SCRIPT),
                                         .output = out,
                                         .timeout = 5 * MINUTE},
                           err);
    return r < 0 ? fail_context(err, r, "cannot read the settings of this host's package managers") : 0;
}

/* A home whose first template was not `base` gets the defaults when that has been built. */
bool package_sources_are_recorded(void) {
    _buf_ Buf text = {};
    json_auto_t *record = NULL;
    if (read_file(AT_FDCWD, HOME_PACKAGES, MIB, &text) == -ENOENT)
        return false;
    json_parse_object(buf_str(&text), &record, NULL);
    return !json_is_true(json_object_get(record, "lacks_defaults")) || !path_exists(DEFAULTS_PATH);
}

int package_sources_record(Error *err) {
    _buf_ Buf settings = {}, defaults = {}, text = {};
    _cleanup_(group_free) Group packages = {.env = json_object()}, go = {.env = json_object()};
    TRY(ask_host(&settings, err));
    int r = read_file(AT_FDCWD, DEFAULTS_PATH, MIB, &defaults);
    if (r < 0 && r != -ENOENT)
        return fail_code(err, r, "cannot read %s/" DEFAULTS_PATH, home_path());

    FOR_EACH(tool, tools) {
        Group *group = tool->is_go ? &go : &packages;
        if (!add_tool(group, buf_str(&settings), tool->name, tool->variable))
            add_tool(group, buf_str(&defaults), tool->name, tool->variable);
    }

    json_auto_t *record = json_pack("{si, so, sO, s{so, sO}, sb}", "version", PACKAGES_VERSION, "hosts",
                                    json_from_strv(&packages.hosts), "env", packages.env, GO_GROUP, "hosts",
                                    json_from_strv(&go.hosts), "env", go.env, "lacks_defaults", r == -ENOENT);
    json_append(&text, record);
    r = write_file_atomically(HOME_PACKAGES, buf_str(&text), 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_PACKAGES, home_path()) : 0;
}
