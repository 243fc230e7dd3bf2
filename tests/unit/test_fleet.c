/* The parsers and rules of a fleet that need no second machine. */
#include "test.h"

#include <sys/mman.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "crypto/certificate.h"
#include "gateway/budget.h"
#include "outbound/fleet_addresses.h"
#include "protocol/file_list.h"
#include "protocol/fleet_tls.h"

TEST(each_file_of_a_list_reads_back_and_none_beyond_the_bytes) {
    static const char *const names[] = {"save", "sandbox.json", "channel", "checkpoints/c1"};
    FOR_EACH_CASE(300) {
        json_auto_t *list = json_array();
        _buf_ Buf bytes = {};
        Buf contents[COUNT(names)] = {};
        for (size_t i = 0; i < COUNT(names); i++) {
            any_text(&contents[i], 0, 20, NULL);
            file_list_add(list, &bytes, names[i], buf_str(&contents[i]));
        }
        Str part = str_head(buf_str(&bytes), any_below(buf_len(&bytes) + 1)), content;
        for (size_t i = 0, end = 0; i < COUNT(names); i++) {
            const json_t *entry = json_array_get(list, i);
            end += buf_len(&contents[i]);
            assert_ok(file_list_read(entry, buf_str(&bytes), &content, NULL));
            assert_true(str_equal(content, buf_str(&contents[i])));
            assert_int_equal(file_list_read(entry, part, &content, NULL), end <= part.len ? 0 : -EBADMSG);
            buf_free(&contents[i]);
        }
    }
    json_auto_t *huge = json_pack("{ss, si, sI}", "name", "save", "at", 1, "length", (json_int_t)INT64_MAX);
    assert_fails(file_list_read(huge, STR("bytes"), &(Str){}, NULL), -EBADMSG);
}

TEST(a_list_of_files_names_only_what_a_sandbox_shares) {
    const Str wrong[] = {STR(""),
                         STR("../save"),
                         STR("/save"),
                         STR("save\0x"),
                         STR("saved"),
                         STR("checkpoints"),
                         STR("checkpoints/"),
                         STR("checkpoints/.."),
                         STR("checkpoints/a/b"),
                         STR("checkpoints/a\0"),
                         STR("checkpoints/123456789012345678901234567890123")};
    FOR_EACH(name, wrong) {
        json_auto_t *entry = json_pack("{ss%}", "name", name->ptr, name->len);
        assert_fails(file_list_read(entry, STR(""), &(Str){}, NULL), -EBADMSG);
    }
    assert_true(is_shared_save_name(STR("checkpoints/12345678901234567890123456789012")));
    assert_true(is_shared_save_name(STR("ahead")));
    assert_false(is_shared_save_name(STR("cookies")));
}

TEST(a_nodes_name_is_short_lower_case_and_has_no_empty_label) {
    FOR_EACH_CASE(3000) {
        _buf_ Buf name = {};
        any_text(&name, 0, any_below(2) ? 4 : NODE_NAME_MAX + 5,
                 any_below(2) ? "abcdefgh0123-." : "a0-.A_,* ");
        const char *text = buf_cstr(&name);
        size_t length = buf_len(&name);
        bool is_valid = length > 0 && length <= NODE_NAME_MAX && !strpbrk(text, "A_,* ") &&
                        !strchr("-.", text[0]) && !strchr("-.", text[length - 1]) && !strstr(text, "..");
        assert_int_equal(node_name_check(buf_str(&name), NULL), is_valid ? 0 : -EINVAL);
    }
    assert_fails(node_name_check(STR("a\0b"), NULL), -EINVAL);
}

TEST(any_address_of_a_fleet_is_parsed_as_it_was_written) {
    FOR_EACH_CASE(500) {
        _strv_ Strv list = {};
        Address address, parsed;
        uint16_t port = (uint16_t)(1 + any_below(UINT16_MAX)), parsed_port;
        Str host;
        assert_ok(address_parse(STR("192.0.2.1"), &address));
        for (size_t i = any_below(2) ? 12 : 0; i < sizeof(address.bytes); i++)
            address.bytes[i] = any_below(2) ? (uint8_t)any_below(256) : 0;
        fleet_address_add(&list, &address, port);
        assert_ok(fleet_address_parse(str_from(list.items[0]), &host, &parsed_port, NULL));
        assert_ok(address_parse(host, &parsed));
        assert_memory_equal(&parsed, &address, sizeof(address));
        assert_int_equal(parsed_port, port);
    }
}

