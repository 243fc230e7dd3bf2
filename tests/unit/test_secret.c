#include "test.h"

#include "base/fs.h"
#include "base/home.h"
#include "gateway/credentials/inject.h"
#include "secret/credential_names.h"
#include "vault/ca.h"
#include "vault/master_key.h"
#include "vault/oauth.h"

/* Consumes `secrets`. */
static void inject(json_t *secrets, const Host *host, uint16_t port, HttpHead *request) {
    _cleanup_(credentials_free) Credentials credentials = {};
    _policy_ Policy policy = {};
    STRV_ADD(&policy.secrets, "WIDE", "EXACT");
    assert_ok(credentials_load(&credentials, secrets, NULL));
    json_decref(secrets);
    Injection injection = injection_plan(&credentials, &policy, host, port, request, &(Overrides){});
    _strv_ Strv dropped = {};
    injection_drop_guest_credentials(&injection, request, &dropped);
    assert_ok(injection_apply(&injection, request, STR(""), &(Buf){}, NULL));
}

TEST(any_destination_is_taken_apart_as_written) {
    static const char *const paths[] = {"", "/v1", "/a/b:c"}, *const forms[] = {"bearer", "header:X-Key",
                                                                                "basic:a=b/c"};
    static const char *const headers[] = {"Authorization: Bearer v", "X-Key: v",
                                          "Authorization: Basic YT1iL2M6dg=="};
    FOR_EACH_CASE(300) {
        _buf_ Buf text = {}, line = {};
        size_t port = any_below(2) * (1 + any_below(65535)), form = any_below(COUNT(forms));
        const char *path = ANY_OF(paths);
        buf_printf(&text, port ? "A.test:%zu" : "A.test%.0zu", port);
        buf_printf(&text, "%s%s", path, any_below(2) ? "/" : "");
        if (form > 0 || any_below(2))
            buf_printf(&text, "=%s", forms[form]);

        Destination destination;
        assert_ok(destination_parse(buf_str(&text), &destination, NULL));
        assert_true(destination_covers_host(&destination, &(Host){"a.test"}, (uint16_t)(port ?: 443)));
        assert_false(destination_covers_host(&destination, &(Host){"b.a.test"}, destination.port));
        assert_string_equal(destination.path, path);

        _head_ HttpHead request = {.method = STR("GET"), .target = str_from(*path ? path : "/")};
        inject(json_pack("[{ss, s[s], ss}]", "name", "EXACT", "to", buf_cstr(&text), "value", "v"),
               &(Host){"a.test"}, destination.port, &request);
        assert_int_equal(request.n_fields, 1);
        buf_printf(&line, "%.*s: %.*s", STR_ARG(request.fields[0].name), STR_ARG(request.fields[0].value));
        assert_string_equal(buf_cstr(&line), headers[form]);
    }
}

TEST(a_path_that_any_server_might_read_as_outside_gets_no_secret) {
    static const char *const inside[] = {"/v1",           "/v1/",     "/v1/a..b", "/v1/@scope%2fname",
                                         "/v1/caf%C3%A9", "/v1/a/./b"};
    static const char *const outside[] = {
        "/",
        "/v10",
        "/V1",
        "/v1%2f",
        "//v1",
        "/v1/..",
        "/v1/../a",
        "/v1/%2e%2E/a",
        "/v1/.%2e%2fa",
        "/v1/..;/a",
        "/v1/..\\a",
        "/v1/%252e%252e/a",
        "/v1/..%00/a",
        "/v1/..%20/a",
        "/v1/%c0%ae%c0%ae/a",
        "/v1/%25252525252e.",
    };
    Destination destination;
    assert_ok(destination_parse(STR("a.test/v1"), &destination, NULL));
    FOR_EACH(path, inside)
        assert_true(destination_covers_path(&destination, str_from(*path)));
    FOR_EACH(path, outside)
        assert_false(destination_covers_path(&destination, str_from(*path)));
}

TEST(a_prefix_that_any_server_might_shorten_is_refused) {
    static const char *const shortened[] = {"a.test/%09", "a.test/%20/a", "a.test/.",         "a.test/%3bv1",
                                            "a.test/%2f", "a.test/a/%3f", "a.test/a/%2e%2e/b"};
    Destination destination;
    FOR_EACH(text, shortened)
        assert_true(destination_parse(str_from(*text), &destination, &(Error){}) == -EINVAL);

    assert_ok(destination_parse(STR("a.test/group%2Fproject//"), &destination, NULL));
    assert_true(destination_covers_path(&destination, STR("/group%2Fproject/issues")));
    assert_false(destination_covers_path(&destination, STR("/group/other")));
}

