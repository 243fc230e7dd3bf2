#include "crypto/trust_store.h"

#include "base/alloc.h"
#include "crypto/openssl.h"

typedef struct {
    uint8_t *der;
    long length;
    unsigned long subject; /* its hash */
} Root;

typedef struct {
    Root *items;
    size_t count;
} Roots;

DEFINE_CLEANUP(X509_NAME *, X509_NAME_free)

/* RFC 5280 §4.1: within two sequences come a version, which may be absent, four more fields, and the subject.
 */
static X509_NAME *subject_of(const Root *root) {
    const uint8_t *at = root->der, *end = at + root->length;
    for (int step = 0; step < 6;) {
        long length;
        int tag, class;
        if (ASN1_get_object(&at, &length, &tag, &class, end - at) & 0x80)
            return NULL;
        at += step < 2 ? 0 : length;
        step += class != V_ASN1_CONTEXT_SPECIFIC;
    }
    return d2i_X509_NAME(NULL, &at, end - at);
}

static unsigned long hash_of(const X509_NAME *name) {
    return X509_NAME_hash_ex(name, NULL, NULL, NULL);
}

/* Several may share a subject, so all go into the store, which then picks among them. */
static int find_by_subject(X509_LOOKUP *lookup, X509_LOOKUP_TYPE type, const X509_NAME *name,
                           X509_OBJECT *ret) {
    const Roots *roots = X509_LOOKUP_get_method_data(lookup);
    X509_STORE *store = X509_LOOKUP_get_store(lookup);
    unsigned long wanted = hash_of(name);
    FOR_EACH_OF(root, roots->items, roots->count) {
        const uint8_t *der = root->der;
        _cleanup_(X509_freep) X509 *certificate =
            root->subject == wanted ? d2i_X509(NULL, &der, root->length) : NULL;
        if (certificate)
            X509_STORE_add_cert(store, certificate);
    }
    X509 *found =
        X509_OBJECT_get0_X509(X509_OBJECT_retrieve_by_subject(X509_STORE_get0_objects(store), type, name));
    if (!found || !X509_OBJECT_set1_X509(ret, found))
        return 0;
    X509_free(found); /* the caller only borrows it */
    return 1;
}

static void free_roots(X509_LOOKUP *lookup) {
    Roots *roots = X509_LOOKUP_get_method_data(lookup);
    FOR_EACH_OF(root, roots->items, roots->count)
        OPENSSL_free(root->der);
    free(roots->items);
    free(roots);
}

static Roots *index_roots(Str pem) {
    Roots *roots = NEW(Roots);
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    for (Root root;
         input && PEM_bytes_read_bio(&root.der, &root.length, NULL, PEM_STRING_X509, input, NULL, NULL);) {
        _cleanup_(X509_NAME_freep) X509_NAME *subject = subject_of(&root);
        root.subject = subject ? hash_of(subject) : 0;
        *APPEND(roots->items, roots->count) = root;
    }
    ERR_clear_error();
    return roots;
}

void trust_store_add(X509_STORE *store, Str pem) {
    static X509_LOOKUP_METHOD *method;
    if (!method && (method = X509_LOOKUP_meth_new("roots"))) {
        X509_LOOKUP_meth_set_get_by_subject(method, find_by_subject);
        X509_LOOKUP_meth_set_free(method, free_roots);
    }
    X509_LOOKUP *lookup = method ? X509_STORE_add_lookup(store, method) : NULL;
    if (!lookup)
        abort();
    X509_LOOKUP_set_method_data(lookup, index_roots(pem));
}
