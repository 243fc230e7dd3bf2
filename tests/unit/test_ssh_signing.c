/* SSH keys, pins, and what the vault will sign. */
#include "test.h"

#include "crypto/primitives.h"
#include "gateway/ssh/host_proof.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"
#include "vault/secret_request.h"
#include "vault/ssh_signing.h"

#define SESSION_ID "0123456789abcdef0123456789abcdef"

typedef struct {
    EVP_PKEY *key;
    const char *algorithm;
    Buf blob, base64;
} Key;

static Key key_of(EVP_PKEY *key, const char *algorithm) {
    Key made = {key, algorithm};
    ssh_public_key_append(&made.blob, key);
    base64_encode(&made.base64, buf_str(&made.blob));
    return made;
}

static Key new_key(void) {
    return key_of(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), "ssh-ed25519");
}

static void key_free(Key *key) {
    EVP_PKEY_free(key->key);
    buf_free(&key->blob);
    buf_free(&key->base64);
}
#define _key_ _cleanup_(key_free)

TEST(a_signature_verifies_until_anything_about_it_changes) {
    Key keys[] = {new_key(), key_of(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"), "ecdsa-sha2-nistp256"),
                  key_of(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)2048), "rsa-sha2-256")};
    FOR_EACH_CASE(150) {
        Key *key = &keys[any_below(COUNT(keys))];
        _buf_ Buf data = {}, signature = {}, damaged = {};
        any_text(&data, 1, 100, NULL);
        assert_ok(ssh_signature_append(&signature, key->key, str_from(key->algorithm), buf_str(&data)));
        assert_true(ssh_signature_verifies(buf_str(&signature), buf_str(&key->blob), buf_str(&data)));

        Str parts[] = {buf_str(&signature), buf_str(&key->blob), buf_str(&data)},
            *part = &parts[any_below(3)];
        buf_append(&damaged, *part);
        mutate(&damaged);
        bool is_same = str_equal(*part, buf_str(&damaged));
        *part = buf_str(&damaged);
        assert_int_equal(ssh_signature_verifies(parts[0], parts[1], parts[2]), is_same);
    }
    assert_fails(ssh_signature_append(&(Buf){}, keys[2].key, STR("ssh-rsa"), STR("")), -EINVAL);
    FOR_EACH(key, keys)
        key_free(key);
}

static size_t count_pins(const char *to, const char *lines, Key *key) {
    _buf_ Buf text = {}, written = {};
    json_auto_t *pins = NULL, *again = NULL;
    Destination destination;
    const Destinations destinations = {&destination, 1};
    assert_ok(destination_parse(str_from(to), &destination, NULL));
    for (const char *c = lines; *c; c++)
        buf_append(&text, *c == '%' ? buf_str(&key->base64) : (Str){c, 1});
    if (known_hosts_pin(buf_str(&text), &destinations, &pins, NULL) < 0)
        return 0;
    known_hosts_write(&written, pins);
    assert_ok(known_hosts_pin(buf_str(&written), &destinations, &again, NULL));
    assert_true(json_equal(pins, again));
    return json_array_size(pins_of_host(pins, &(Host){"a.test"}, destination.port));
}

TEST(pins_are_found_as_openssh_finds_known_hosts) {
    static const struct {
        const char *to, *lines;
        size_t count;
    } cases[] = {
        {"a.test=ssh:git",
         "\xef\xbb\xbf"
         "b.test,A.test\tssh-ed25519  % comment\r\na.test ssh-ed25519 %",
         1},
        {"a.test=ssh:git", "*.t?st ssh-ed25519 %", 1},
        {"a.test=ssh:git", "*.test,!a.test ssh-ed25519 %"},
        {"a.test=ssh:git", "#a.test ssh-ed25519 %\n# a.test ssh-ed25519 %"},
        {"a.test=ssh:git", "[a.test]:2222 ssh-ed25519 %"},
        {"a.test:2222=ssh:git", "[a.test]:2222 ssh-ed25519 %", 1},
        {"a.test:2222=ssh:git", "a.test ssh-ed25519 %", 1},
        {"a.test=ssh:git", "a.test ssh-ed25519 %\n@revoked * ssh-ed25519 %"},
        {"a.test=ssh:git", "@cert-authority a.test ssh-ed25519 %"},
        {"a.test=ssh:git", "a.test ssh-ed25519 AAAA"},
    };
    _key_ Key key = new_key();
    FOR_EACH(each, cases)
        assert_int_equal(count_pins(each->to, each->lines, &key), each->count);
    FOR_EACH_CASE(1000) {
        _buf_ Buf lines = {};
        any_text(&lines, 0, 30, "bc.,*![]|1 \n%@");
        buf_append(&lines, STR("\nb.test ssh-ed25519 %"));
        assert_true(count_pins("a.test=ssh:git", buf_cstr(&lines), &key) <=
                    (strchr(buf_cstr(&lines), '*') != NULL));
    }
}

/* What a gateway says, which may all be false. */
typedef struct {
    const char *host, *user, *service, *signed_id, *extra;
    int port;
    Key *shown, *signer, *own;
} Claim;

static json_t *in_base64(Str bytes) {
    _buf_ Buf text = {};
    base64_encode(&text, bytes);
    return json_string(buf_cstr(&text));
}

