#include "test.h"

#include <ares.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "gateway/dns/message.h"
#include "gateway/dns/name_table.h"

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
        assert_true(query.code == DNS_OK && query.wants_ipv4);
        assert_string_equal(query.host.name, host.name);
        dns_write_answer(&answer, &query, &(Address){{[12] = 198, 18, 1, 2}});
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
