#include "launcher/join.h"

#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/text.h"
#include "http/url.h"
#include "protocol/fleet_tls.h"
#include "store/state_folder.h"

#define TOKEN_VARIABLE "AIRLOCK_JOIN_TOKEN"
#define CA_WAIT (10 * MINUTE)
#define CA_POLL (1 * SEC)
#define MAX_TOKEN (8 * KIB)

static int set_name(const char *given, Membership *membership, Error *err) {
    char own[256] = "";
    gethostname(own, sizeof(own) - 1);
    for (char *at = own; *at; at++)
        *at = to_lower(*at);
    const char *name = given ?: *membership->name ? membership->name : own;
    if (*membership->name && !streq(name, membership->name))
        return fail(err, -EINVAL, "%s has joined as the node %s, and keeps that name; leave --node out",
                    home_path(), membership->name);
    TRY(node_name_check(str_from(name), err));
    memmove(membership->name, name, strlen(name) + 1);
    return 0;
}

static int set_listen(const char *given, const Config *config, Membership *membership, Error *err) {
    ListenAddress address = config->listen;
    TRY(given ? listen_address_parse(str_from(given), &address, err) : 0);
    if (address.port)
        snprintf(membership->listen, sizeof(membership->listen),
                 address_is_ipv4(&address.address) ? "%s:%u" : "[%s]:%u",
                 address_format(&address.address).text, address.port);
    return *membership->listen
               ? 0
               : fail(err, -EINVAL,
                      "the control servers have to reach a node; add --listen, as in --listen 0.0.0.0:7448");
}

/* What is deleted belongs with the home's own master key, or with a fleet that it has left. */
static int clear_home(Error *err) {
    if (store_has_users_data())
        return fail(
            err, -EEXIST,
            "%s has sandboxes, templates, volumes, secrets or backups of its own; move them into the fleet "
            "with `airlock "
            "control --import`, or join from another home",
            home_path());
    int r = remove_tree(AT_FDCWD, HOME_VAULT) ?: remove_tree(AT_FDCWD, HOME_NODE_CERTIFICATE) ?: store_forget_objects();
    return r < 0 ? fail_code(err, r, "cannot clear %s", home_path()) : 0;
}

int join_prepare(const ServeOptions *options, const Config *config, int token, Error *err) {
    Membership membership = {}, before;
    bool is_new = !home_is_node();
    if (is_new && !options->join)
        return options->node || options->service_account
                   ? fail(err, -EINVAL, "--%s is for a node of a fleet; add --join URL",
                          options->node ? "node" : "service-account")
                   : 0;
    TRY(is_new ? 0 : membership_read(&membership, err));
    before = membership;
    if (options->join) {
        TRY(url_parse_web(str_from(options->join), &(WebUrl){}, err));
        if (!STR_COPY(membership.url, str_from(options->join)))
            return fail(err, -EINVAL, "that URL is too long; give the one that clients use");
    }
    TRY(set_name(options->node, &membership, err));
    TRY(set_listen(options->listen, config, &membership, err));
    if (is_new) {
        _cleanup_(mapping_free) Str text = {};
        TRY(memfd_map(token, &text));
        if (text.len == 0)
            return fail(err, -EINVAL,
                        "joining needs a token; put what `airlock node token` prints in " TOKEN_VARIABLE
                        ", which sudo drops unless given -E");
        TRY(join_token_parse(text, &(JoinToken){}, err) ?: clear_home(err));
    }
    membership.is_pod = options->service_account;
    bool has_changed = before.is_pod != membership.is_pod || !streq(before.url, membership.url) ||
                       !streq(before.listen, membership.listen);
    TRY(has_changed ? membership_write(&membership, err) : 0);
    return is_new;
}

void join_undo(void) {
    unlink(HOME_MEMBERSHIP);
}

/* The membership goes last. If this is interrupted, the next start learns again that it has been removed. */
void join_forget_fleet(void) {
    FOR_EACH(path, ((const char *[]){HOME_JAILS, HOME_WORK_IMAGE, HOME_STATE, HOME_MEMBERSHIP}))
        remove_tree(AT_FDCWD, *path);
}

static int append_file(const char *folder, const char *name, Buf *out, Error *err) {
    _free_ char *path = xasprintf("%s/%s", folder, name);
    _buf_ Buf text = {};
    int r = text_read_file(path, MAX_TOKEN, &text, err);
    Str line = str_trim(str_head(buf_str(&text), strcspn(buf_cstr(&text), "\r\n")));
    buf_append(out, line);
    if (r < 0 || line.len == 0)
        return fail(err, -ENOENT, "cannot use %s: %s", path, r < 0 ? error_text(r) : "it is empty");
    return 0;
}

static int await_ca(const char *folder, int signals, Buf *out, Error *err) {
    usec_t deadline = after(CA_WAIT);
    for (bool has_logged = false; append_file(folder, "ca", out, err) < 0; has_logged = true) {
        if (clock_now() >= deadline)
            return fail_context(err, -ENOENT,
                                "no control server has published the fleet's CA; see their logs");
        if (!has_logged)
            log_line("waiting for a control server to publish the fleet's CA in %s/ca", folder);
        if (fd_wait(signals, POLLIN, after(CA_POLL)) == 0)
            return fail(err, -ECANCELED, "stopped before the node had joined");
    }
    return 0;
}

/* The account's token is read last, since it expires. */
static int make_pods_token(const char *folder, int signals, Buf *token, Error *err) {
    _buf_ Buf ca = {};
    TRY(await_ca(folder, signals, &ca, err));
    buf_append(token, STR(JOIN_TOKEN_PREFIX));
    TRY(append_file(folder, "token", token, err));
    buf_printf(token, ".%s", buf_cstr(&ca));
    if (join_token_parse(buf_str(token), &(JoinToken){}, NULL) < 0)
        return fail(err, -EINVAL,
                    "%s must have a service account's `token`, and the fleet's `ca`; mount both there",
                    folder);
    return 0;
}

int join_take_token(const ServeOptions *options, int signals, Error *err) {
    _buf_ Buf token = {};
    char *variable = getenv(TOKEN_VARIABLE);
    if (options->service_account)
        TRY(make_pods_token(options->service_account, signals, &token, err));
    else
        buf_append(&token, str_from(variable));
    if (variable)
        explicit_bzero(variable, strlen(variable));
    int fd = memfd_create_readonly("token", buf_str(&token));
    return fd < 0 ? fail_code(err, fd, "cannot copy the join token into memory") : fd;
}
