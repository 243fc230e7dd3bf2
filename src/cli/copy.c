#include "cli/copy.h"

#include <unistd.h>

#include "archive/pack.h"
#include "archive/unpack.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/sudo.h"
#include "cli/commands.h"
#include "client/client.h"
#include "copy/in_filter.h"
#include "copy/links.h"
#include "copy/out_filter.h"

static char *archive_path(const Copy *copy, const char *name) {
    return api_path("/v1/sandboxes/{}/archive?path={}&user={}&name={}&merge={}", copy->sandbox,
                    copy->guest_path, copy->user ?: "", name, copy->merge ? "true" : "false");
}

static int send_piece(void *client, Str *piece, Error *err) {
    return client_send_piece(client, *piece, err);
}

static int receive_piece(void *client, Str *piece, Error *err) {
    return client_read_piece(client, piece, err);
}

int copy_in(const Copy *copy, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *name = tar_base_name(copy->host_path), *path = archive_path(copy, name);
    bool is_link = !copy->merge && link_is_copied_as_link(copy->host_path);
    _free_ char *source = is_link ? xstrdup(copy->host_path) : realpath(copy->host_path, NULL);
    if (!source)
        return fail_errno(err, "cannot read %s", copy->host_path);

    _cleanup_(copy_in_filter_free) CopyInFilter filter = {};
    _cleanup_(tar_sources_free)
        TarSources sources = {.keeps_named_links = is_link, .filter = &(TarFilter){copy_in_judge, &filter}};
    STRV_ADD(&sources.paths, source);
    STRV_ADD(&sources.names, name);
    TRY(client_connect(&client, err));
    TRY(client_begin_upload(&client, "PUT", path, err));
    TRY(tar_pack_sources(&sources, (TarStream){send_piece, &client}, err));
    TRY(client_end_upload(&client, err));
    copy_in_filter_report(&filter);
    return 0;
}

/* Only the guest knows the name of its home, and a guest may not choose names here. So "~" is like ".". */
static char *name_on_host(const char *guest_path) {
    bool is_home = guest_path[0] == '~' && !guest_path[1 + strspn(guest_path + 1, "/")];
    return tar_base_name(is_home ? "." : guest_path);
}

/* NULL if the guest cannot examine it. */
static json_t *stat_in_guest(const Copy *copy, const char *guest_path) {
    _free_ char *path =
        api_path("/v1/sandboxes/{}/files/stat?path={}&user={}", copy->sandbox, guest_path, copy->user ?: "");
    json_t *file = NULL;
    api_call("GET", path, NULL, &file, &(Error){});
    return file;
}

/* The target, if the source is a link that is to be copied as one; see copy/links.h. The caller frees it. */
static char *link_to_copy_out(const Copy *copy, const char *name) {
    json_auto_t *file = copy->merge || streq(name, ".") ? NULL : stat_in_guest(copy, copy->guest_path);
    if (!streq(json_text(file, "type"), "link"))
        return NULL;
    _free_ char *followed = xasprintf("%s/", copy->guest_path);
    json_auto_t *folder = stat_in_guest(copy, followed);
    const char *target = json_text(file, "target");
    if (!folder)
        return NULL;
    if (link_target_is_plain(target))
        return xstrdup(target);
    log_line("copying the folder behind %s, as a sandbox may not make a link to %.200s on this host",
             copy->guest_path, target);
    return NULL;
}

static int receive_archive(const Copy *copy, const TarDestination *destination, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = archive_path(copy, "");
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", path, STR(""), err));
    return tar_unpack(destination, (TarStream){receive_piece, &client}, err);
}

int copy_out(const Copy *copy, Error *err) {
    TRY(link_check_destination(copy->host_path, err));
    _free_ char *name = name_on_host(copy->guest_path), *target = link_to_copy_out(copy, name);
    _cleanup_(copy_out_filter_free) CopyOutFilter filter = {};
    const TarDestination destination = {copy->host_path, name, copy->merge,
                                        &(TarFilter){copy_out_judge, &filter}, sudo_caller()};
    int r = target ? tar_unpack_link(&destination, target, err) : receive_archive(copy, &destination, err);
    copy_out_filter_finish(&filter);
    if (r >= 0 && target)
        log_line("%s is a link to %.200s; end it with a slash to copy the folder", copy->guest_path, target);
    return r;
}

