/* What S3, STS and the endpoints that issue credentials answer. */
#include "fuzz.h"

#include "mover/replies.h"

static void fuzz(Str input) {
    _strv_ Strv names = {};
    _buf_ Buf next = {};
    json_auto_t *from_xml = NULL, *from_json = NULL;
    listing_parse(input, STR("p/"), &names, &next);
    assert(buf_len(&next) <= input.len);
    assert(keys_parse_xml(input, &from_xml) < 0 || keys_are_usable(from_xml));
    assert(keys_parse_json(input, &from_json) < 0 || keys_are_usable(from_json));
    ReplyWord code = xml_word(input, "Code");
    assert(!str_has_control(str_from(code.text)));
    http_date_parse(input, &(usec_t){0});
}
