#include "api/port_token.h"

#include "policy/host.h"
#include "service/caller.h"

bool port_parse_host(const HttpHead *request, uint16_t *port, Str *id) {
    Str label, rest, digits;
    return str_cut(http_field(request, STR("Host")), '.', &label, &rest) &&
           str_cut(label, '-', &digits, id) && id->len == SANDBOX_ID_SIZE - 1 && str_is_word(*id, "") &&
           port_parse(digits, port, NULL) == 0;
}

/* Either output may be NULL. */
static void split_cookies(const HttpHead *request, Strv *tokens, Buf *others) {
    FOR_EACH_OF(field, request->fields, request->n_fields) {
        if (!str_equal_nocase(field->name, STR("Cookie")))
            continue;
        for (Str rest = field->value, pair; str_next(&rest, ';', &pair);) {
            pair = str_trim(pair);
            bool is_token = str_strip_prefix(&pair, STR(PORT_TOKEN_NAME "="));
            if (is_token && tokens)
                strv_add(tokens, pair);
            if (!is_token && others)
                buf_printf(others, "%s%.*s", buf_len(others) ? "; " : "", (int)pair.len, pair.ptr);
        }
    }
}

/* A browser also sends the cookie with requests from other sandboxes' pages, as they are on the same site. */
static bool is_from_own_origin(const HttpHead *head) {
    Str origin = http_field(head, STR("Origin"));
    if (str_equal(http_field(head, STR("Sec-Fetch-Site")), STR("same-site")))
        return false;
    return !origin.ptr ||
           ((str_strip_prefix(&origin, STR("https://")) || str_strip_prefix(&origin, STR("http://"))) &&
            str_equal_nocase(origin, http_field(head, STR("Host"))));
}

void port_tokens_in_head(const HttpHead *request, Strv *tokens) {
    Str field = http_field(request, STR(PORT_TOKEN_FIELD));
    if (field.ptr)
        strv_add(tokens, field);
    if (is_from_own_origin(request))
        split_cookies(request, tokens, NULL);
}

void port_guest_cookies(const HttpHead *request, Buf *cookies) {
    split_cookies(request, NULL, cookies);
}
