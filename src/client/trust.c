#include "client/trust.h"

#include <unistd.h>

#include "async/tls.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/text.h"
#include "client/endpoint.h"
#include "crypto/primitives.h"

#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"
#define MAX_FILE (16 * MIB)

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* NULL if there is none. The caller frees it. */
static char *find_own_ca(void) {
    _free_ char *path = xasprintf("%s/" HOME_TLS_CA, home_path());
    return access(path, R_OK) == 0 ? TAKE(path) : NULL;
}

int trust_load_named(SSL_CTX *context, Error *err) {
    const char *named = variable("AIRLOCK_CA_FILE");
    _buf_ Buf pem = {};
    size_t count = 0;
    if (!named)
        return 0;
    if (text_read_file(named, MAX_FILE, &pem, err) < 0)
        return fail_context(err, -EINVAL, "cannot read certificates from %s, which AIRLOCK_CA_FILE names",
                            named);
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(buf_str(&pem).ptr, (int)buf_len(&pem));
    for (X509 *root; input && (root = PEM_read_bio_X509_AUX(input, NULL, NULL, NULL)); X509_free(root))
        count += X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root) == 1;
    return count > 0 ? 1 : fail(err, -EINVAL, "%s holds no PEM certificate; correct AIRLOCK_CA_FILE", named);
}

int trust_load(SSL_CTX *context, Error *err) {
    if (TRY(trust_load_named(context, err)))
        return 0;
    _free_ char *own = find_own_ca();
    if (own)
        SSL_CTX_load_verify_file(context, own);
    if (!SSL_CTX_set_default_verify_paths(context))
        return fail(err, -EINVAL, "cannot read the system's certificates; name a CA in AIRLOCK_CA_FILE");
    return 0;
}

/* Only certificates are copied, since the file may hold a key as well, and each only once. */
static int add_certificates(const char *path, json_t *set, Error *err) {
    _buf_ Buf text = {};
    int r = text_read_file(path, MAX_FILE, &text, err);
    if (r < 0)
        return fail_context(err, r, "cannot read %s", path);
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(buf_str(&text).ptr, (int)buf_len(&text));
    uint8_t *der;
    for (long length; input && PEM_bytes_read_bio(&der, &length, NULL, PEM_STRING_X509, input, NULL, NULL);) {
        _buf_ Buf encoded = {};
        base64_encode(&encoded, (Str){(const char *)der, (size_t)length});
        json_object_set_new(set, buf_cstr(&encoded), json_true());
        OPENSSL_free(der);
    }
    return 0;
}

/* RFC 7468 §2 */
static void put_certificates(Buf *out, json_t *set) {
    const char *encoded;
    const json_t *unused;
    json_object_foreach(set, encoded, unused) {
        buf_append(out, STR("-----BEGIN CERTIFICATE-----\n"));
        for (Str rest = str_from(encoded); rest.len > 0; rest = str_skip(rest, 64))
            buf_printf(out, "%.*s\n", STR_ARG(str_head(rest, 64)));
        buf_append(out, STR("-----END CERTIFICATE-----\n"));
    }
}

/* Under sudo, the caller's programs could not read root's cache. The caller frees it. */
static char *choose_folder(void) {
    if (geteuid() == 0 && !endpoint_url())
        return xasprintf("%s/" HOME_TLS, home_path());
    if (variable("XDG_CACHE_HOME"))
        return xasprintf("%s/airlock", variable("XDG_CACHE_HOME"));
    return variable("HOME") ? xasprintf("%s/.cache/airlock", variable("HOME")) : NULL;
}

/* Two commands may do this at once, so each has a draft of its own. */
static int write_public(const char *folder, const char *path, Str pem) {
    _free_ char *draft = xasprintf("%s.%d", path, getpid());
    umask(022);
    TRY(make_folders(folder, 0755));
    int r = write_file(AT_FDCWD, draft, pem, 0644) ?: rename_durably(draft, path);
    unlink(draft);
    return r;
}

/* A file is named for its contents, so none changes under a program that uses it, and none is written twice.
 */
static int write_bundle(Str pem, json_t **ret, Error *err) {
    _free_ char *folder = choose_folder();
    if (!folder)
        return fail(err, -ENOENT,
                    "there is no folder for the certificates to trust; set HOME or XDG_CACHE_HOME");
    _free_ char *path = xasprintf("%s/trusted-%.16s.pem", folder, sha256(pem).hex);
    int r = path_exists(path) ? 0 : write_public(folder, path, pem);
    if (r < 0)
        return fail_code(err, r, "cannot write %s", path);
    _free_ char *absolute = realpath(path, NULL);
    *ret = json_string_nocheck(absolute ?: path);
    return 0;
}

/* `usual` is the file that the variable would take the place of, or NULL. */
static int extend(json_t *variables, const char *name, const char *usual, const char *ca, Error *err) {
    json_auto_t *set = json_object();
    _buf_ Buf pem = {};
    json_t *path;
    TRY(add_certificates(ca, set, err));

    /* If that file is absent, nothing was trusted by it. */
    const char *former = variable(name) ?: usual;
    if (former && add_certificates(former, set, err) == -EILSEQ)
        return -EILSEQ;
    put_certificates(&pem, set);
    TRY(write_bundle(buf_str(&pem), &path, err));
    return json_object_set_new(variables, name, path);
}

int trust_variables(json_t *variables, Error *err) {
    _free_ char *own = find_own_ca();
    const char *ca = variable("AIRLOCK_CA_FILE") ?: own;
    if (!ca)
        return 0;
    TRY(extend(variables, "SSL_CERT_FILE", SYSTEM_ROOTS, ca, err));
    return extend(variables, "NODE_EXTRA_CA_CERTS", NULL, ca, err);
}
