#include "cli/agent/template.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/units.h"
#include "client/client.h"
#include "crypto/primitives.h"
#include "image/template.h"

/* `reference` is NAME, NAME:TAG or either with @DIGEST. Agents' keys may list templates but not get one. */
static const json_t *find(const json_t *templates, const char *reference) {
    Str label, digest;
    TemplateName wanted;
    bool has_digest = str_cut(str_from(reference), '@', &label, &digest);
    _free_ char *text = str_dup(label);
    if (template_name_parse(text, &wanted, NULL) < 0)
        return NULL;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *each = json_array_get(templates, i);
        if (streq(json_text(each, "name"), wanted.name) && streq(json_text(each, "tag"), wanted.tag) &&
            (!has_digest || str_equal(digest, str_from(json_text(each, "digest")))))
            return each;
    }
    return NULL;
}

static void write_dockerfile(Buf *out, const json_t *base, const char *script) {
    json_auto_t *run = json_pack("[s, s, s]", "/bin/sh", "-ec", script);
    buf_printf(out, "FROM %s:%s\nUSER root\nRUN ", json_text(base, "name"), json_text(base, "tag"));
    json_append(out, run);
    buf_printf(out, "\nUSER %s\n", *json_text(base, "user") ? json_text(base, "user") : "root");
}

static void show_progress(Str line) {
    fprintf(stderr, "%.*s\n", (int)line.len, line.ptr);
}

static int build(const char *name, const json_t *base, Str dockerfile, uint64_t memory, Error *err) {
    char context[] = "/tmp/airlock-agent-XXXXXX"; /* stays empty */
    _strv_ Strv argv = {};
    _buf_ Buf digest = {};
    if (!mkdtemp(context))
        return fail_errno(err, "cannot make a folder in /tmp");
    STRV_ADD(&argv, "/proc/self/exe", "template", "build", name, context, "--file=-", "--no-cache",
             "--allow=group:packages");
    strv_addf(&argv, "--memory=%" PRIu64, MAX(memory, json_u64(base, "memory")));
    strv_addf(&argv, "--cpus=%" PRIu64, json_u64(base, "cpus"));
    strv_addf(&argv, "--disk=%" PRIu64, json_u64(base, "disk"));
    int r = subprocess_run(&(Subprocess){.argv = (const char *const *)argv.items,
                                         .input = dockerfile,
                                         .output = &digest,
                                         .on_line = show_progress,
                                         .timeout = DAY},
                           NULL);
    rmdir(context);
    return r < 0 ? fail(err, r, "cannot build the template \"%s\", for the reason above", name) : 0;
}

int agent_template_ensure(const char *agent, const json_t *preset, const char *base, bool rebuilds,
                          char **ret, Error *err) {
    json_auto_t *templates = NULL;
    _buf_ Buf dockerfile = {};
    uint64_t memory = 0;
    if (!*json_text(preset, "install")) {
        *ret = xstrdup(base);
        return 0;
    }
    TRY(*json_text(preset, "memory") ? parse_size(str_from(json_text(preset, "memory")), &memory, err) : 0);
    TRY(api_list("/v1/templates?", "templates", &templates, err));
    const json_t *found = find(templates, base);
    if (!found)
        return fail(err, -ENOENT,
                    "there is no template \"%.100s\"; see `airlock template ls`, or run `sudo airlock setup`",
                    base);

    /* The tag covers all that goes into it, so a new preset or a new base gives a new template. */
    write_dockerfile(&dockerfile, found, json_text(preset, "install"));
    _free_ char *inputs = xasprintf("%s %" PRIu64, json_text(found, "digest"), memory);
    _free_ char *name = xasprintf("agent-%s:%.40s-%.12s", agent, json_text(found, "name"),
                                  sha256_concat(str_from(inputs), buf_str(&dockerfile)).hex);
    if (rebuilds || !find(templates, name)) {
        log_line("installing %s in the template %s, which later runs will reuse", agent, name);
        TRY(build(name, found, buf_str(&dockerfile), memory, err));
    }
    *ret = TAKE(name);
    return 0;
}