TEST(an_address_of_a_fleet_needs_a_host_and_a_port_and_fits_its_buffer) {
    static const char *const wrong[] = {"",        "a",     ":1",    "a:",        "a:0",
                                        "a:65536", "a:+1",  "::1:1", "[::1:1",    "::1]:1",
                                        "[]:1",    "[::1]", "a b:1", "http://a:1"};
    Str host;
    uint16_t port;
    FOR_EACH(text, wrong)
        assert_fails(fleet_address_parse(str_from(*text), &host, &port, NULL), -EINVAL);
    assert_ok(fleet_address_parse(STR("db_1.a-b.test:65535"), &host, &port, NULL));
    assert_str(host, "db_1.a-b.test");
    for (size_t size = FLEET_ADDRESS_SIZE - 1; size <= FLEET_ADDRESS_SIZE; size++) {
        _buf_ Buf text = {};
        any_text(&text, size - 2, size - 2, "a");
        buf_append(&text, STR(":1"));
        assert_int_equal(fleet_address_parse(buf_str(&text), &host, &port, NULL),
                         size < FLEET_ADDRESS_SIZE ? 0 : -EINVAL);
    }
}

TEST(a_join_token_survives_pasting_and_is_refused_unquoted_if_it_is_cut) {
    static const char *const endings[] = {"", "\n", "\r\n", " ", "\t\n\n"};
    FOR_EACH_CASE(500) {
        _buf_ Buf secret = {}, text = {};
        JoinToken token;
        Error err;
        any_text(&secret, 16, 60, any_below(2) ? "0123456789abcdef" : "abcXYZ019-_.");
        const Sha256 digest = sha256(buf_str(&secret));
        buf_printf(&text, "%s" JOIN_TOKEN_PREFIX "%s.%s", any_below(2) ? " " : "", buf_cstr(&secret),
                   digest.hex);
        assert_fails(join_token_parse(str_head(buf_str(&text), any_below(buf_len(&text))), &token, &err),
                     -EINVAL);
        assert_null(strstr(err.message, buf_cstr(&secret)));

        buf_append(&text, str_from(ANY_OF(endings)));
        assert_ok(join_token_parse(buf_str(&text), &token, NULL));
        assert_true(str_equal(token.secret, buf_str(&secret)));
        assert_str(token.ca_digest, digest.hex);
        buf_append(&text, STR("0"));
        assert_fails(join_token_parse(buf_str(&text), &token, NULL), -EINVAL);
    }
}

/* Nothing is dialled or looked up. The one name that has to resolve is in `egress.hosts`. */
static int filter(const char *server, uint16_t port, Addresses *addresses) {
    _config_ Config config = {};
    FleetAddresses all = {}, closed = {};
    assert_ok(config_parse(STR("egress: {hosts: {db.test: 10.99.0.5}}"), &config, NULL));
    fleet_addresses_add(&all, str_from(server), 7447);
    fleet_addresses_add(&all, STR("10.99.0.200"), 7447);
    fleet_addresses_select(&all, port, &closed);
    int r = fleet_filter_addresses(&config.egress, &closed, &(Host){"site.test"}, addresses, NULL);
    free(all.items);
    free(closed.items);
    return r;
}

TEST(only_a_fleets_servers_are_dropped_however_their_addresses_are_written) {
    static const struct {
        const char *text;
        bool is_server;
    } forms[] = {
        {"10.99.0.5", true},  {"::ffff:10.99.0.5", true}, {"64:ff9b::a63:5", true},  {"2002:a63:5::1", true},
        {"10.99.0.6", false}, {"2001:db8::a63:5", false}, {"64:ff9b::a63:6", false},
    };
    static const char *const servers[] = {"10.99.0.5", "::ffff:10.99.0.5", "db.test"};
    FOR_EACH_CASE(300) {
        Addresses addresses = {.count = 1 + any_below(4)}, expected = {};
        uint16_t port = any_below(4) ? 7447 : 443;
        for (size_t i = 0; i < addresses.count; i++) {
            size_t form = any_below(COUNT(forms));
            assert_ok(address_parse(str_from(forms[form].text), &addresses.items[i]));
            if (!forms[form].is_server || port != 7447)
                expected.items[expected.count++] = addresses.items[i];
        }
        assert_int_equal(filter(ANY_OF(servers), port, &addresses), expected.count ? 0 : -EACCES);
        assert_int_equal(addresses.count, expected.count);
        assert_memory_equal(addresses.items, expected.items, expected.count * sizeof(Address));
    }
}