TEST(a_wildcard_destination_stops_at_a_public_suffix) {
    Destination destination;
    assert_ok(destination_parse(STR("*.amazonaws.com"), &destination, NULL));
    assert_true(destination_covers_host(&destination, &(Host){"sts.amazonaws.com"}, 443));
    assert_false(destination_covers_host(&destination, &(Host){"stranger.s3.amazonaws.com"}, 443));
}

/* Returns the fields that go to api.a.test, for a guest that sent the field `name`. */
static void apply(const char *name, const char *value, Buf *out) {
    _head_ HttpHead request = {.method = STR("GET"), .target = STR("/")};
    http_add_field(&request, str_from(name), str_from(value));
    inject(json_pack("[{ss, s[s], ss}, {ss, s[s], ss}, {ss, s[s], ss}]", "name", "WIDE", "to",
                     "*.a.test=header:X-Key", "value", "wide", "name", "EXACT", "to",
                     "api.a.test=header:X-Key", "value", "exact", "name", "UNNAMED", "to", "api.a.test",
                     "value", "no"),
           &(Host){"api.a.test"}, 443, &request);
    for (size_t i = 0; i < request.n_fields; i++)
        buf_printf(out, "%.*s;", STR_ARG(request.fields[i].value));
}

TEST(the_most_specific_secret_wins_over_any_spelling_of_its_header) {
    _buf_ Buf replaced = {}, traced = {};
    apply("x_key", "guest", &replaced);
    assert_string_equal(buf_cstr(&replaced), "exact;");
    apply("X_HTTP_Method_Override", "trace", &traced);
    assert_string_equal(buf_cstr(&traced), "trace;");
}

TEST(credential_headers_are_told_from_those_that_requests_need) {
    static const char *const credentials[] = {
        "Authorization",   "x-api-key",       "X_API_KEY",
        "api-key",         "apikey",          "X-Goog-Api-Key",
        "PRIVATE-TOKEN",   "X-Auth-Token",    "X-Amz-Security-Token",
        "X-Vault-Token",   "X-Airlock-Token", "Ocp-Apim-Subscription-Key",
        "X-Client-Secret", "X-Registry-Auth", "Grpc-Metadata-Authorization",
        "X-JFrog-Art-Api", "X.Api.Key",       "x-ms-authorization-auxiliary",
    };
    static const char *const others[] = {
        "Accept",          "anthropic-version", "OpenAI-Organization",
        "Idempotency-Key", "Sec-WebSocket-Key", "x-amz-server-side-encryption-customer-key",
        "X-CSRFToken",     "X-XSRF-TOKEN",      "RequestVerificationToken",
        "Mcp-Session-Id",  "x-amz-meta-key",    "x-ms-documentdb-partitionkey",
        "X-Auth-Email",    "Lock-Token",        "X-Amzn-Client-Token",
    };
    FOR_EACH(name, credentials)
        assert_true(header_is_credential(str_from(*name)));
    FOR_EACH(name, others)
        assert_false(header_is_credential(str_from(*name)));
}

TEST(other_credentials_go_wherever_a_server_might_see_the_destination) {
    static const char *const cases[][3] = {
        {"/v1/a?access_token=g&b=1;API%5fKEY=g&key=k", "/v1/a?b=1&key=k", "kept;value;"},
        {"/v1?private_token=g", "/v1?private_token=g", "kept;value;"},
        {"/other/../v1/a?api_key=g", "/other/../v1/a", "kept;"},
        {"/V1", "/V1", "kept;"},
        {"/other?api_key=g", "/other?api_key=g", "guest;kept;"},
    };
    FOR_EACH(row, cases) {
        _head_ HttpHead request = {.method = STR("GET"), .target = str_from((*row)[0])};
        _buf_ Buf values = {};
        http_add_field(&request, STR("Authorization"), STR("guest"));
        http_add_field(&request, STR("x-user-token"), STR("kept"));
        inject(json_pack("[{ss, s[s], s[ss], ss}]", "name", "EXACT", "to", "a.test/v1=header:X-Key", "keep",
                         "X-User-Token", "private_token", "value", "value"),
               &(Host){"a.test"}, 443, &request);
        FOR_EACH_OF(field, request.fields, request.n_fields)
            buf_printf(&values, "%.*s;", STR_ARG(field->value));
        assert_str(request.target, (*row)[1]);
        assert_string_equal(buf_cstr(&values), (*row)[2]);
    }
}

