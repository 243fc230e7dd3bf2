#include "uplink/identity.h"

#include <sys/stat.h>

#include "async/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/peer.h"

#define KEY_FILE HOME_UPLINK "/key.pem"

typedef struct {
    const char *path;
    Str bytes;
    mode_t mode;
} FileWrite;

static int write_now(void *argument) {
    const FileWrite *job = argument;
    TRY(write_file_atomically(job->path, job->bytes, job->mode));
    return chmod(job->path, job->mode) < 0 ? negative_errno() : 0;
}

static int store(const char *path, Str bytes, mode_t mode, Error *err) {
    static Lock in_order;
    int r = fiber_offload_in_order(&in_order, write_now, &(FileWrite){path, bytes, mode});
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), path) : 0;
}

static int store_json(const char *path, const json_t *value, mode_t mode, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, value);
    return store(path, buf_str(&text), mode, err);
}

static json_t *load_json(const char *path) {
    _buf_ Buf text = {};
    json_t *value = NULL;
    if (read_file(AT_FDCWD, path, PEER_MAX_JSON, &text) == 0)
        json_parse_object(buf_str(&text), &value, NULL);
    return value;
}

static int load_key(Identity *identity, Error *err) {
    _buf_ Buf pem = {};
    int r = read_file(AT_FDCWD, KEY_FILE, 64 * KIB, &pem);
    if (r != -ENOENT)
        return r == 0 && (identity->own.key = tls_parse_key(buf_str(&pem)))
                   ? 0
                   : fail(err, ERR_DAMAGED,
                          "%s/" KEY_FILE " cannot be read; delete it, run `airlock node rm`, and join again",
                          home_path());
    identity->own.key = key_generate();
    key_pair_append(&pem, &identity->own);
    return store(KEY_FILE, buf_str(&pem), 0600, err);
}

static int use_certificate(Identity *identity, const json_t *issued, Error *err) {
    _cleanup_(X509_freep) X509 *certificate =
        tls_parse_certificate(str_from(json_text(issued, "certificate")));
    Str ca = str_from(json_text(issued, "pem"));
    _buf_ Buf pem = {};
    if (!certificate)
        return fail(err, -EPROTO, "the node's certificate cannot be read");
    key_pair_append(&pem, &(KeyPair){identity->own.key, certificate});
    TRY(fleet_tls_context_new(buf_str(&pem), ca, &identity->tls, err));
    X509_free(identity->own.certificate);
    identity->own.certificate = TAKE(certificate);
    buf_clear(&identity->ca);
    buf_append(&identity->ca, ca);
    return 0;
}

int identity_load(Identity *ret, Error *err) {
    *ret = (Identity){.addresses = load_json(HOME_FLEET_ADDRESSES)};
    TRY(membership_read(&ret->membership, err));
    TRY(load_key(ret, err));
    json_auto_t *issued = load_json(HOME_NODE_CERTIFICATE);
    if (issued)
        use_certificate(ret, issued, NULL); /* without one, it enrols again */
    return 0;
}

bool identity_is_enrolled(const Identity *identity) {
    return identity->own.certificate &&
           X509_cmp_current_time(X509_get0_notAfter(identity->own.certificate)) > 0;
}

int identity_set_certificate(Identity *identity, const json_t *issued, Error *err) {
    return use_certificate(identity, issued, err) ?: store_json(HOME_NODE_CERTIFICATE, issued, 0600, err);
}

int identity_set_addresses(Identity *identity, json_t *addresses, Error *err) {
    TRY(store_json(HOME_FLEET_ADDRESSES, addresses, 0644, err));
    json_decref(identity->addresses);
    identity->addresses = json_incref(addresses);
    return 0;
}