TEST(a_fleets_server_is_closed_at_the_very_address_that_it_is_listed_with) {
    static const char *const servers[] = {"203.0.113.5", "2001:db8::5", "64:ff9b::cb00:7105",
                                          "2002:cb00:7105::1"};
    FOR_EACH(server, servers) {
        Addresses addresses = {.count = 1};
        assert_ok(address_parse(str_from(*server), &addresses.items[0]));
        assert_fails(filter(*server, 7447, &addresses), -EACCES);
    }
}

TEST(a_fleets_server_is_closed_by_its_name_and_by_those_below_it) {
    FleetAddresses closed = {};
    fleet_addresses_add(&closed, STR("Store.Test."), 9000);
    fleet_addresses_add(&closed, STR("10.99.0.5"), 9000);
    fleet_addresses_add(&closed, STR("/run/postgresql"), 9000);
    assert_int_equal(closed.count, 2);
    assert_fails(fleet_check_name(&closed, &(Host){"store.test"}, NULL), -EACCES);
    assert_fails(fleet_check_name(&closed, &(Host){"bucket.store.test"}, NULL), -EACCES);
    assert_ok(fleet_check_name(&closed, &(Host){"bookstore.test"}, NULL));
    assert_ok(fleet_check_name(&closed, &(Host){"store.test.example"}, NULL));
    free(closed.items);
}

/* A gateway on a node, with a server that leases it what the rest of its family has left. */
typedef struct {
    Gateway gateway;
    LeasedBudget budget;
    NodeLease lease;
    Rpc *server;
    uint64_t extra; /* that is leased beyond the need */
    size_t n_asked;
    bool is_down;
    Cond asked;
} Lessee;

static int lease_budget(void *context, Message *request, Message *reply, Error *err) {
    Lessee *lessee = context;
    LeasedBudget *budget = &lessee->budget;
    lessee->n_asked++;
    cond_broadcast(&lessee->asked);
    if (lessee->is_down)
        return ERR_UNAVAILABLE;
    uint64_t item = json_u64(request->body, "item");
    uint64_t most = json_u64(request->body, "limit") - budget->elsewhere[item];
    uint64_t wanted = budget->spent.of[item] + json_u64(request->body, "need");
    budget->leased[item] = MAX(budget->leased[item], MIN(wanted + lessee->extra, most));
    reply->body = json_pack("{sb}", "is_enough", wanted <= most);
    return 0;
}

static void lessee_open(Lessee *lessee, BudgetItem item, uint64_t limit) {
    static const RpcMethod methods[] = {{"budget", lease_budget}, {}};
    static const RpcProtocol protocol = {.peer = "the server", .methods = methods, .limit = MESSAGE_SMALL};
    int ends[2];
    assert_ok(unix_pair(ends));
    *lessee = (Lessee){.gateway = {.budget = &lessee->budget, .node_lease = &lessee->lease},
                       .lease.ends = UINT64_MAX};
    lessee->gateway.policy.budget[item].is_set = true;
    lessee->gateway.policy.budget[item].limit = limit;
    lessee->gateway.server = rpc_new(ends[0], &protocol, lessee);
    lessee->server = rpc_new(ends[1], &protocol, lessee);
}

static void lessee_free(Lessee *lessee) {
    rpc_free(lessee->gateway.server);
    rpc_free(lessee->server);
}
#define _lessee_ _cleanup_(lessee_free)

FIBER_TEST(a_gateway_spends_exactly_what_its_family_has_left_and_only_once_it_is_leased) {
    FOR_EACH_CASE(100) {
        _lessee_ Lessee lessee;
        uint64_t limit = any_below(1000), spent = 0;
        lessee_open(&lessee, BUDGET_UPLOAD, limit);
        uint64_t elsewhere = lessee.budget.elsewhere[BUDGET_UPLOAD] = any_below(limit + 1);
        uint64_t *leased = &lessee.budget.leased[BUDGET_UPLOAD];
        lessee.extra = any_below(200);
        for (int i = 0; i < 40; i++) {
            if (any_below(8) == 0) /* the server gives the lease back */
                *leased = spent;
            lessee.is_down = any_below(5) == 0;
            uint64_t amount = any_below(60);
            bool is_held = spent + amount <= *leased;
            bool fits = is_held || (!lessee.is_down && elsewhere + spent + amount <= limit);
            size_t n_asked = lessee.n_asked;
            assert_int_equal(budget_spend(&lessee.gateway, BUDGET_UPLOAD, amount, NULL), fits ? 0 : -EACCES);
            spent += fits ? amount : 0;
            assert_int_equal(lessee.budget.spent.of[BUDGET_UPLOAD], spent);
            assert_true(spent <= *leased);
            assert_int_equal(lessee.n_asked - n_asked, !is_held);
        }
    }
}

