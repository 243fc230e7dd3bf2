#include "protocol/grant.h"

int grant_open(Grants *grants, GrantLink *grant, Message *request) {
    grant->fd = TRY(message_take_fd(request, 0));
    STR_COPY(grant->sandbox, str_from(json_text(request->body, "sandbox")));
    const GrantLink *earlier;
    LIST_FOREACH(earlier, grants, link)
        if (streq(earlier->sandbox, grant->sandbox))
            shutdown(earlier->fd, SHUT_RDWR);
    LIST_INSERT_HEAD(grants, grant, link);
    return 0;
}

int grant_find(const Grants *grants, const Message *request, GrantLink **ret, Error *err) {
    LIST_FOREACH(*ret, grants, link)
        if (streq((*ret)->sandbox, json_text(request->body, "sandbox")))
            return 0;
    return fail(err, -ENOENT, "the sandbox's gateway is not connected");
}

void grant_close(GrantLink *grant) {
    LIST_REMOVE(grant, link);
}
