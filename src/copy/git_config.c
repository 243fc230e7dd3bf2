#include "copy/git_config.h"

#include <fnmatch.h>

#include "copy/git.h"

/* Any tool may keep a token in a section of its own, so only git's are let through. */
static const char *const public_sections[] = {
    "advice", "am",        "apply",     "author",  "blame",      "branch",  "checkout", "color",
    "commit", "committer", "core",      "diff",    "extensions", "feature", "fetch",    "filter",
    "gc",     "grep",      "i18n",      "include", "includeif",  "index",   "init",     "lfs",
    "log",    "merge",     "pack",      "pull",    "push",       "rebase",  "receive",  "remote",
    "rerere", "status",    "submodule", "tag",     "url",        "user"};

/* These may hold a secret, or make sense only on the host. */
static const char *const private_names[] = {"*pass*", "*token*", "*secret*",   "*key*",
                                            "*auth",  "*proxy*", "sshcommand", "fsmonitor"};

int git_config_read(const char *path, Buf *settings, Error *err) {
    return git_run((GitRepository){GIT_NO_REPOSITORY},
                   ARGV("config", "--file", path, "--no-includes", "--list", "-z"), settings, err);
}

static size_t length_before(Str text, const char *stops) {
    size_t length = 0;
    while (length < text.len && !strchr(stops, text.ptr[length]))
        length++;
    return length;
}

/* `url` begins after "://". For ssh the user's name is needed, and is no secret. Over HTTP it is often the
 * token, and a query may hold one too. */
static void append_public_url(Str url, bool is_ssh, Buf *out) {
    const char *at = memrchr(url.ptr, '@', length_before(url, "/"));
    Str user = {url.ptr, at ? (size_t)(at - url.ptr) : 0}, rest = str_skip(url, at ? user.len + 1 : 0);
    if (at && is_ssh) {
        buf_append(out, str_head(user, length_before(user, ":")));
        buf_append(out, STR("@"));
    }
    buf_append(out, str_head(rest, length_before(rest, "?")));
}

bool urls_strip_credentials(Str text, Buf *out) {
    size_t whole = buf_len(out) + text.len;
    for (const char *mark; text.len > 0 && (mark = memmem(text.ptr, text.len, "://", 3));) {
        Str before = str_head(text, (size_t)(mark - text.ptr) + 3), rest = str_skip(text, before.len);
        Str url = str_head(rest, length_before(rest, " \t\r\n"));
        buf_append(out, before);
        append_public_url(url, str_strip_suffix(&before, STR("ssh://")), out);
        text = str_skip(rest, url.len);
    }
    buf_append(out, text);
    return buf_len(out) != whole;
}

static bool matches_any(Str word, const char *const *patterns, size_t count) {
    _free_ char *text = str_dup(word);
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

/* Returns whether it has left out credentials. */
static bool append_quoted(Buf *file, Str text) {
    _buf_ Buf public = {};
    bool has_stripped = urls_strip_credentials(text, &public);
    buf_append(file, STR("\""));
    for (Str rest = buf_str(&public); rest.len > 0; rest = str_skip(rest, 1)) {
        if (str_has(STR("\"\\\n"), rest.ptr[0]))
            buf_append(file, STR("\\"));
        buf_append(file, rest.ptr[0] == '\n' ? STR("n") : str_head(rest, 1));
    }
    buf_append(file, STR("\""));
    return has_stripped;
}

bool git_config_write_public(Str settings, Buf *file) {
    bool has_left_out = false;
    Str last_group = STR("");
    for (Str setting, key, value, section, subsection; str_next(&settings, '\0', &setting);) {
        /* A key is SECTION.NAME or SECTION.SUBSECTION.NAME, and only the subsection may hold dots. */
        bool has_value = str_cut(setting, '\n', &key, &value);
        const char *dot = key.len ? memrchr(key.ptr, '.', key.len) : NULL;
        Str group = str_head(key, dot ? (size_t)(dot - key.ptr) : 0), name = str_skip(key, group.len + 1);
        bool has_subsection = str_cut(group, '.', &section, &subsection);
        if (!str_is_word(name, "-") || !matches_any(section, public_sections, COUNT(public_sections)) ||
            matches_any(name, private_names, COUNT(private_names))) {
            has_left_out = true;
            continue;
        }

        if (!str_equal(group, last_group)) {
            buf_printf(file, "[%.*s%s", STR_ARG(section), has_subsection ? " " : "");
            has_left_out |= has_subsection && append_quoted(file, subsection);
            buf_append(file, STR("]\n"));
            last_group = group;
        }
        buf_printf(file, "\t%.*s%s", (int)name.len, name.ptr, has_value ? " = " : "");
        if (str_is_word(value, "-_./*+"))
            buf_append(file, value);
        else if (has_value)
            has_left_out |= append_quoted(file, value);
        buf_append(file, STR("\n"));
    }
    return has_left_out;
}

bool git_config_write_format(Str untrusted, Buf *file) {
    static const char *const formats[] = {"objectformat = sha256", "refstorage = reftable"};
    _buf_ Buf found = {};
    FOR_EACH(format, formats)
        for (Str rest = untrusted, line; str_next(&rest, '\n', &line);)
            if (str_equal_nocase(str_trim(line), str_from(*format))) {
                buf_printf(&found, "\t%s\n", *format);
                break;
            }
    if (buf_len(&found) > 0)
        buf_printf(file, "[core]\n\trepositoryformatversion = 1\n[extensions]\n%s", buf_cstr(&found));
    return buf_len(&found) > 0;
}
