/* A sign-in from a guest: its type on the first line, and then its body. */
#include "fuzz.h"

#include "http/form_field.h"

static void fuzz(Str input) {
    _head_ HttpHead request = {};
    _buf_ Buf filled = {};
    Str type, body;
    str_cut(input, '\n', &type, &body);
    http_add_field(&request, STR("Content-Type"), type);
    if (form_set(&request, body, STR("a.pass"), STR("s&cret"), &filled))
        assert(request.length == buf_len(&filled) && form_has(&request, buf_str(&filled), STR("a.pass")));
}