/* The guest's side has no colon, so the host's may. */
static int split_pair(char *pair, bool inward, Copy *copy, Error *err) {
    char *colon = inward ? strrchr(pair, ':') : strchr(pair, ':');
    if (!colon || colon == pair || !colon[1])
        return fail(err, -EINVAL, "\"%.200s\" names only one path; write %s", pair,
                    inward ? "--copy HOST:GUEST" : "--out GUEST:HOST");
    *colon = '\0';
    copy->host_path = inward ? pair : colon + 1;
    copy->guest_path = inward ? colon + 1 : pair;
    return 0;
}

/* With no "." or "..", and a slash at each end. It need not exist. */
static char *absolute_path(const char *path) {
    _free_ char *folder = getcwd(NULL, 0), *whole = xasprintf("%s/%s", *path == '/' ? "" : folder ?: "", path);
    _free_ char *clean = path_clean(str_from(whole));
    return xasprintf("/%s%s", clean, *clean ? "/" : "");
}

/* An earlier --out could leave a link where a later one's destination is, and so redirect it. */
static int check_not_nested(const char *path, Strv *earlier, Error *err) {
    _free_ char *whole = absolute_path(path);
    for (size_t i = 0; i < earlier->count; i++) {
        Str rest = str_from(whole);
        if (str_strip_prefix(&rest, str_from(earlier->items[i])) && rest.len > 0)
            return fail(err, -EINVAL,
                        "%.200s lies inside an earlier --out; give it first, or put it elsewhere", path);
    }
    strv_add(earlier, str_from(whole));
    return 0;
}

/* With no `sandbox`, only checks. Every copy is tried, whichever fail. */
static int copy_each(const Args *args, bool inward, const char *sandbox, Error *err) {
    _strv_ Strv pairs = args_all(args, inward ? "copy" : "out"), destinations = {};
    int result = 0;
    for (size_t i = 0; i < pairs.count; i++) {
        Copy copy = {.sandbox = sandbox, .user = args_get(args, "user"), .merge = true};
        Error why;
        TRY(split_pair(pairs.items[i], inward, &copy, err));
        if (!inward)
            TRY(check_not_nested(copy.host_path, &destinations, err)
                    ?: link_check_destination(copy.host_path, err));
        if (inward && !path_exists(copy.host_path))
            return fail(err, -ENOENT, "there is no %s to copy; check the path before the colon",
                        copy.host_path);
        int r = !sandbox ? 0 : inward ? copy_in(&copy, &why) : copy_out(&copy, &why);
        if (r < 0 && result < 0)
            log_line("%s", err->message);
        if (r < 0)
            result = fail(err, r, "%s", why.message);
    }
    return result;
}

int copy_options_check(const Args *args, Error *err) {
    return copy_each(args, true, NULL, err) ?: copy_each(args, false, NULL, err);
}

int copy_options_in(const Args *args, const char *sandbox, Error *err) {
    return copy_each(args, true, sandbox, err);
}

int copy_options_out(const Args *args, const char *sandbox, Error *err) {
    return copy_each(args, false, sandbox, err);
}

/* As with scp, a slash before the colon makes it a local path. */
static size_t sandbox_length(const char *operand) {
    size_t length = strcspn(operand, ":/");
    return operand[length] == ':' ? length : 0;
}

static int cp(const Args *args, Error *err) {
    const char *from = args->operands.items[0], *to = args->operands.items[1];
    bool inward = sandbox_length(to) > 0;
    if (inward == (sandbox_length(from) > 0))
        return fail(err, -EINVAL, "exactly one side must be in a sandbox; write that one as ID:PATH");

    const char *guest = inward ? to : from, *path = guest + sandbox_length(guest) + 1;
    _free_ char *sandbox = str_dup((Str){guest, sandbox_length(guest)});
    const Copy copy = {sandbox, args_get(args, "user"), *path ? path : ".", inward ? from : to, false};
    return inward ? copy_in(&copy, err) : copy_out(&copy, err);
}

const CliCommand cp_command = {
    .name = "cp",
    .operands = "SRC DST",
    .summary = "Copy a file or a folder to or from a sandbox; write the sandbox side as ID:PATH",
    .example = "airlock cp ./app work:/home/user",
    .options = {user_options},
    .run = cp,
};
