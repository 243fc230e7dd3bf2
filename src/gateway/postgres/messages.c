#include "gateway/postgres/messages.h"

Str pg_read_string(Reader *reader) {
    Str text;
    reader->failed |= !str_cut(reader->rest, '\0', &text, &reader->rest);
    return text;
}

/* The value "database" counts, as such a connection can ask for a backup of every database too. */
static bool is_replication(Str replication) {
    FOR_EACH(word, ((const char *[]){"false", "off", "no", "0"}))
        if (str_equal(replication, str_from(*word)))
            return false;
    return true;
}

int pg_parse_startup(Str body, PgStartup *ret, Error *err) {
    Reader reader = {.rest = body};
    Str user = {}, database = {}, replication = {};
    if (read_u32(&reader) >> 16 != 3)
        return fail(err, -EACCES,
                    "the client does not speak version 3 of PostgreSQL's protocol; use a newer one");
    for (Str name; (name = pg_read_string(&reader)).len > 0 && !reader.failed;) {
        Str value = pg_read_string(&reader);
        Str *slot = str_equal_nocase(name, STR("user"))          ? &user
                    : str_equal_nocase(name, STR("database"))    ? &database
                    : str_equal_nocase(name, STR("replication")) ? &replication
                                                                 : NULL;
        if (!slot)
            continue;
        /* Servers and poolers differ over which of two they take, and over case. */
        reader.failed |= slot->ptr || strspn(name.ptr, "abcdefghijklmnopqrstuvwxyz") < name.len;
        *slot = value;
    }
    if (reader.failed || reader.rest.len > 0 || user.len == 0)
        return fail(err, -EACCES,
                    "the client's startup message is malformed, names no user, or names something twice");
    *ret = (PgStartup){user, database.len ? database : user, replication.ptr && is_replication(replication)};
    return 0;
}

void pg_put_message(Buf *out, char type, Str body) {
    buf_append(out, (Str){&type, type ? 1 : 0});
    buf_put_uint(out, 4 + body.len, 4);
    buf_append(out, body);
}

Str pg_error_field(Str body, char field) {
    for (Str item; str_next(&body, '\0', &item);)
        if (item.len > 0 && item.ptr[0] == field)
            return str_skip(item, 1);
    return STR("");
}

void pg_put_error(Buf *out, const char *sqlstate, const char *message) {
    _buf_ Buf body = {};
    buf_printf(&body, "SFATAL%cVFATAL%cC%s%cMairlock: %s%c%c", 0, 0, sqlstate, 0, message, 0, 0);
    pg_put_message(out, 'E', buf_str(&body));
}

int pg_scan(PgScanner *scanner, Str bytes, Statement *ret) {
    *ret = (Statement){};
    if (scanner->left == 0) {
        Reader reader = {.rest = bytes};
        uint8_t type = read_u8(&reader);
        uint32_t length = read_u32(&reader);
        if (reader.failed)
            return 0;
        if (length < 4)
            return -EBADMSG;
        if (type == 'Q' || type == 'P') {
            Reader start = {.rest = read_bytes(&reader, MIN(length - 4, STATEMENT_MAX_HELD))};
            if (reader.failed)
                return 0;
            if (type == 'P')
                pg_read_string(&start); /* its name */
            ret->text = pg_read_string(&start);
            ret->is_cut = start.failed;
            ret->is_present = true;
        }
        scanner->left = 1 + (uint64_t)length;
    }
    size_t count = MIN(scanner->left, bytes.len);
    scanner->left -= count;
    return (int)count;
}