static int ask_to_sign(const Secret *secret, const Claim *claim) {
    _buf_ Buf data = {}, proof = {}, signature = {};
    buf_put_blob(&data, STR(SESSION_ID));
    buf_put_uint(&data, 50, 1);
    FOR_EACH(text, ((const char *[]){claim->user, claim->service, "publickey"}))
        buf_put_blob(&data, str_from(*text));
    buf_put_uint(&data, 1, 1);
    buf_put_blob(&data, STR("ssh-ed25519"));
    buf_put_blob(&data, buf_str(&claim->own->blob));
    buf_append(&data, str_from(claim->extra));
    assert_ok(
        ssh_signature_append(&proof, claim->signer->key, STR("ssh-ed25519"), str_from(claim->signed_id)));

    json_auto_t *reply = NULL, *request = json_pack("{ss, si, so, so, so}", "host", claim->host, "port",
                                                    claim->port, "data", in_base64(buf_str(&data)),
                                                    "host_key", in_base64(buf_str(&claim->shown->blob)),
                                                    "host_signature", in_base64(buf_str(&proof)));
    TRY(ssh_sign_for_gateway(secret, request, &reply, NULL));
    assert_ok(base64_decode(&signature, str_from(json_text(reply, "signature"))));
    assert_true(ssh_signature_verifies(buf_str(&signature), buf_str(&claim->own->blob), buf_str(&data)));
    return 0;
}

TEST(the_vault_signs_only_a_sign_in_as_that_user_to_a_pinned_host) {
    _key_ Key own = new_key(), pinned = new_key(), stranger = new_key();
    _secret_ Secret secret = {};
    _cleanup_(BIO_freep) BIO *pem = BIO_new(BIO_s_mem());
    char *text;
    assert_true(PEM_write_bio_PrivateKey(pem, own.key, NULL, NULL, 0, NULL, NULL));
    size_t size = (size_t)BIO_get_mem_data(pem, &text);
    json_auto_t *request = json_pack(
        "{ss%, s[s, s], so}", "value", text, size, "to", "a.test=ssh:git", "b.test=ssh:root", "known_hosts",
        json_sprintf("a.test x %s\nb.test x %s", buf_cstr(&pinned.base64), buf_cstr(&stranger.base64)));
    assert_ok(secret_from_request("KEY", request, NULL, &secret, NULL, NULL));

    const Claim honest = {"a.test", "git", "ssh-connection", SESSION_ID, "", 22, &pinned, &pinned, &own};
    Claim lies[9];
    FOR_EACH(lie, lies)
        *lie = honest;
    lies[0].user = "root";
    lies[1].host = "b.test";
    lies[2].port = 2222;
    lies[3].service = "other";
    lies[4].extra = "x";
    lies[5].shown = lies[5].signer = &stranger;
    lies[6].signer = &stranger;
    lies[7].signed_id = "the id of another session to it";
    lies[8].own = &stranger;
    assert_ok(ask_to_sign(&secret, &honest));
    FOR_EACH(lie, lies)
        assert_fails(ask_to_sign(&secret, lie), -EACCES);
    json_object_set_new(secret.public, "expires", json_integer(1));
    assert_fails(ask_to_sign(&secret, &honest), -EACCES);
}

TEST(forms_that_sign_in_have_their_own_ports_and_take_no_path) {
    Destination destination;
    assert_ok(destination_parse(STR("*.db.test=postgres:a:b"), &destination, NULL));
    assert_true(destination.port == 5432 && destination.protocol == PROTOCOL_POSTGRES &&
                streq(destination.argument, "a:b"));
    FOR_EACH(text,
             ((const char *[]){"a.test=ssh", "a.test=mysql:", "a.test/app=postgres:app", "*.a.test=ssh:git"}))
        assert_fails(destination_parse(str_from(*text), &destination, NULL), -EINVAL);

    json_auto_t *mixed = json_pack("[s, s]", "a.test", "a.test=ssh:git");
    _cleanup_(destinations_free) Destinations destinations = {};
    assert_fails(destinations_parse(mixed, &destinations, NULL), -EINVAL);
}

static void put_packet(Buf *out, uint8_t type, Str payload) {
    buf_put_uint(out, 2 + payload.len + 4, 4);
    buf_put_uint(out, 4, 1);
    buf_put_uint(out, type, 1);
    buf_append(out, payload);
    buf_put_uint(out, 0, 4);
}

TEST(the_hosts_proof_is_found_in_a_whole_key_exchange_alone) {
    FOR_EACH_CASE(500) {
        _buf_ Buf stream = {}, noise = {};
        HostProof proof;
        bool is_group_exchange = any_below(2);
        any_text(&noise, 0, 100, NULL);
        any_text(&stream, 0, 40, "ab\n");
        buf_append(&stream, STR("\nSSH-2.0-x\r\n"));
        put_packet(&stream, 20, buf_str(&noise));
        put_packet(&stream, is_group_exchange ? 31 : 2, buf_str(&noise));
        put_packet(&stream, is_group_exchange ? 33 : 31, STR("\0\0\0\3key\0\0\0\1f\0\0\0\6signed"));
        put_packet(&stream, 21, STR(""));
        assert_fails(host_proof_find(str_head(buf_str(&stream), any_below(buf_len(&stream))), &proof),
                     -EBADMSG);
        buf_append(&stream, buf_str(&noise));
        assert_ok(host_proof_find(buf_str(&stream), &proof));
        assert_true(str_equal(proof.host_key, STR("key")) && str_equal(proof.signature, STR("signed")));
    }
}
