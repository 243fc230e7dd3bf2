#include "client/trust.h"

#include <unistd.h>

#include "async/tls.h"
#include "base/alloc.h"
#include "base/home.h"
#include "base/text.h"

char *trust_find_home_ca(void) {
    _free_ char *path = xasprintf("%s/" HOME_TLS_CA, home_path());
    return access(path, R_OK) == 0 ? TAKE(path) : NULL;
}

int trust_load_named(SSL_CTX *context, Error *err) {
    const char *named = getenv_nonempty("AIRLOCK_CA_FILE");
    _buf_ Buf pem = {};
    size_t count = 0;
    if (!named)
        return 0;
    if (text_read_file(named, MAX_CA_FILE, &pem, err) < 0)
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
    _free_ char *own = trust_find_home_ca();
    if (own)
        SSL_CTX_load_verify_file(context, own);
    if (!SSL_CTX_set_default_verify_paths(context))
        return fail(err, -EINVAL, "cannot read the system's certificates; name a CA in AIRLOCK_CA_FILE");
    return 0;
}
