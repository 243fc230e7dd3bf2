#include "test.h"

#include "config/config.h"

#define SAMPLE                                                                          \
    "vmm: qemu  # a comment\negress:\n  hosts: {API.test.: 127.0.0.1, b.test: '::1'}\n" \
    "  resolver: 127.0.0.1:5353\n  private: [127.0.0.1/32, 'fd00::/8']\n  ca_file: /etc/ca.pem\n"

TEST(a_configuration_means_the_same_with_crlf_and_a_bom) {
    for (int windows = 0; windows < 2; windows++) {
        _buf_ Buf text = {};
        _config_ Config config = {};
        buf_append(&text, windows ? STR("\xef\xbb\xbf") : STR(""));
        for (Str rest = STR(SAMPLE), line; str_next(&rest, '\n', &line);)
            buf_printf(&text, "%.*s%s", STR_ARG(line), windows ? "\r\n" : "\n");
        assert_ok(config_parse(buf_str(&text), &config, NULL));
        assert_string_equal(config.vmm, "qemu");
        assert_string_equal(config.egress.hosts[0].host.name, "api.test");
        assert_string_equal(config.egress.resolver, "127.0.0.1:5353");
        assert_string_equal(config.egress.ca_file, "/etc/ca.pem");
        assert_int_equal(config.egress.n_hosts + config.egress.n_opened, 4);
    }
}

TEST(every_setting_is_optional_and_one_value_is_a_list) {
    static const char *const texts[] = {"", "# nothing\n", "---\n", "egress:\n",
                                        "egress: {private: 10.0.0.0/8}"};
    FOR_EACH(text, texts) {
        _config_ Config config = {};
        assert_ok(config_parse(str_from(*text), &config, NULL));
        assert_string_equal(config.vmm, "auto");
        assert_int_equal(config.egress.n_opened, strstr(*text, "private") != NULL);
    }
}

TEST(nothing_in_a_configuration_is_ignored) {
    static const char *const texts[] = {
        "vmm: auto\nvmm: qemu\n",
        "\negress: {host: {}}\n",
        "\n- vmm\n",
        "---\n--- vmm\n",
        "egress:\n  hosts: {a: b}\n",
        "egress:\n  resolver: dns.test\n",
        "egress:\n  closed_ranges: [pods]\n",
        "\nkubernetes: {ca_config_map: ca}\n",
        "\nkubernetes: {ca_config_map: ../secrets/key, node_service_account: node}\n",
        "egress:\n  private: [[10.0.0.0/8]]\n",
        "vmm: auto\n\tegress: {}\n",
    };
    FOR_EACH(text, texts) {
        Error err;
        assert_fails(config_parse(str_from(*text), &(Config){}, &err), -EINVAL);
        assert_mentions(err, "config.yaml: line 2: ");
    }
}

TEST(any_damage_to_a_configuration_is_read_or_reported_with_a_line) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        _config_ Config config = {};
        Error err;
        buf_append(&text, STR(SAMPLE));
        mutate(&text);
        if (config_parse(buf_str(&text), &config, &err) < 0)
            assert_mentions(err, "config.yaml: line ");
    }
}

TEST(the_audit_retention_needs_a_unit_that_means_one_thing) {
    static const char *const unclear[] = {"audit_retention: 90", "audit_retention: 6M",
                                          "audit_retention: 6m"};
    FOR_EACH(text, unclear)
        assert_fails(config_parse(str_from(*text), &(Config){}, &(Error){}), -EINVAL);

    static const struct {
        const char *text;
        usec_t retention;
    } clear[] = {
        {"audit_retention: 90d", 90 * DAY},
        {"audit_retention: 90min", 90 * MINUTE},
        {"audit_retention: 1h30m", 90 * MINUTE},
        {"audit_retention: forever", NEVER},
    };
    FOR_EACH(one, clear) {
        _config_ Config config = {};
        assert_ok(config_parse(str_from(one->text), &config, NULL));
        assert_int_equal(config.audit_retention, one->retention);
    }
}

