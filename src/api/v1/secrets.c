#include "api/pagination.h"
#include "api/v1/v1.h"
#include "sandbox/host_calls.h"

int v1_set_secret(Request *request, Error *err) {
    json_t *description;
    if (json_object_get(request->json, "source") && request->caller.role != ROLE_OPERATOR)
        return fail(
            err, -EACCES,
            "a file or a command of the host is the operator's alone; run it as root on the server's host");
    TRY(vault_ask("secret.set", request->caller.tenant, request->parameters.items[0],
                  json_pack("{sO}", "secret", request->json), &description, err));
    return respond(request, 200, description);
}

int v1_usable_secrets(const Caller *caller, json_t **ret, Error *err) {
    json_auto_t *usable = json_array(), *last = NULL;
    for (size_t count = 1; count > 0;) {
        json_auto_t *reply = NULL;
        json_t *secret;
        TRY(vault_ask("secret.list", caller->tenant, json_text(last, "name"), NULL, &reply, err));
        json_array_foreach(json_object_get(reply, "secrets"), count, secret) {
            if (caller_may_use_secret(caller, json_text(secret, "name")))
                json_array_append(usable, secret);
            json_decref(last);
            last = json_incref(secret);
        }
    }
    *ret = TAKE(usable);
    return 0;
}

int v1_list_secrets(Request *request, Error *err) {
    json_t *usable;
    TRY(v1_usable_secrets(&request->caller, &usable, err));
    return respond_page(request, "secrets", usable, "name", "", err);
}

int v1_remove_secret(Request *request, Error *err) {
    return vault_ask("secret.remove", request->caller.tenant, request->parameters.items[0], NULL, NULL, err);
}

int v1_rotate_master_key(Request *request, Error *err) {
    return vault_call("key.rotate", &(Message){}, NULL, err);
}

int v1_save_profile(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    const char *name;
    json_t *ttl = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    TRY(json_extract(request->json, err, "{ss, s?o !}", "name", &name, "ttl", &ttl));
    _message_ Message
        reply = {},
        call = {.body = json_pack(
                    "{ss, ss, sO*, sO*}", "tenant", sandbox->spec.tenant, "name", name, "ttl", ttl, "secrets",
                    json_object_get(json_object_get(spec_terms(&sandbox->spec), "policy"), "secrets"))};
    message_add_fd(&call, TRY(part_open(&sandbox->folder, PART_COOKIES, err)));
    TRY(vault_call("profile.save", &call, &reply, err));
    sandbox_audit(sandbox, "profile", json_pack("{ss}", "secret", name), NULL);
    return respond(request, 200, TAKE(reply.body));
}
