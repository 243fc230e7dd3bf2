#include "policy/git.h"

#include <unictype.h>
#include <unistr.h>

#include <fnmatch.h>

#include "base/alloc.h"

#include "policy/path.h"

enum {
    LENGTH_DIGITS = 4,
    MAX_REF = 1024,
    MAX_REPOSITORY = 512,
    BAND_SIZE = 32 * KIB,
};

/* git-lfs adds ".git" to a remote that lacks it. Servers choose where their objects are, so this has the
 * places that GitLab, Gitea and their like use too. */
static GitService lfs_service(Str method, Str path, Str query, Str *repository) {
    static const Str roots[] = {STR(".git/info/lfs/"), STR(".git/gitlab-lfs/")};
    static const struct {
        const char *method, *glob;
        GitService service;
        bool has_query;
    } shapes[] = {
        {"POST", "/objects/batch", GIT_LFS_BATCH},   {"GET", "/objects/*", GIT_LFS_DOWNLOAD},
        {"GET", "/objects/*/*", GIT_LFS_DOWNLOAD},   {"GET", "/locks", GIT_LFS_DOWNLOAD, true},
        {"POST", "/locks/verify", GIT_PUSH}, /* changes nothing, and comes before each push */
        {"PUT", "/objects/*", GIT_LFS_UPLOAD},       {"PUT", "/objects/*/*", GIT_LFS_UPLOAD},
        {"POST", "/**/verify", GIT_LFS_UPLOAD},      {"POST", "/locks", GIT_LFS_UPLOAD},
        {"POST", "/locks/*/unlock", GIT_LFS_UPLOAD},
    };
    FOR_EACH(root, roots) {
        const char *found = path.len ? memmem(path.ptr, path.len, root->ptr, root->len) : NULL;
        if (!found)
            continue;
        Str name = str_head(path, (size_t)(found - path.ptr)),
            rest = str_skip(path, name.len + root->len - 1);
        FOR_EACH(shape, shapes) {
            if (str_equal(method, str_from(shape->method)) && (query.len == 0 || shape->has_query) &&
                path_matches_glob(str_from(shape->glob), rest, false)) {
                *repository = name;
                return shape->service;
            }
        }
    }
    return GIT_NONE;
}

GitService git_service(Str method, Str path, Str query, Str *repository) {
    static const struct {
        const char *method, *suffix, *query;
        GitService service;
    } shapes[] = {
        {"GET", "/info/refs", "service=git-upload-pack", GIT_FETCH},
        {"POST", "/git-upload-pack", "", GIT_FETCH},
        {"GET", "/info/refs", "service=git-receive-pack", GIT_PUSH},
        {"POST", "/git-receive-pack", "", GIT_PUSH},
    };
    FOR_EACH(shape, shapes) {
        if (str_equal(method, str_from(shape->method)) && str_equal(query, str_from(shape->query)) &&
            str_strip_suffix(&path, str_from(shape->suffix))) {
            str_strip_suffix(&path, STR(".git"));
            *repository = path;
            return shape->service;
        }
    }
    return lfs_service(method, path, query, repository);
}

/* Go's servers match a key in any case, even outside ASCII. Rails reads a body of another type as a form. */
bool git_batch_only_downloads(const HttpHead *request, Str body) {
    json_auto_t *batch = NULL;
    Str type, parameters;
    str_cut(http_field(request, STR("Content-Type")), ';', &type, &parameters);
    if (!str_equal(type, STR("application/vnd.git-lfs+json")) ||
        http_field_count(request, STR("Content-Type")) > 1 ||
        http_field(request, STR("Content-Encoding")).ptr || json_parse_object(body, &batch, NULL) < 0)
        return false;
    const char *key;
    json_t *value;
    json_object_foreach(batch, key, value)
        if (key[strspn(key, "abcdefghijklmnopqrstuvwxyz_")])
            return false;
    return streq(json_text(batch, "operation"), "download");
}

/* Some servers trim it, and so reach a repository under a name that no rule has. `text` is UTF-8. */
static bool has_space_at_an_end(Str text) {
    ucs4_t first, last;
    const uint8_t *start = (const uint8_t *)text.ptr;
    u8_mbtouc(&first, start, text.len);
    u8_prev(&last, start + text.len, start);
    return uc_is_property_white_space(first) || uc_is_property_white_space(last);
}

