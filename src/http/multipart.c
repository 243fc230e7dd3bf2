#include "http/multipart.h"

#include <stdio.h>

#include "http/head.h"

static int malformed(Error *err, const char *what) {
    return fail(err, -EBADMSG, "%s is malformed; send multipart/form-data as in RFC 7578", what);
}

/* Browsers escape three characters as in a URL, and other clients two with a backslash. */
static void take_quoted(Str *rest, Buf *value) {
    static const char *const escapes[][2] = {
        {"%22", "\""}, {"%0D", "\r"}, {"%0A", "\n"}, {"\\\"", "\""}, {"\\\\", "\\"}};
    while (rest->len > 0 && !str_strip_prefix(rest, STR("\""))) {
        Str meant = str_head(*rest, 1), written = meant;
        FOR_EACH(escape, escapes) {
            if (str_equal(str_head(*rest, strlen((*escape)[0])), str_from((*escape)[0]))) {
                written = str_from((*escape)[0]);
                meant = str_from((*escape)[1]);
            }
        }
        buf_append(value, meant);
        *rest = str_skip(*rest, written.len);
    }
}

/* Finds a parameter in a field such as `form-data; name="file"`. Leaves `ret` empty if it is absent. */
static void find_parameter(Str field, Str wanted, Buf *ret) {
    Str rest, name, plain;
    str_cut(field, ';', &plain, &rest);
    for (buf_clear(ret); str_cut(rest, '=', &name, &rest); buf_clear(ret)) {
        if (str_strip_prefix(&rest, STR("\"")))
            take_quoted(&rest, ret);
        str_cut(rest, ';', &plain, &rest);
        buf_append(ret, str_trim(plain));
        if (str_equal_nocase(str_trim(name), wanted))
            return;
    }
}

int multipart_start(Multipart *parser, Str content_type, Error *err) {
    _buf_ Buf boundary = {};
    Str type;
    str_cut(content_type, ';', &type, &(Str){});
    if (!str_equal_nocase(str_trim(type), STR("multipart/form-data")))
        return 0;
    find_parameter(content_type, STR("boundary"), &boundary);
    if (buf_len(&boundary) > MULTIPART_MAX_BOUNDARY || !str_is_word(buf_str(&boundary), "'()+_,-./:=? "))
        return malformed(err, "the boundary");
    snprintf(parser->delimiter, sizeof(parser->delimiter), "\r\n--%s", buf_cstr(&boundary));
    return 1;
}

static int enter(Multipart *parser, MultipartState state, size_t used) {
    parser->state = state;
    return (int)used;
}

/* Holds back what could be the beginning of a delimiter. */
static int take_content(Multipart *parser, Str input, Str *data) {
    Str delimiter = str_from(parser->delimiter);
    input = str_head(input, 1 * MIB);
    const char *found = memmem(input.ptr, input.len, delimiter.ptr, delimiter.len);
    if (found == input.ptr)
        return enter(parser, MULTIPART_HEAD, delimiter.len);
    size_t length = found ? (size_t)(found - input.ptr) : input.len - MIN(input.len, delimiter.len - 1);
    if (parser->state == MULTIPART_CONTENT)
        *data = str_head(input, length);
    return (int)length;
}

/* The first delimiter needs no line end before it. */
static int take_start(Multipart *parser, Str input, Str *data) {
    Str first = str_skip(str_from(parser->delimiter), strlen("\r\n"));
    if (input.len < strlen(parser->delimiter) + 1)
        return 0;
    if (str_strip_prefix(&input, first))
        return enter(parser, MULTIPART_HEAD, first.len);
    parser->state = MULTIPART_PREAMBLE;
    return take_content(parser, input, data);
}

int multipart_parse_head(Str input, MultipartHead *ret, Error *err) {
    const char *end = memmem(input.ptr, MIN(input.len, MULTIPART_MAX_HEAD), "\r\n\r\n", 4);
    if (!end)
        return input.len < MULTIPART_MAX_HEAD ? 0 : malformed(err, "the head of a part, or its length,");

    Str lines = {input.ptr, (size_t)(end - input.ptr) + strlen("\r\n")}, line;
    size_t used = lines.len + strlen("\r\n");
    str_cut(lines, '\n', &line, &lines);
    if (!str_equal(str_trim(line), STR("\r")))
        return malformed(err, "a delimiter");

    MultipartHead head = {lines, STR("")};
    for (HttpField field; str_next(&lines, '\n', &line);) {
        if (!str_strip_suffix(&line, STR("\r")) || http_parse_field(line, &field, NULL) < 0)
            return malformed(err, "the head of a part");
        if (str_equal_nocase(field.name, STR("Content-Disposition")))
            head.disposition = field.value;
    }
    *ret = head;
    return (int)used;
}

static int take_head(Multipart *parser, Str input, Error *err) {
    if (str_strip_prefix(&input, STR("--")))
        return enter(parser, MULTIPART_DONE, strlen("--"));
    int used = multipart_parse_head(input, &parser->head, err);
    if (used <= 0)
        return used;
    find_parameter(parser->head.disposition, STR("name"), &parser->name);
    find_parameter(parser->head.disposition, STR("filename"), &parser->filename);
    return enter(parser, MULTIPART_CONTENT, (size_t)used);
}

int multipart_decode(Multipart *parser, Str input, Str *data, Error *err) {
    *data = STR("");
    switch (parser->state) {
    case MULTIPART_START:
        return take_start(parser, input, data);
    case MULTIPART_HEAD:
        return take_head(parser, input, err);
    case MULTIPART_DONE:
        return 0;
    default:
        return take_content(parser, input, data);
    }
}

int multipart_next_part(Multipart *parser, Str *body, Str *content, Error *err) {
    *content = STR("");
    while (parser->state != MULTIPART_DONE) {
        bool was_in_part = parser->state == MULTIPART_CONTENT;
        Str data;
        int used = TRY(multipart_decode(parser, *body, &data, err));
        if (used == 0)
            return malformed(err, "the end of the body");
        *body = str_skip(*body, (size_t)used);
        if (!was_in_part)
            *content = str_head(*body, 0);
        else if (parser->state == MULTIPART_CONTENT)
            content->len += data.len;
        else
            return 1;
    }
    return 0;
}

void multipart_free(Multipart *parser) {
    buf_free(&parser->name);
    buf_free(&parser->filename);
}
