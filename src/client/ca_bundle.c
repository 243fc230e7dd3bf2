#include "client/ca_bundle.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/text.h"
#include "client/endpoint.h"
#include "client/trust.h"
#include "crypto/openssl.h"
#include "crypto/primitives.h"

#define SYSTEM_ROOTS "/etc/ssl/certs/ca-certificates.crt"

/* Only certificates are copied, since the file may hold a key as well, and each only once. */
static int add_certificates(const char *path, json_t *set, Error *err) {
    _buf_ Buf text = {};
    int r = text_read_file(path, MAX_CA_FILE, &text, err);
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
    if (getenv_nonempty("XDG_CACHE_HOME"))
        return xasprintf("%s/airlock", getenv_nonempty("XDG_CACHE_HOME"));
    return getenv_nonempty("HOME") ? xasprintf("%s/.cache/airlock", getenv_nonempty("HOME")) : NULL;
}

/* Two commands may do this at once, so each has its own temporary file. */
static int write_public(const char *folder, const char *path, Str pem) {
    _free_ char *temporary = xasprintf("%s.%d", path, getpid());
    umask(022);
    TRY(make_folders(folder, 0755));
    int r = write_file(AT_FDCWD, temporary, pem, 0644) ?: rename_durably(temporary, path);
    unlink(temporary);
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

/* `default_file` is what programs trust when the variable is unset, or NULL. */
static int extend(json_t *variables, const char *name, const char *default_file, const char *ca, Error *err) {
    json_auto_t *set = json_object();
    _buf_ Buf pem = {};
    json_t *path;
    TRY(add_certificates(ca, set, err));

    /* If that file is absent, nothing was trusted by it. */
    const char *former = getenv_nonempty(name) ?: default_file;
    if (former && add_certificates(former, set, err) == -EILSEQ)
        return -EILSEQ;
    put_certificates(&pem, set);
    TRY(write_bundle(buf_str(&pem), &path, err));
    return json_object_set_new(variables, name, path);
}

int ca_bundle_variables(json_t *variables, Error *err) {
    _free_ char *own = trust_find_home_ca();
    const char *ca = getenv_nonempty("AIRLOCK_CA_FILE") ?: own;
    if (!ca)
        return 0;
    TRY(extend(variables, "SSL_CERT_FILE", SYSTEM_ROOTS, ca, err));
    return extend(variables, "NODE_EXTRA_CA_CERTS", NULL, ca, err);
}
