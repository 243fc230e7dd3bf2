#include "gateway/credentials.h"

#include "base/alloc.h"
#include "http/url.h"

static size_t precedence(const Credential *credential) {
    const Destination *destination = &credential->destination;
    return pattern_specificity(&destination->pattern) * sizeof(destination->path) + strlen(destination->path);
}

static int add(Credentials *credentials, const json_t *secret, const char *where, Error *err) {
    Credential credential = {};
    _buf_ Buf value = {};
    TRY(destination_parse(str_from(where), &credential.destination, err));
    STR_COPY(credential.name, str_from(json_text(secret, "name")));
    credential.header =
        str_dup(destination_header(&credential.destination, str_from(json_text(secret, "value")), &value));
    credential.value = str_dup(buf_str(&value));

    APPEND(credentials->items, credentials->count);
    size_t at = credentials->count - 1;
    for (; at > 0 && precedence(&credentials->items[at - 1]) < precedence(&credential); at--)
        credentials->items[at] = credentials->items[at - 1];
    credentials->items[at] = credential;
    return 0;
}

int credentials_load(Credentials *credentials, const json_t *secrets, Error *err) {
    _cleanup_(credentials_free) Credentials replaced = {};
    size_t i, j;
    const json_t *secret, *where;
    json_array_foreach(secrets, i, secret)
        json_array_foreach(json_object_get(secret, "to"), j, where)
            TRY(add(&replaced, secret, json_string_value(where), err));

    Credentials loaded = replaced;
    replaced = *credentials;
    *credentials = loaded;
    return 0;
}

void credentials_forget_values(Credentials *credentials) {
    for (size_t i = 0; i < credentials->count; i++)
        free_wiped(TAKE(credentials->items[i].value));
}

void credentials_free(Credentials *credentials) {
    credentials_forget_values(credentials);
    for (size_t i = 0; i < credentials->count; i++)
        free(credentials->items[i].header);
    free(credentials->items);
    *credentials = (Credentials){};
}

bool credentials_cover(const Credentials *credentials, const Host *host, uint16_t port) {
    for (size_t i = 0; i < credentials->count; i++)
        if (destination_covers_host(&credentials->items[i].destination, host, port))
            return true;
    return false;
}

/* TRACE sends the request back, and some servers take the method from a header. */
static bool asks_for_echo(const HttpHead *request) {
    static const char *const methods[] = {"TRACE", "TRACK"};
    static const char *const overrides[] = {"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"};
    FOR_EACH(method, methods) {
        if (str_equal_nocase(request->method, str_from(*method)))
            return true;
        FOR_EACH(name, overrides)
            if (http_field_lists(request, str_from(*name), str_from(*method)))
                return true;
    }
    return false;
}

int credentials_apply(const Credentials *credentials, const Host *host, uint16_t port, HttpHead *request,
                      Buf *names, Error *err) {
    _head_ HttpHead taken = {};
    for (size_t i = 0; i < credentials->count; i++) {
        const Credential *credential = &credentials->items[i];
        Str header = str_from(credential->header);
        if (!destination_covers_host(&credential->destination, host, port) ||
            !destination_covers_path(&credential->destination, url_path(request->target)) ||
            http_field_count(&taken, header) > 0)
            continue;

        http_add_field(&taken, header, STR(""));
        http_remove_field(request, header);
        if (asks_for_echo(request))
            continue;
        if (!credential->value)
            return fail(err, -ENOTCONN,
                        "the secret %s is out of reach while the vault is not running; try again",
                        credential->name);
        http_add_field(request, header, str_from(credential->value));
        buf_printf(names, "%s%s", buf_len(names) ? "," : "", credential->name);
    }
    return 0;
}
