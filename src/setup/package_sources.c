#include "setup/package_sources.h"

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "config/groups.h"
#include "policy/rule.h"

/* Each prints URLs, the one for its variable first. pip's default index keeps its files on a second host. */
static const struct {
    const char *script, *variable;
} sources[] = {
    {"apt-get indextargets --format '$(REPO_URI)'; cat /etc/apt/mirrors/*.list"},
    {"python3 -c 'from pip._internal.commands import create_command\n"
     "from pip._internal.models.index import PyPI\n"
     "options = create_command(\"install\").parse_args([])[0]\n"
     "print(options.index_url, *options.extra_index_urls, sep=\"\\n\")\n"
     "if options.index_url.rstrip(\"/\") == PyPI.simple_url: print(\"https://\" + PyPI.file_storage_domain)'",
     "PIP_INDEX_URL"},
    {"npm config get registry", "NPM_CONFIG_REGISTRY"},
};

/* Leaves out any user and password, which are secrets. Appends the rest of the URL to `plain`. */
static bool take_url(Str url, Strv *hosts, Buf *plain) {
    Str scheme, authority, path;
    if (!str_cut(url, ':', &scheme, &url) || !str_strip_prefix(&url, STR("//")) ||
        !str_strip_prefix(&(Str){scheme.ptr, scheme.len}, STR("http")))
        return false;
    str_cut(url, '/', &authority, &path);
    for (Str user, rest; str_cut(authority, '@', &user, &rest);)
        authority = rest;

    _cleanup_(rule_freep) Rule *rule = NULL;
    json_auto_t *text = json_sanitized(authority);
    if (policy_parse_rule(text, NULL, ACTION_ALLOW, &rule, NULL) < 0)
        return false;
    if (!strv_contains(hosts, rule->text))
        STRV_ADD(hosts, rule->text);
    buf_printf(plain, "%.*s://%s/%.*s", STR_ARG(scheme), rule->text, (int)path.len, path.ptr);
    return true;
}

int packages_record(Error *err) {
    _strv_ Strv hosts = {};
    json_auto_t *env = json_object();
    _free_ char *path = xasprintf("PATH=%s:/usr/local/bin:/usr/bin:/bin", getenv("PATH") ?: "/bin");
    FOR_EACH(source, sources) {
        _buf_ Buf output = {};
        _free_ char *script = xasprintf("%s; true", source->script);
        subprocess_run(&(Subprocess){.argv = ARGV("env", path, "sh", "-c", script),
                                     .folder = "/",
                                     .output = &output,
                                     .timeout = 5 * MINUTE},
                       NULL);
        for (Str rest = buf_str(&output), url; str_next(&rest, '\n', &url);) {
            _buf_ Buf plain = {};
            if (take_url(url, &hosts, &plain) && source->variable && !json_object_get(env, source->variable))
                json_object_set_new(env, source->variable, json_sanitized(buf_str(&plain)));
        }
    }

    _buf_ Buf text = {};
    json_auto_t *found =
        json_pack("{si, so, sO}", "version", PACKAGES_VERSION, "hosts", json_from_strv(&hosts), "env", env);
    json_append(&text, found);
    int r = write_file_atomically(HOME_PACKAGES, buf_str(&text), 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_PACKAGES, home_path()) : 0;
}