/* Git quotes the path, and git-lfs may not. Nothing that a shell or git itself would expand is accepted. */
static bool take_repository(Str path, GitCommand *command) {
    bool is_quoted = str_strip_prefix(&path, STR("'"));
    if ((is_quoted && !str_strip_suffix(&path, STR("'"))) || path.len > MAX_REPOSITORY || !str_is_utf8(path))
        return false;
    for (size_t i = 0; i < path.len; i++)
        if (!str_is_word((Str){&path.ptr[i], 1}, "/-_.~+@%") &&
            !(is_quoted && (path.ptr[i] == ' ' || (uint8_t)path.ptr[i] >= 0x80)))
            return false;

    command->is_rooted = str_strip_prefix(&path, STR("/"));
    command->is_rooted |= !str_strip_prefix(&path, STR("~/")) && path.len > 0 && path.ptr[0] == '~';
    str_strip_suffix(&path, STR("/"));
    str_strip_suffix(&path, STR("/.git"));
    command->repository = path;
    for (bool has_more = true; has_more;) {
        Str segment;
        has_more = str_cut(path, '/', &segment, &path);
        if (segment.len == 0 || str_equal(segment, STR(".")) || str_equal(segment, STR("..")) ||
            has_space_at_an_end(segment))
            return false;
    }
    return command->repository.ptr[0] != '-';
}

GitCommand git_parse_command(Str text) {
    static const struct {
        const char *before, *after;
        GitService service;
    } shapes[] = {
        {"git-upload-pack ", "", GIT_FETCH},
        {"git upload-pack ", "", GIT_FETCH},
        {"git-receive-pack ", "", GIT_PUSH},
        {"git receive-pack ", "", GIT_PUSH},
        {"git-lfs-authenticate ", " download", GIT_LFS_DOWNLOAD},
        {"git-lfs-authenticate ", " upload", GIT_LFS_UPLOAD},
        {"git-lfs-transfer ", " download", GIT_LFS_DOWNLOAD},
        {"git-lfs-transfer ", " upload", GIT_LFS_UPLOAD},
    };
    FOR_EACH(shape, shapes) {
        GitCommand command = {shape->service};
        Str path = text;
        if (str_strip_prefix(&path, str_from(shape->before)) &&
            str_strip_suffix(&path, str_from(shape->after)) && take_repository(path, &command))
            return command;
    }
    return (GitCommand){};
}

bool git_may_push(const HttpHead *request) {
    _strv_ Strv interpretations = {};
    request_path_interpretations(request, &interpretations);
    for (size_t i = 0; i < interpretations.count; i++)
        if (path_matches_glob(STR("/**/git-receive-pack"), str_from(interpretations.items[i]), true))
            return true;
    return false;
}

/* The rules of git-check-ref-format(1) that stop one name from standing for another. */
bool git_is_ref(Str name) {
    static const char *const forbidden[] = {"..", "//", "/.", "@{", " ", "~", "^", ":", "?", "[", "\\"};
    FOR_EACH(text, forbidden)
        if (memmem(name.ptr, name.len, *text, strlen(*text)))
            return false;
    return name.len > 0 && name.len <= MAX_REF && name.ptr[name.len - 1] != '/' && !str_has_control(name) &&
           str_is_utf8(name);
}

bool git_ref_matches(const char *pattern, const char *ref, bool any_case) {
    _free_ char *whole = xasprintf("%s%s", strncmp(pattern, "refs/", 5) == 0 ? "" : "refs/heads/", pattern);
    return fnmatch(whole, ref, any_case ? FNM_CASEFOLD : 0) == 0;
}

static bool take_object_id(Str *line, bool *is_zero) {
    Str id;
    str_cut(*line, ' ', &id, line);
    *is_zero = true;
    for (size_t i = 0; i < id.len; i++) {
        if (hex_digit(id.ptr[i]) < 0)
            return false;
        *is_zero &= id.ptr[i] == '0';
    }
    return id.len == 40 || id.len == 64;
}

