#include "outbound/records.h"

#include "outbound/resolver.h"

enum {
    CLASS_IN = 1
};

/* A target that is no host name could not be connected to, so its record is left out. The root stays, as it
 * says that there is no such service. */
static void add_with_target(Buf *out, Str numbers, const char *target) {
    Host host = {};
    if (*target && !streq(target, ".") && host_parse(str_from(target), &host, NULL) < 0)
        return;
    buf_put_uint(out, numbers.len + (host.name[0] ? strlen(host.name) + 2 : 1), 2);
    buf_append(out, numbers);
    for (Str rest = str_from(host.name), label; str_next(&rest, '.', &label);) {
        buf_put_uint(out, label.len, 1);
        buf_append(out, label);
    }
    buf_put_uint(out, 0, 1);
}

static int parse_srv(Str reply, Buf *out) {
    struct ares_srv_reply *records = NULL;
    int status = ares_parse_srv_reply((const uint8_t *)reply.ptr, (int)reply.len, &records);
    for (const struct ares_srv_reply *record = records; record; record = record->next) {
        _buf_ Buf numbers = {};
        buf_put_uint(&numbers, record->priority, 2);
        buf_put_uint(&numbers, record->weight, 2);
        buf_put_uint(&numbers, record->port, 2);
        add_with_target(out, buf_str(&numbers), record->host);
    }
    ares_free_data(records);
    return status;
}

static int parse_mx(Str reply, Buf *out) {
    struct ares_mx_reply *records = NULL;
    int status = ares_parse_mx_reply((const uint8_t *)reply.ptr, (int)reply.len, &records);
    for (const struct ares_mx_reply *record = records; record; record = record->next) {
        _buf_ Buf numbers = {};
        buf_put_uint(&numbers, record->priority, 2);
        add_with_target(out, buf_str(&numbers), record->host);
    }
    ares_free_data(records);
    return status;
}

/* One record holds one or more strings, which c-ares lists one by one. */
static int parse_txt(Str reply, Buf *out) {
    struct ares_txt_ext *strings = NULL;
    _buf_ Buf record = {};
    int status = ares_parse_txt_reply_ext((const uint8_t *)reply.ptr, (int)reply.len, &strings);
    for (const struct ares_txt_ext *string = strings; string; string = string->next) {
        buf_put_uint(&record, string->length, 1);
        buf_append(&record, (Str){(const char *)string->txt, string->length});
        if (!string->next || string->next->record_start) {
            buf_put_uint(out, buf_len(&record), 2);
            buf_move(out, &record);
        }
    }
    ares_free_data(strings);
    return status;
}

int records_parse(Str reply, RecordType type, Buf *out, Error *err) {
    _buf_ Buf records = {};
    int status = (type == RECORD_SRV ? parse_srv : type == RECORD_MX ? parse_mx : parse_txt)(reply, &records);
    if (status != ARES_SUCCESS && status != ARES_ENODATA)
        return fail(err, -EBADMSG, "the name server's reply is malformed: %s", ares_strerror(status));
    if (buf_len(&records) > RECORDS_MAX_SIZE)
        return fail(err, -EMSGSIZE, "the records take more than %d KiB, which is the limit",
                    (int)(RECORDS_MAX_SIZE / KIB));
    buf_move(out, &records);
    return 0;
}

typedef struct {
    bool done;
    int status;
    Buf reply;
} Query;

static void query_free(Query *query) {
    buf_free(&query->reply);
}

static void on_reply(void *argument, int status, int timeouts, unsigned char *reply, int length) {
    Query *query = argument;
    query->done = true;
    query->status = status;
    if (status == ARES_SUCCESS)
        buf_append(&query->reply, (Str){(const char *)reply, (size_t)length});
}

int records_look_up(const EgressConfig *egress, const Host *name, RecordType type, Buf *out, Error *err) {
    _cleanup_(query_free) Query query = {};
    _resolver_ Resolver resolver = {};
    TRY(resolver_open(&resolver, egress, err));
    ares_query(resolver.channel, name->name, CLASS_IN, (int)type, on_reply, &query);
    TRY(resolver_wait(&resolver, &query.done));
    if (query.status == ARES_ENODATA)
        return 0;
    if (query.status != ARES_SUCCESS)
        return fail(err, query.status == ARES_ENOTFOUND ? -ENOENT : -EHOSTUNREACH, "cannot look up %s: %s",
                    name->name, ares_strerror(query.status));
    return records_parse(buf_str(&query.reply), type, out, err);
}
