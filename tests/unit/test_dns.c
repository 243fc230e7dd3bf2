#include "test.h"

#define CARES_NO_DEPRECATED
#include <ares.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gateway/dns/message.h"
#include "gateway/dns/name_table.h"
#include "outbound/records.h"
#include "policy/verdict.h"

#define HEADER "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"

static Host any_host(void) {
    _buf_ Buf text = {};
    for (size_t labels = any_below(3); labels > 0; labels--) {
        any_text(&text, 1, 63, "abcXYZ019-_");
        buf_append(&text, STR("."));
    }
    any_text(&text, 1, 10, "abcdefgh");
    Host host;
    assert_ok(host_parse(buf_str(&text), &host, NULL));
    return host;
}

TEST(c_ares_understands_the_answer_to_any_query_of_its_own) {
    FOR_EACH_CASE(500) {
        Host host = any_host();
        unsigned char *message;
        int length, count = 1;
        assert_int_equal(
            ares_create_query(host.name, 1, 1, 7, 1, &message, &length, (int)any_below(2) * 1232), 0);

        DnsQuery query;
        _buf_ Buf answer = {};
        struct ares_addrttl record;
        assert_ok(dns_parse_query((Str){(char *)message, (size_t)length}, &query));
        assert_true(query.code == DNS_OK && query.type == DNS_TYPE_A);
        assert_string_equal(query.host.name, host.name);
        dns_write_answer(&answer, &query, STR("\0\4\xc6\x12\x01\x02"), DNS_MAX_UDP_ANSWER);
        assert_int_equal(ares_parse_a_reply((const uint8_t *)buf_str(&answer).ptr, (int)buf_len(&answer),
                                            NULL, &record, &count),
                         0);
        assert_memory_equal(&record.ipaddr, "\xc6\x12\x01\x02", 4);
        ares_free_string(message);
    }
}

TEST(a_query_for_no_host_name_gets_no_address) {
    static const struct {
        Str message;
        DnsCode code;
    } cases[] = {
        {STR(HEADER "\3a.b\4test\0\0\1\0\1"), DNS_NO_SUCH_NAME},
        {STR(HEADER "\3a\0b\4test\0\0\1\0\1"), DNS_NO_SUCH_NAME},
        {STR(HEADER "\0\0\1\0\1"), DNS_NO_SUCH_NAME},
        {STR(HEADER "\xc0\x0c\0\1\0\1"), DNS_FORMAT_ERROR},
        {STR(HEADER "\4test\0\0"), DNS_FORMAT_ERROR},
    };
    DnsQuery query;
    FOR_EACH(item, cases) {
        assert_ok(dns_parse_query(item->message, &query));
        assert_int_equal(query.code, item->code);
    }
    assert_fails(dns_parse_query(STR("\x12\x34\x81\x00\0\0\0\0\0\0\0\0"), &query), -EBADMSG);
}

TEST(the_name_table_gives_each_name_back_and_never_grows_past_its_bound) {
    _close_ int table = memfd_create("names", 0);
    Address first, again;
    assert_ok(name_table_open(table, NULL));
    assert_ok(name_table_assign(table, &(Host){"first.test"}, &first));
    FOR_EACH_CASE(80000) {
        Host host = any_host();
        Address address;
        assert_ok(name_table_assign(table, &host, &address));
        Host found = name_table_resolve(table, &address);
        assert_string_equal(found.name, host.name);
        if (seed_ == 1000) {
            assert_ok(name_table_open(table, NULL));
            assert_ok(name_table_assign(table, &(Host){"first.test"}, &again));
            assert_memory_equal(&first, &again, sizeof(first));
        }
    }
    assert_in_range(lseek(table, 0, SEEK_END), 0, 16 * MIB);

    assert_ok(address_parse(STR("198.18.0.0"), &first));
    Host header = name_table_resolve(table, &first);
    assert_string_equal(header.name, "198.18.0.0");
}