TEST(tls_is_off_only_if_the_configuration_says_so) {
    static const struct {
        const char *text;
        TlsMode mode;
    } cases[] = {
        {"", TLS_BEYOND_LOOPBACK},
        {"tls: off", TLS_OFF},
        {"tls: false", TLS_OFF},
        {"tls: on", TLS_ON},
        {"tls: {names: [a.test, '::2']}", TLS_ON},
        {"tls: {certificate: a, key: b}", TLS_ON},
    };
    FOR_EACH(one, cases) {
        _config_ Config config = {};
        assert_ok(config_parse(str_from(one->text), &config, NULL));
        assert_int_equal(config.tls, one->mode);
    }
    static const char *const wrong[] = {"tls:", "tls: of", "tls: {key: b}",
                                        "tls: {names: 'a.test,DNS:b.test'}",
                                        "tls: {certificate: a, key: b, names: a.test}"};
    FOR_EACH(text, wrong)
        assert_fails(config_parse(str_from(*text), &(Config){}, &(Error){}), -EINVAL);
}

TEST(only_loopback_addresses_count_as_loopback) {
    static const struct {
        const char *text;
        bool is_loopback;
    } cases[] = {
        {"localhost:1", true}, {"127.9.9.9:1", true}, {"[::1]:1", true},      {"[::ffff:127.0.0.1]:1", true},
        {"0.0.0.0:1", false},  {"[::]:1", false},     {"192.0.2.1:1", false}, {"[2001:db8::7f00:1]:1", false},
    };
    FOR_EACH(one, cases) {
        ListenAddress listen;
        assert_ok(listen_address_parse(str_from(one->text), &listen, NULL));
        assert_int_equal(listen_address_is_loopback(&listen), one->is_loopback);
    }
}

TEST(a_store_is_a_folder_or_a_bucket) {
    static const struct {
        const char *text, *location, *bucket, *prefix;
    } cases[] = {
        {"store: /mnt/saves/", "/mnt/saves", NULL, NULL},
        {"store: s3://saves", "s3://saves", "saves", ""},
        {"store: s3://my.saves/a/b/\ns3: {endpoint: 'http://127.0.0.1:8333', region: auto}",
         "s3://my.saves/a/b", "my.saves", "a/b/"},
    };
    FOR_EACH(one, cases) {
        _config_ Config config = {};
        assert_ok(config_parse(str_from(one->text), &config, NULL));
        assert_string_equal(config.store.location, one->location);
        assert_string_equal(config.store.bucket ?: "none", one->bucket ?: "none");
        assert_string_equal(config.store.prefix ?: "none", one->prefix ?: "none");
        assert_int_equal(config.cache_size, 20 * GIB);
    }
    static const char *const wrong[] = {
        "store:",
        "store: /",
        "store: saves",
        "store: gs://saves",
        "store: s3://",
        "store: s3://a//b",
        "store: s3://a/../b",
        "s3: {region: us-east-1}",
        "store: s3://a\ns3: {endpoint: 's3.test:9000'}",
        "store: s3://a\ns3: {endpoint: 'https://id:hunter2@s3.test'}",
        "store: s3://a\ns3: {region: 'US East'}",
        "cache_size: lots",
    };
    FOR_EACH(text, wrong) {
        Error err;
        assert_fails(config_parse(str_from(*text), &(Config){}, &err), -EINVAL);
        assert_null(strstr(err.message, "hunter2"));
    }
}

TEST(a_control_server_has_a_database_an_address_and_a_lease) {
    static const struct {
        const char *text, *database, *advertise;
        usec_t lease;
    } cases[] = {
        {"", NULL, NULL, 2 * MINUTE},
        {"database: postgresql://a@db.test/b\nnode_lease: 2s", "postgresql://a@db.test/b", NULL, 2 * SEC},
        {"database: postgres:///b\nadvertise: '[::2]:1'\nnode_lease: 24h", "postgres:///b", "[::2]:1", DAY},
    };
    FOR_EACH(one, cases) {
        _config_ Config config = {};
        assert_ok(config_parse(str_from(one->text), &config, NULL));
        assert_string_equal(config.database ?: "none", one->database ?: "none");
        assert_string_equal(config.advertise ?: "none", one->advertise ?: "none");
        assert_int_equal(config.node_lease, one->lease);
    }
    static const char *const wrong[] = {
        "database:",
        "database: mysql://a:hunter2@db.test/b",
        "database: host=db.test password=hunter2",
        "database: [postgres:///b]",
        "node_lease: 1s",
        "node_lease: 24h1s",
        "node_lease: forever",
    };
    FOR_EACH(text, wrong) {
        Error err;
        assert_fails(config_parse(str_from(*text), &(Config){}, &err), -EINVAL);
        assert_mentions(err, "config.yaml: line 1: ");
        assert_null(strstr(err.message, "hunter2"));
    }
}
