#include "mover/replies.h"

#include <time.h>

#include "base/alloc.h"

enum {
    MAX_PAGE_TOKEN = 4 * KIB,
    MAX_KEY_SIZE = 16 * KIB,
    LAST_YEAR = 9999,
};

/* Only ASCII, as no name or token that matters has more. Returns 0 for anything else. */
static char decode_reference(Str name) {
    static const struct {
        const char *name;
        char value;
    } named[] = {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};
    FOR_EACH(each, named)
        if (str_equal(name, str_from(each->name)))
            return each->value;

    uint64_t value = 0;
    if (str_strip_prefix(&name, STR("#x"))) {
        for (size_t i = 0; i < name.len && value < 0x80; i++)
            value = hex_digit(name.ptr[i]) < 0 ? 0x80 : value * 16 + (uint64_t)hex_digit(name.ptr[i]);
    } else if (!str_strip_prefix(&name, STR("#")) || str_to_u64(name, 0x7f, &value) < 0) {
        return 0;
    }
    return (char)(value < 0x80 ? value : 0);
}

static void decode_text(Str text, Buf *out) {
    for (bool more = true; more;) {
        Str plain, name, rest;
        more = str_cut(text, '&', &plain, &text);
        buf_append(out, plain);
        if (!more)
            break;
        char value =
            (char)(str_cut(str_head(text, sizeof("#x0000")), ';', &name, &rest) ? decode_reference(name) : 0);
        buf_append(out, value ? (Str){&value, 1} : STR("&"));
        text = str_skip(text, value ? name.len + 1 : 0);
    }
}

bool xml_next(Str *document, const char *name, Buf *out) {
    _free_ char *open = xasprintf("<%s>", name), *close = xasprintf("</%s>", name);
    const char *start = document->len ? memmem(document->ptr, document->len, open, strlen(open)) : NULL;
    if (!start)
        return false;
    Str rest = str_skip(*document, (size_t)(start - document->ptr) + strlen(open));
    const char *end = memmem(rest.ptr, rest.len, close, strlen(close));
    if (!end)
        return false;
    decode_text(str_head(rest, (size_t)(end - rest.ptr)), out);
    *document = str_skip(rest, (size_t)(end - rest.ptr) + strlen(close));
    return true;
}

ReplyWord reply_word(Str text) {
    ReplyWord word = {};
    return str_is_word(text, "-._") && STR_COPY(word.text, text) ? word : (ReplyWord){};
}

ReplyWord xml_word(Str document, const char *name) {
    _buf_ Buf text = {};
    xml_next(&document, name, &text);
    return reply_word(buf_str(&text));
}

int listing_parse(Str document, Str prefix, Strv *names, Buf *next) {
    static const Str last_tag = STR("</ListBucketResult>");
    if (document.len == 0 || !memmem(document.ptr, document.len, last_tag.ptr, last_tag.len))
        return -EBADMSG;
    if (streq(xml_word(document, "IsTruncated").text, "true") &&
        (!xml_next(&(Str){document.ptr, document.len}, "NextContinuationToken", next) || buf_len(next) == 0 ||
         buf_len(next) > MAX_PAGE_TOKEN))
        return -EBADMSG;

    _buf_ Buf key = {};
    for (; xml_next(&document, "Key", &key); buf_clear(&key)) {
        Str name = buf_str(&key);
        if (str_strip_prefix(&name, prefix) && !str_has(name, '\0'))
            strv_add(names, name);
    }
    return 0;
}

static int to_wall(struct tm *time, long offset, usec_t *ret) {
    time_t seconds = time->tm_year > LAST_YEAR - 1900 ? -1 : timegm(time) - offset;
    if (seconds <= 0)
        return -EBADMSG;
    *ret = (usec_t)seconds * SEC;
    return 0;
}

int http_date_parse(Str text, usec_t *ret) {
    char copy[64];
    struct tm time = {};
    const char *end = STR_COPY(copy, text) ? strptime(copy, "%a, %d %b %Y %H:%M:%S GMT", &time) : NULL;
    return end && !*end ? to_wall(&time, 0, ret) : -EBADMSG;
}

/* RFC 3339. */
static int parse_expiry(const char *text, usec_t *ret) {
    struct tm time = {}, zone = {};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (rest && *rest)
        rest = strptime(rest, "%z", &zone);
    return rest && !*rest ? to_wall(&time, zone.tm_gmtoff, ret) : -EBADMSG;
}

bool keys_are_usable(const json_t *keys) {
    static const char *const parts[] = {"id", "secret", "token"};
    FOR_EACH(part, parts) {
        Str text = json_str(json_object_get(keys, *part));
        if (str_has_control(text) || text.len > MAX_KEY_SIZE || (text.len == 0 && !streq(*part, "token")))
            return false;
    }
    return true;
}

static int make_keys(const json_t *fields, const char *token_field, json_t **ret) {
    usec_t expires = 0;
    if (*json_text(fields, "Expiration"))
        TRY(parse_expiry(json_text(fields, "Expiration"), &expires));
    json_auto_t *keys = json_pack("{ss, ss, ss, sI}", "id", json_text(fields, "AccessKeyId"), "secret",
                                  json_text(fields, "SecretAccessKey"), "token",
                                  json_text(fields, token_field), "expires", (json_int_t)expires);
    if (!keys_are_usable(keys))
        return -EBADMSG;
    *ret = TAKE(keys);
    return 0;
}

int keys_parse_xml(Str document, json_t **ret) {
    static const char *const names[] = {"AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"};
    json_auto_t *fields = json_object();
    FOR_EACH(name, names) {
        _buf_ Buf text = {};
        xml_next(&(Str){document.ptr, document.len}, *name, &text);
        json_object_set_new(fields, *name, json_lossy(buf_str(&text)));
    }
    return make_keys(fields, "SessionToken", ret);
}

int keys_parse_json(Str document, json_t **ret) {
    json_auto_t *fields = NULL;
    return json_parse_object(document, &fields, NULL) < 0 ? -EBADMSG : make_keys(fields, "Token", ret);
}