FIBER_TEST(a_lowered_limit_beats_a_lease_and_a_refused_download_still_counts) {
    _lessee_ Lessee lessee;
    Error err;
    lessee_open(&lessee, BUDGET_DOWNLOAD, 10);
    lessee.budget.leased[BUDGET_DOWNLOAD] = 1000;
    lessee.budget.elsewhere[BUDGET_DOWNLOAD] = 4;
    assert_ok(budget_begin(&lessee.gateway, GIB, NULL));
    assert_int_equal(lessee.n_asked, 0);
    assert_fails(budget_spend(&lessee.gateway, BUDGET_DOWNLOAD, 7, &err), -EACCES);
    assert_mentions(err, "budget of 10 bytes");
    assert_int_equal(lessee.budget.spent.of[BUDGET_DOWNLOAD], 7);
    assert_fails(budget_begin(&lessee.gateway, 0, NULL), -EACCES);
    assert_int_equal(lessee.budget.spent.of[BUDGET_REQUESTS], 1);
}

static void begin_request(void *gateway) {
    assert_ok(budget_begin(gateway, 0, NULL));
}

FIBER_TEST(traffic_waits_while_the_node_has_no_lease) {
    _lessee_ Lessee lessee;
    FiberGroup request = {};
    lessee_open(&lessee, BUDGET_UPLOAD, 10);
    lessee.lease.ends = lease_clock();
    fiber_spawn(&request, begin_request, &lessee.gateway);
    assert_fails(fiber_group_wait_below(&request, 1, after(10 * MSEC)), -ETIMEDOUT);
    assert_int_equal(lessee.budget.spent.of[BUDGET_REQUESTS], 0);
    lessee.lease.ends = UINT64_MAX;
    assert_ok(fiber_group_wait_below(&request, 1, after(MINUTE)));
    assert_int_equal(lessee.budget.spent.of[BUDGET_REQUESTS], 1);
}

FIBER_TEST(budget_is_leased_ahead_once_it_runs_low) {
    _lessee_ Lessee lessee;
    _group_ FiberGroup keeper = {};
    lessee_open(&lessee, BUDGET_UPLOAD, 1000);
    lessee.extra = lessee.budget.leased[BUDGET_UPLOAD] = 100;
    lessee.budget.low[BUDGET_UPLOAD] = 50;
    fiber_spawn(&keeper, budget_keep_leased, &lessee.gateway);
    assert_ok(budget_spend(&lessee.gateway, BUDGET_UPLOAD, 50, NULL));
    assert_fails(cond_wait(&lessee.asked, after(10 * MSEC)), -ETIMEDOUT);
    assert_ok(budget_spend(&lessee.gateway, BUDGET_UPLOAD, 1, NULL));
    assert_ok(cond_wait(&lessee.asked, after(MINUTE)));
    assert_int_equal(lessee.budget.leased[BUDGET_UPLOAD], 151);
}

TEST(outside_a_fleet_the_short_file_of_counters_needs_no_lease) {
    _close_ int counters = memfd_create("spent", MFD_CLOEXEC);
    Gateway gateway = {.policy.budget[BUDGET_REQUESTS] = {true, 1}};
    BudgetUsage usage;
    assert_ok(ftruncate(counters, sizeof(usage)));
    assert_ok(budget_open(&gateway, counters, -1, NULL));
    assert_ok(budget_begin(&gateway, 0, NULL));
    assert_fails(budget_begin(&gateway, 0, NULL), -EACCES);
    assert_int_equal(pread(counters, &usage, sizeof(usage), 0), sizeof(usage));
    assert_int_equal(usage.of[BUDGET_REQUESTS], 1);
    munmap(gateway.budget, sizeof(LeasedBudget));
}

typedef int Certifier(const KeyPair *ca, const char *name, int days, Str public_key, Buf *out, Error *err);

/* Only the public half goes to the CA. */
static KeyPair certify_new_key(Certifier *certify, const KeyPair *ca, const char *name) {
    _buf_ Buf public_key = {}, pem = {};
    EVP_PKEY *key = key_generate();
    public_key_append(&public_key, key);
    assert_ok(certify(ca, name, 1, buf_str(&public_key), &pem, NULL));
    KeyPair pair = {key, tls_parse_certificate(buf_str(&pem))};
    assert_int_equal(X509_check_private_key(pair.certificate, key), 1);
    return pair;
}

