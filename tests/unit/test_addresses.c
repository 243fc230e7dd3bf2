/* Nothing here is dialled. */
#include "test.h"

#include "outbound/address_filter.h"

static Address address_of(const char *text) {
    Address address;
    assert_ok(address_parse(str_from(text), &address));
    return address;
}

static AddressClass class_of(const char *text, const AddressContext *around) {
    Address address = address_of(text);
    return address_classify(&address, around, &(const char *){NULL});
}

/* Also in each IPv6 form that carries an IPv4 address. */
static void assert_class(const char *text, const AddressContext *around, AddressClass expected) {
    static const char *const prefixes[] = {"", "::ffff:", "64:ff9b::", "::ffff:0:"};
    Address address = address_of(text);
    FOR_EACH(prefix, prefixes) {
        _buf_ Buf wrapped = {};
        buf_printf(&wrapped, "%s%s", address_is_ipv4(&address) ? *prefix : "", text);
        assert_int_equal(class_of(buf_cstr(&wrapped), around), expected);
    }
    _buf_ Buf tunnelled = {};
    const uint8_t *v4 = &address.bytes[12];
    buf_printf(&tunnelled, "2002:%02x%02x:%02x%02x::1", v4[0], v4[1], v4[2], v4[3]);
    if (address_is_ipv4(&address))
        assert_int_equal(class_of(buf_cstr(&tunnelled), around), expected);
}

TEST(closed_ranges_are_closed_in_every_form_until_opened) {
    static const char *const closed[] = {
        "0.0.0.0",     "10.255.255.255",
        "100.64.0.0",  "100.127.255.255",
        "127.0.0.1",   "169.254.1.1",
        "172.16.0.0",  "172.31.255.255",
        "192.168.0.1", "198.18.0.1",
        "224.0.0.1",   "255.255.255.255",
        "::",          "::1",
        "::7f00:1",    "fc00::1",
        "fe80::1",     "fec0::1",
        "ff02::1",     "64:ff9b:1::1",
        "2001::1",     "203.0.113.7",
        "2001:db8::7",
    };
    static const char *const public[] = {"9.255.255.255",  "11.0.0.0",   "100.63.255.255", "100.128.0.0",
                                         "172.15.255.255", "172.32.0.0", "203.0.113.8",    "2001:db8::8"};
    const Address own[] = {address_of("203.0.113.7"), address_of("2001:db8::7")};
    AddressRange everything;
    assert_ok(range_parse(STR("::/0"), &everything));

    FOR_EACH(text, closed) {
        assert_class(*text, &(AddressContext){.own = own, .n_own = COUNT(own)}, ADDRESS_CLOSED);
        assert_class(*text, &(AddressContext){&everything, 1, own, COUNT(own)}, ADDRESS_OPEN);
    }
    FOR_EACH(text, public)
        assert_class(*text, &(AddressContext){.own = own, .n_own = COUNT(own)}, ADDRESS_OPEN);
}

TEST(metadata_addresses_stay_closed_whatever_is_opened) {
    static const char *const metadata[] = {"169.254.169.254", "169.254.170.2", "100.100.100.200",
                                           "168.63.129.16",   "fd00:ec2::254", "fd20:ce::254"};
    AddressRange everything;
    assert_ok(range_parse(STR("::/0"), &everything));
    FOR_EACH(text, metadata)
        assert_class(*text, &(AddressContext){.opened = &everything, .n_opened = 1}, ADDRESS_FORBIDDEN);
}

TEST(airlocks_own_port_stays_closed_whatever_is_opened) {
    static const char *const local[] = {"127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "203.0.113.7"};
    const Address own = address_of("203.0.113.7");
    AddressRange everything;
    assert_ok(range_parse(STR("::/0"), &everything));
    const AddressContext around = {&everything, 1, &own, 1, .is_our_port = true};
    FOR_EACH(text, local)
        assert_class(*text, &around, ADDRESS_FORBIDDEN);
    assert_class("203.0.113.8", &around, ADDRESS_OPEN);
}

TEST(any_range_holds_just_the_addresses_that_share_its_prefix) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        AddressRange range;
        size_t bits = any_below(33), flipped = any_below(32);
        buf_printf(&text, "%zu.%zu.%zu.%zu/%zu", any_below(256), any_below(256), any_below(256),
                   any_below(256), bits);
        assert_ok(range_parse(buf_str(&text), &range));
        Address address = range.base;
        address.bytes[12 + flipped / 8] ^= 0x80 >> flipped % 8;
        assert_int_equal(range_contains(&range, &address), flipped >= bits);
    }
}

TEST(the_dialer_keeps_only_open_addresses_of_a_name) {
    AddressRange opened;
    Error err;
    assert_ok(range_parse(STR("127.0.0.1/32"), &opened));
    const EgressConfig egress = {.opened = &opened, .n_opened = 1};

    Addresses mixed = {{address_of("10.0.0.1"), address_of("127.0.0.1"), address_of("127.0.0.2")}, 3};
    assert_ok(filter_closed_addresses(&egress, &(Host){"a.test"}, false, &mixed, &err));
    assert_int_equal(mixed.count, 1);
    assert_true(range_contains(&opened, &mixed.items[0]));

    Addresses closed = {{address_of("127.0.0.2")}, 1};
    assert_fails(filter_closed_addresses(&egress, &(Host){"a.test"}, false, &closed, &err), -EACCES);
    assert_mentions(err, "a.test leads to a loopback address");
    assert_mentions(err, "egress.private");
}

TEST(a_closed_range_outweighs_an_opened_one_in_any_form) {
    AddressRange opened, closed[2];
    Error err;
    assert_ok(range_parse(STR("10.0.0.0/8"), &opened));
    assert_ok(range_parse(STR("10.96.0.0/12"), &closed[0]));
    assert_ok(range_parse(STR("203.0.113.0/24"), &closed[1]));
    const EgressConfig egress = {.opened = &opened, .n_opened = 1, .closed = closed, .n_closed = 2};

    FOR_EACH(text, ((const char *[]){"10.96.0.1", "203.0.113.9", "::ffff:10.96.0.1", "64:ff9b::cb00:7109"})) {
        Addresses addresses = {{address_of(*text)}, 1};
        assert_fails(filter_closed_addresses(&egress, &(Host){"a.test"}, false, &addresses, &err), -EACCES);
        assert_mentions(err, "egress.closed_ranges, which is closed; nothing opens it");
    }
    Addresses beside = {{address_of("10.95.255.255"), address_of("203.0.114.1")}, 2};
    assert_ok(filter_closed_addresses(&egress, &(Host){"a.test"}, false, &beside, &err));
    assert_int_equal(beside.count, 2);
}
