#include "template/dockerfile/remote.h"

#include "base/alloc.h"
#include "http/url.h"
#include "image/stock.h"

#define HEX_DIGITS "0123456789abcdef"

typedef struct {
    Str address, query, fragment;
} Parts;

static Parts split(const char *source) {
    Parts parts;
    str_cut(str_from(source), '#', &parts.address, &parts.fragment);
    str_cut(parts.address, '?', &parts.address, &parts.query);
    return parts;
}

RemoteKind remote_kind(const char *source) {
    Str rest = split(source).address, user, host;
    if (str_strip_prefix(&rest, STR("https://")) || str_strip_prefix(&rest, STR("http://")))
        return str_has(rest, '/') && str_strip_suffix(&rest, STR(".git")) ? REMOTE_REPOSITORY : REMOTE_FILE;
    if (str_strip_prefix(&rest, STR("ssh://")) || str_strip_prefix(&rest, STR("git://")))
        return REMOTE_REPOSITORY;
    bool is_like_scp = str_cut(rest, '@', &user, &rest) && str_cut(rest, ':', &host, &rest) &&
                       str_is_word(user, "-_") && str_is_word(host, "-.");
    return is_like_scp ? REMOTE_REPOSITORY : REMOTE_NONE;
}

/* Consumes `arguments`. */
static json_t *new_download(const char *script, json_t *arguments, bool is_pinned) {
    Str text = stock_file(script);
    json_t *argv = json_pack("[s, s, s%, s]", "/bin/sh", "-c", text.ptr, text.len, "ADD");
    json_array_extend(argv, arguments);
    json_decref(arguments);
    return json_pack("{so, sb}", "argv", argv, "pinned", is_pinned);
}

/* The last part of the URL's path, or what BuildKit calls a file that has none. */
static json_t *file_name(const char *source) {
    _buf_ Buf path = {};
    Str host, encoded;
    str_cut(split(strstr(source, "://") + 3).address, '/', &host, &encoded);
    url_decode(&path, encoded);
    _free_ char *name = xstrdup("__unnamed__");
    for (Str rest = str_from(buf_cstr(&path)), part; str_next(&rest, '/', &part);) {
        if (part.len == 0 || str_equal(part, STR(".")) || str_equal(part, STR("..")))
            continue;
        free(name);
        name = str_dup(part);
    }
    return json_lossy(str_from(name));
}

static int describe_file(const char *source, const char *checksum, json_t **ret, Error *err) {
    Str digits = str_from(checksum);
    if (*checksum && (!str_strip_prefix(&digits, STR("sha256:")) || digits.len != 64 ||
                      digits.ptr[strspn(digits.ptr, HEX_DIGITS)]))
        return fail(err, -EINVAL, "--checksum=%.80s is malformed; write sha256: and 64 hex digits", checksum);
    *ret = new_download("build/add-file", json_pack("[s, o, s]", source, file_name(source), digits.ptr),
                        *checksum);
    return 0;
}

static bool is_whole_commit(const char *text) {
    size_t length = strlen(text);
    return (length == 40 || length == 64) && strspn(text, HEX_DIGITS) == length;
}

/* Two places may give the same option only if they agree. An empty value gives nothing. */
static int set_option(json_t *options, const char *name, const char *prefix, Str value, Error *err) {
    _buf_ Buf text = {};
    if (value.len == 0)
        return 0;
    str_strip_prefix(&value, str_from(prefix));
    buf_append(&text, str_from(prefix));
    url_decode(&text, value);
    if (json_object_get(options, name) && !streq(json_text(options, name), buf_cstr(&text)))
        return fail(err, -EINVAL, "the repository is given more than one %s; keep one", name);
    return json_object_set_new(options, name, json_lossy(str_from(buf_cstr(&text))));
}

static int read_query(Str query, json_t *options, Error *err) {
    static const struct Parameter {
        const char *name, *option, *prefix;
        bool is_switch;
    } parameters[] = {
        {"ref", "ref"},
        {"branch", "ref", "refs/heads/"},
        {"tag", "ref", "refs/tags/"},
        {"subdir", "subdir"},
        {"checksum", "checksum"},
        {"commit", "checksum"},
        {"mtime", "mtime"},
        {"keep-git-dir", "keep-git-dir", .is_switch = true},
        {"submodules", "submodules", .is_switch = true},
        {"fetch-by-commit", "fetch-by-commit", .is_switch = true},
        {},
    };
    for (Str pair, name, value; str_next(&query, '&', &pair);) {
        const struct Parameter *known = parameters;
        str_cut(pair, '=', &name, &value);
        while (known->name && !str_equal(name, str_from(known->name)))
            known++;
        if (!known->name)
            return fail(err, -EINVAL,
                        "a repository takes no \"%.*s\"; use ref, branch, tag, subdir or checksum",
                        STR_ARG(name));
        if (known->is_switch)
            value = value.len == 0 || str_has(STR("1tT"), value.ptr[0]) ? STR("true") : STR("false");
        TRY(set_option(options, known->option, known->prefix, value, err));
    }
    return 0;
}

/* The fragment is REF, or REF:FOLDER. */
static int describe_repository(const char *source, const char *given_checksum, bool keeps_git_folder,
                               json_t **ret, Error *err) {
    json_auto_t *options = json_object();
    Parts parts = split(source);
    Str in_fragment, subdir;
    str_cut(parts.fragment, ':', &in_fragment, &subdir);
    TRY(set_option(options, "ref", NULL, in_fragment, err));
    TRY(set_option(options, "subdir", NULL, subdir, err));
    TRY(set_option(options, "checksum", NULL, str_from(given_checksum), err));
    TRY(set_option(options, "keep-git-dir", NULL, keeps_git_folder ? STR("true") : STR(""), err));
    TRY(read_query(parts.query, options, err));

    const char *checksum = json_text(options, "checksum"),
               *ref = json_text(options,
                                streq(json_text(options, "fetch-by-commit"), "true") ? "checksum" : "ref");
    if (checksum[strspn(checksum, HEX_DIGITS)])
        return fail(err, -EINVAL, "--checksum=%.80s is malformed; give a commit's id, or the start of it",
                    checksum);
    *ret = new_download("build/add-repository",
                        json_pack("[s%, s, s, s, s, s]", parts.address.ptr, parts.address.len, ref,
                                  json_text(options, "subdir"), checksum, json_text(options, "keep-git-dir"),
                                  json_text(options, "submodules")),
                        is_whole_commit(ref) || is_whole_commit(checksum));
    return 0;
}

int remote_describe(const char *source, const char *checksum, bool keeps_git_folder, json_t **ret,
                    Error *err) {
    return remote_kind(source) == REMOTE_FILE
               ? describe_file(source, checksum, ret, err)
               : describe_repository(source, checksum, keeps_git_folder, ret, err);
}