static void put_any_record(Buf *records, RecordType type) {
    _buf_ Buf data = {};
    if (type == RECORD_TXT) {
        for (size_t strings = 1 + any_below(3); strings > 0; strings--) {
            size_t length = 1 + any_below(255);
            buf_put_uint(&data, length, 1);
            while (length-- > 0)
                buf_put_uint(&data, any_below(256), 1);
        }
    } else {
        Host target = any_below(10) ? any_host() : (Host){};
        for (int numbers = type == RECORD_SRV ? 3 : 1; numbers > 0; numbers--)
            buf_put_uint(&data, any_below(65536), 2);
        for (Str rest = str_from(target.name), label; str_next(&rest, '.', &label);) {
            buf_put_uint(&data, label.len, 1);
            buf_append(&data, label);
        }
        buf_put_uint(&data, 0, 1);
    }
    buf_put_uint(records, buf_len(&data), 2);
    buf_move(records, &data);
}

TEST(any_records_pass_through_an_answer_unchanged_or_it_is_truncated) {
    static const RecordType types[] = {RECORD_MX, RECORD_TXT, RECORD_SRV};
    FOR_EACH_CASE(1000) {
        RecordType type = ANY_OF(types);
        _buf_ Buf message = {}, records = {}, answer = {}, parsed = {}, datagram = {};
        DnsQuery query;
        buf_append(&message, STR(HEADER "\2db\4test\0"));
        buf_put_uint(&message, (uint64_t)type << 16 | 1, 4);
        assert_ok(dns_parse_query(buf_str(&message), &query));
        for (size_t count = any_below(6); count > 0; count--)
            put_any_record(&records, type);

        dns_write_answer(&answer, &query, buf_str(&records), DNS_MAX_TCP_ANSWER);
        assert_ok(records_parse(buf_str(&answer), type, &parsed, NULL));
        assert_true(str_equal(buf_str(&parsed), buf_str(&records)));

        bool fits = buf_len(&answer) <= DNS_MAX_UDP_ANSWER;
        dns_write_answer(&datagram, &query, buf_str(&records), DNS_MAX_UDP_ANSWER);
        assert_int_equal(buf_len(&datagram), fits ? buf_len(&answer) : buf_len(&message));
        assert_int_equal(buf_str(&datagram).ptr[2] & 2, fits ? 0 : 2);
    }
}

TEST(records_too_large_for_a_message_to_the_gateway_are_refused) {
    _buf_ Buf records = {}, answer = {}, parsed = {};
    DnsQuery query;
    assert_ok(dns_parse_query(STR(HEADER "\2db\4test\0\0\x10\0\1"), &query));
    while (buf_len(&records) <= RECORDS_MAX_SIZE)
        buf_append(&records, STR("\0\5\4text"));
    dns_write_answer(&answer, &query, buf_str(&records), DNS_MAX_TCP_ANSWER);
    assert_fails(records_parse(buf_str(&answer), RECORD_TXT, &parsed, NULL), -EMSGSIZE);
}

/* The policies are JSON with ' for ". */
static void load_policy(const char *text, Policy *ret) {
    _free_ char *copy = xstrdup(text);
    json_auto_t *document = NULL;
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_ok(json_parse_object(str_from(copy), &document, NULL));
    json_auto_t *stored = json_pack("{sO}", "policy", document);
    assert_ok(policy_load_stored(stored, ret, NULL));
}

