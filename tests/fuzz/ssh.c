/* What Airlock itself parses of SSH: keys, signatures, known hosts, a server's key exchange, and a gateway's
 * request for a signature. The first byte chooses which. */
#include "fuzz.h"

#include "crypto/primitives.h"
#include "gateway/ssh/host_proof.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"
#include "vault/ssh_signing.h"

static void parse_private_key(Str bytes) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;
    _buf_ Buf text = {};
    buf_append(&text, STR("-----BEGIN OPENSSH PRIVATE KEY-----\n"));
    base64_encode(&text, bytes);
    buf_append(&text, STR("\n-----END OPENSSH PRIVATE KEY-----\n"));
    assert((ssh_private_key_parse(buf_str(&text), &key, NULL) == 0) == (key != NULL));
}

static void pin(Str text) {
    Destination destination;
    json_auto_t *pins = NULL, *again = NULL;
    _buf_ Buf written = {};
    assert(destination_parse(STR("a.test:2222=ssh:git"), &destination, NULL) == 0);
    if (known_hosts_pin(text, &(Destinations){&destination, 1}, &pins, NULL) < 0)
        return;
    known_hosts_write(&written, pins);
    assert(known_hosts_pin(buf_str(&written), &(Destinations){&destination, 1}, &again, NULL) == 0 &&
           json_equal(pins, again));
}

static void sign(Str data) {
    _buf_ Buf text = {};
    base64_encode(&text, data);
    _secret_ Secret secret = {json_pack("{s[s], ss}", "to", "a.test=ssh:git", "public_key", "a2V5")};
    json_auto_t *request = json_pack("{ss, si, ss}", "host", "a.test", "port", 22, "data", buf_cstr(&text));
    assert(ssh_sign_for_gateway(&secret, request, &(json_t *){NULL}, NULL) == -EACCES);
}

static void fuzz(Str input) {
    uint8_t kind = read_u8(&(Reader){.rest = input});
    HostProof proof;
    input = str_skip(input, 1);
    if (kind == 'k')
        parse_private_key(input);
    else if (kind == 'h')
        pin(input);
    else if (kind == 's')
        sign(input);
    else if (host_proof_find(input, &proof) == 0)
        assert(!ssh_signature_verifies(proof.signature, proof.host_key, STR("never signed")));
    ERR_clear_error();
}