/* Returns what is wrong with it, if anything. */
static const char *take_command(Str line, GitPush *push) {
    Str capabilities;
    bool is_zero;
    str_strip_suffix(&line, STR("\n"));
    str_cut(line, '\0', &line, &capabilities);
    for (Str name; str_next(&capabilities, ' ', &name);) {
        push->wants_sideband |= str_equal(name, STR("side-band-64k"));
        push->wants_report |= str_strip_prefix(&name, STR("report-status"));
    }
    if (str_equal(line, STR("push-cert")))
        return "it is signed";
    if (str_strip_prefix(&line, STR("shallow ")))
        return take_object_id(&line, &is_zero) && line.len == 0 ? NULL : "a line of it is malformed";
    for (int ids = 2; ids > 0; ids--)
        if (!take_object_id(&line, &is_zero))
            return "a line of it is malformed";
    if (!git_is_ref(line) || !str_equal(str_head(line, 5), STR("refs/")))
        return "it names a malformed ref";
    strv_add(&push->refs, line);
    buf_put_uint(&push->is_deletion, is_zero, 1);
    return NULL;
}

void git_push_free(GitPush *push) {
    strv_free(&push->refs);
    buf_free(&push->is_deletion);
}

json_t *git_push_describe(const GitPush *push, size_t limit) {
    Strv refs = {push->refs.items, MIN(push->refs.count, limit)};
    _strv_ Strv deleted = {};
    for (size_t i = 0; i < push->refs.count && deleted.count < limit; i++)
        if (git_push_deletes(push, i))
            STRV_ADD(&deleted, push->refs.items[i]);
    return json_pack("{so*, so*}", "refs", refs.count ? json_from_strv(&refs) : NULL, "deletes",
                     deleted.count ? json_from_strv(&deleted) : NULL);
}

static int take_length(Reader *reader) {
    Str digits = read_bytes(reader, LENGTH_DIGITS);
    int length = 0;
    for (size_t i = 0; i < digits.len; i++)
        length = length * 16 + TRY(hex_digit(digits.ptr[i]));
    return length;
}

bool git_parse_push(Str body, bool is_whole, GitPush *push) {
    Reader reader = {.rest = str_skip(str_head(body, GIT_MAX_COMMANDS), push->parsed)};
    for (int length; !push->unreadable && (length = take_length(&reader)) != 0;) {
        Str line = length > LENGTH_DIGITS ? read_bytes(&reader, (size_t)length - LENGTH_DIGITS) : STR("");
        if (reader.failed)
            break;
        push->unreadable = take_command(line, push);
        push->parsed += LENGTH_DIGITS + line.len;
    }

    /* With no command it is git's probe, after which nothing may come. */
    bool is_probe = !reader.failed && push->refs.count == 0;
    if (!push->unreadable && is_probe && reader.rest.len > 0)
        push->unreadable = "it goes on after its end";
    if (!push->unreadable && reader.failed && (is_whole || body.len >= GIT_MAX_COMMANDS))
        push->unreadable = is_whole ? "it ends early" : "its commands exceed 1 MiB";
    return push->unreadable || (!reader.failed && (is_whole || !is_probe));
}

static void put_packet(Buf *out, Str band, Str payload) {
    buf_printf(out, "%04zx", LENGTH_DIGITS + band.len + payload.len);
    buf_append(out, band);
    buf_append(out, payload);
}

void git_write_refusal(Buf *out, const GitPush *push, const char *reason) {
    _buf_ Buf report = {};
    put_packet(&report, STR(""), STR("unpack ok\n"));
    for (size_t i = 0; i < push->refs.count; i++) {
        _free_ char *line = xasprintf("ng %s airlock: %s\n", push->refs.items[i], reason);
        put_packet(&report, STR(""), str_from(line));
    }
    buf_append(&report, STR("0000"));
    if (!push->wants_sideband) {
        buf_append(out, buf_str(&report));
        return;
    }
    for (Str rest = buf_str(&report); rest.len; rest = str_skip(rest, BAND_SIZE))
        put_packet(out, STR("\1"), str_head(rest, BAND_SIZE));
    buf_append(out, STR("0000"));
}