TEST(records_are_looked_up_only_for_a_name_that_needs_no_approval_on_some_port) {
    static const struct {
        const char *policy, *name;
        RecordType type;
        bool passes;
        const char *key_policy;
    } cases[] = {
        {"{}", "db.test", RECORD_TXT, false},
        {"{'allow': ['db.test']}", "db.test", RECORD_TXT, true},
        {"{'allow': ['db.test:27017']}", "db.test", RECORD_MX, true},
        {"{'allow': [{'host': 'db.test', 'methods': ['GET']}]}", "db.test", RECORD_TXT, true},
        {"{'allow': ['db.test']}", "data.db.test", RECORD_TXT, false},

        {"{'allow': ['db.test:1']}", "_mongodb._tcp.db.test", RECORD_SRV, true},
        {"{'allow': ['db.test:1']}", "_sip._udp.db.test", RECORD_SRV, true},
        {"{'allow': ['db.test:1']}", "_mongodb._tcp.db.test", RECORD_TXT, false},
        {"{'allow': ['db.test:1']}", "_mongodb._data.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test:1']}", "mongodb._tcp.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test:1']}", "_sixteen-letters-._tcp.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test:1']}", "_a._tcp._b._tcp.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test:1']}", "_a._tcp.db.test.other.test", RECORD_SRV, false},

        {"{'allow': ['*.db.test:1']}", "_mongodb._tcp.a.db.test", RECORD_SRV, true},
        {"{'allow': ['*.db.test:1']}", "_mongodb._tcp.db.test", RECORD_SRV, true},
        {"{'allow': ['*.db.test:1']}", "db.test", RECORD_TXT, false},
        {"{'allow': ['*.db.test:1']}", "a.otherdb.test", RECORD_TXT, false},
        {"{'allow': ['*.db.test:1'], 'deny': ['a.db.test']}", "a.db.test", RECORD_TXT, false},
        {"{'allow': ['*.db.test:1'], 'deny': ['a.db.test']}", "_a._tcp.a.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test:1'], 'deny': ['*.db.test']}", "_a._tcp.db.test", RECORD_SRV, false},
        {"{'allow': ['*.db.test:1'], 'deny': ['a.db.test:1']}", "a.db.test", RECORD_TXT, false},
        {"{'allow': ['*.db.test:*'], 'deny': ['a.db.test:443']}", "a.db.test", RECORD_TXT, true},
        {"{'allow': ['*.db.test:*'], 'deny': ['a.db.test:*']}", "a.db.test", RECORD_TXT, false},
        {"{'allow': ['*:*'], 'deny': ['db.test']}", "db.test", RECORD_TXT, false},

        {"{'ask': ['db.test']}", "db.test", RECORD_TXT, false},
        {"{'ask': [{'host': 'db.test', 'methods': ['POST']}]}", "db.test", RECORD_TXT, false},
        {"{'allow': ['*:*'], 'ask': ['db.test']}", "_a._tcp.db.test", RECORD_SRV, false},
        {"{'allow': ['db.test'], 'ask': [{'host': 'db.test', 'methods': ['POST']}]}", "db.test", RECORD_TXT,
         true},

        {"{'allow': ['*']}", "db.test", RECORD_TXT, true},
        {"{'allow': ['*']}", "_ldap._tcp.corp.internal", RECORD_SRV, false},
        {"{'allow': ['*']}", "_ldap._tcp.corp", RECORD_SRV, false},
        {"{'allow': ['*']}", "_db._tcp.service.consul", RECORD_SRV, false},
        {"{'allow': ['*']}", "_db._tcp.db.default.svc", RECORD_SRV, false},
        {"{'allow': ['*']}", "1.0.0.10.in-addr.arpa", RECORD_TXT, false},
        {"{'allow': ['*']}", "printer.lan", RECORD_TXT, false},
        {"{'allow': ['*']}", "db.corp.test", RECORD_TXT, true},
        {"{'allow': ['*.corp.internal']}", "_ldap._tcp.a.corp.internal", RECORD_SRV, true},
        {"{'allow': ['*', '192.0.2.0/24']}", "192.0.2.1", RECORD_TXT, false},

        {"{'allow': ['db.test:1']}", "_a._tcp.db.test", RECORD_SRV, true, "{'allow': ['*:*']}"},
        {"{'allow': ['db.test:1']}", "db.test", RECORD_TXT, false, "{'allow': ['db.test:2']}"},
        {"{'allow': ['*']}", "db.test", RECORD_TXT, false, "{'allow': ['*'], 'deny': ['db.test']}"},
        {"{'allow': ['db.test']}", "db.test", RECORD_TXT, false,
         "{'ask': [{'host': 'db.test', 'methods': ['GET']}]}"},
    };
    FOR_EACH(item, cases) {
        _policy_ Policy policy = {};
        Host name;
        const Rule *rule = NULL;
        load_policy(item->policy, &policy);
        if (item->key_policy)
            load_policy(item->key_policy, policy.key_policy = NEW(Policy));
        assert_ok(host_parse(str_from(item->name), &name, NULL));
        int r = policy_check_lookup(&policy, &name, item->type, &rule, NULL);
        if ((r == 0) != item->passes)
            print_error("%s under %s\n", item->name, item->policy);
        assert_int_equal(r, item->passes ? 0 : -EACCES);
        assert_true(!item->passes || rule->action == ACTION_ALLOW);
    }
}
