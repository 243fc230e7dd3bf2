#include "launcher/join.h"

#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/memfd.h"
#include "http/url.h"
#include "protocol/fleet_tls.h"
#include "store/state_folder.h"

#define TOKEN_VARIABLE "AIRLOCK_JOIN_TOKEN"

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

int join_prepare(const ServeOptions *options, const Config *config, Error *err) {
    Membership membership = {}, before;
    bool is_new = !home_is_node();
    if (is_new && !options->join)
        return options->node ? fail(err, -EINVAL, "--node names a node of a fleet; add --join URL") : 0;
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
        const char *token = getenv_nonempty(TOKEN_VARIABLE);
        if (!token)
            return fail(err, -EINVAL,
                        "joining needs a token; put what `airlock node token` prints in " TOKEN_VARIABLE
                        ", which sudo drops unless given -E");
        TRY(join_token_parse(str_from(token), &(JoinToken){}, err) ?: clear_home(err));
    }
    bool has_changed = !streq(before.url, membership.url) || !streq(before.listen, membership.listen);
    TRY(has_changed ? membership_write(&membership, err) : 0);
    return is_new;
}

void join_undo(void) {
    unlink(HOME_MEMBERSHIP);
}

int join_take_token(Error *err) {
    char *token = getenv(TOKEN_VARIABLE);
    int fd = memfd_create_readonly("token", str_from(token));
    if (token)
        explicit_bzero(token, strlen(token));
    return fd < 0 ? fail_code(err, fd, "cannot copy the join token into memory") : fd;
}