static MasterKey new_vault(void) {
    MasterKey key;
    enter_scratch_folder();
    assert_ok(mkdir(HOME_VAULT, 0700));
    assert_ok(master_key_load(STR(""), &key, NULL));
    return key;
}

TEST(an_encrypted_file_opens_only_unchanged_in_its_place_with_its_key) {
    MasterKey key = new_vault(), other = {.count = 1};
    _buf_ Buf original = {};
    json_auto_t *public = json_pack("{ss}", "to", "a.test");
    assert_ok(encrypted_file_write(&key, "one", public, STR("the value"), NULL));
    assert_ok(read_file(AT_FDCWD, "one", MIB, &original));
    assert_null(strstr(buf_cstr(&original), "the value"));
    assert_ok(copy_file("one", "two", 0600));
    assert_fails(encrypted_file_read(&key, "two", NULL, &original, NULL), -EBADMSG);
    assert_fails(encrypted_file_read(&other, "one", NULL, &original, NULL), -EBADMSG);

    FOR_EACH_CASE(500) {
        _buf_ Buf changed = {}, value = {};
        json_auto_t *read_back = NULL;
        buf_append(&changed, buf_str(&original));
        mutate(&changed);
        assert_ok(write_file(AT_FDCWD, "one", buf_str(&changed), 0600));
        int r = encrypted_file_read(&key, "one", &read_back, &value, NULL);
        assert_str(buf_str(&value), r == 0 ? "the value" : "");
        assert_true(r < 0 || json_equal(read_back, public));
    }
}

TEST(issued_certificates_pass_strict_checks_and_are_backdated) {
    MasterKey key = new_vault();
    _cleanup_(key_pair_free) KeyPair ca = {};
    assert_ok(ca_load(&key, &ca, NULL));
    static const Host hosts[] = {
        {"a.test"},
        {"203.0.113.1"},
        {"a-name-that-is-longer-than-a-common-name-may-be.by-a-good-many-characters.test"}};
    FOR_EACH(host, hosts) {
        _buf_ Buf pem = {};
        assert_ok(ca_issue(&ca, host, &pem, NULL));
        _cleanup_(X509_freep) X509 *leaf = tls_parse_certificate(buf_str(&pem));
        X509_STORE *roots = X509_STORE_new();
        X509_STORE_CTX *check = X509_STORE_CTX_new();
        X509_STORE_add_cert(roots, ca.certificate);
        X509_STORE_CTX_init(check, roots, leaf, NULL);
        X509_STORE_CTX_set_flags(check, X509_V_FLAG_X509_STRICT);
        X509_STORE_CTX_set_purpose(check, X509_PURPOSE_SSL_SERVER);
        X509_STORE_CTX_set_time(check, 0, time(NULL) - 24 * 3600);
        assert_int_equal(X509_verify_cert(check), 1);
        assert_true(X509_check_host(leaf, host->name, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1 ||
                    X509_check_ip_asc(leaf, host->name, 0) == 1);
        X509_STORE_CTX_free(check);
        X509_STORE_free(roots);
    }
}

TEST(a_token_endpoints_answer_is_never_repeated_and_its_new_refresh_token_never_lost) {
    FOR_EACH_CASE(2000) {
        _secret_ Secret secret = {};
        _buf_ Buf answer = {};
        OAuthToken grant = {};
        Error err = {};
        buf_append(&secret.private, STR("{\"refresh_token\":\"old\"}"));
        buf_append(&answer, STR("{\"access_token\": \"hidden\", \"error\": \"hidden\", \"refresh_token\": "
                                "\"new\", \"expires_in\": \"60\"}"));
        bool is_intact = any_below(4) == 0;
        if (!is_intact)
            mutate(&answer);
        unsigned status = any_below(4) ? 200 : 400;
        int r = oauth_read_response(status, buf_str(&answer), &secret, &grant, &err);
        assert_null(strstr(err.message, "idde"));
        assert_int_equal(grant.is_rotated, !strstr(buf_cstr(&secret.private), "old"));
        assert_true(r < 0 || (status == 200 && grant.life > 0 && !str_has_control(buf_str(&grant.token))));
        assert_true(!is_intact || status != 200 || (r == 0 && grant.is_rotated && grant.life == MINUTE));
        buf_free(&grant.token);
    }
}