/* Returns OpenSSL's verdict. `upper` and `lower` lie between the root and the leaf, and may be NULL. */
static int verify(const KeyPair *root, const KeyPair *upper, const KeyPair *lower, const KeyPair *leaf,
                  int purpose) {
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    STACK_OF(X509) *chain = sk_X509_new_null();
    if (upper)
        sk_X509_push(chain, upper->certificate);
    if (lower)
        sk_X509_push(chain, lower->certificate);
    assert_true(X509_STORE_add_cert(store, root->certificate) &&
                X509_STORE_set_flags(store, X509_V_FLAG_X509_STRICT) &&
                X509_STORE_set_purpose(store, purpose) &&
                X509_STORE_CTX_init(context, store, leaf->certificate, chain));
    int verdict = X509_verify_cert(context) == 1 ? X509_V_OK
                                                 : X509_STORE_CTX_get_error(context) ?: X509_V_ERR_UNSPECIFIED;
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    sk_X509_free(chain);
    return verdict;
}

TEST(a_ca_delegates_only_if_it_was_made_to_and_a_delegated_ca_never_does) {
    for (int may_delegate = 0; may_delegate < 2; may_delegate++) {
        _key_pair_ KeyPair root = {}, leaf = {}, deep_leaf = {};
        assert_ok(certificate_create_ca("Root", may_delegate, &root, NULL));
        _key_pair_ KeyPair node = certify_new_key(certificate_delegate, &root, "Node");
        _key_pair_ KeyPair below = certify_new_key(certificate_delegate, &node, "Below");
        assert_ok(certificate_issue(&node, "a.test", "DNS:a.test", 1, &leaf, NULL));
        assert_ok(certificate_issue(&below, "a.test", "DNS:a.test", 1, &deep_leaf, NULL));
        assert_int_equal(verify(&root, &node, NULL, &leaf, X509_PURPOSE_SSL_SERVER),
                         may_delegate ? X509_V_OK : X509_V_ERR_PATH_LENGTH_EXCEEDED);
        assert_int_equal(verify(&root, &node, &below, &deep_leaf, X509_PURPOSE_SSL_SERVER),
                         X509_V_ERR_PATH_LENGTH_EXCEEDED);

        _buf_ Buf pem = {};
        certificate_append(&pem, leaf.certificate);
        assert_null(certificate_parse_second(buf_str(&pem)));
        certificate_append(&pem, node.certificate);
        _cleanup_(X509_freep) X509 *second = certificate_parse_second(buf_str(&pem));
        assert_int_equal(X509_cmp(second, node.certificate), 0);
    }
}

TEST(a_machines_certificate_serves_both_ends_and_can_certify_nothing) {
    _key_pair_ KeyPair root = {};
    assert_ok(certificate_create_ca("Root", true, &root, NULL));
    _key_pair_ KeyPair node = certify_new_key(certificate_issue_to_machine, &root, "n1" NODE_TLS_SUFFIX);
    _key_pair_ KeyPair forged = {};
    assert_int_equal(verify(&root, NULL, NULL, &node, X509_PURPOSE_SSL_SERVER), X509_V_OK);
    assert_int_equal(verify(&root, NULL, NULL, &node, X509_PURPOSE_SSL_CLIENT), X509_V_OK);
    assert_int_equal(X509_check_host(node.certificate, "n1" NODE_TLS_SUFFIX, 0, 0, NULL), 1);
    assert_int_equal(X509_check_host(node.certificate, CONTROL_TLS_NAME, 0, 0, NULL), 0);
    assert_ok(certificate_issue(&node, "control", "DNS:" CONTROL_TLS_NAME, 1, &forged, NULL));
    assert_int_not_equal(verify(&root, &node, NULL, &forged, X509_PURPOSE_SSL_SERVER), X509_V_OK);
}

TEST(only_a_p256_key_is_certified) {
    static const char *const curves[] = {"P-224", "P-384", "secp256k1"};
    _key_pair_ KeyPair root = {};
    _buf_ Buf out = {};
    assert_ok(certificate_create_ca("Root", true, &root, NULL));
    assert_fails(certificate_delegate(&root, "Node", 1, STR("no key"), &out, NULL), -EINVAL);
    FOR_EACH(curve, curves) {
        _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = EVP_EC_gen(*curve);
        _buf_ Buf pem = {};
        public_key_append(&pem, key);
        assert_fails(certificate_delegate(&root, "Node", 1, buf_str(&pem), &out, NULL), -EINVAL);
    }
    assert_int_equal(buf_len(&out), 0);
}
