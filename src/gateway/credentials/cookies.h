/* The sandbox's cookie jar (secret/cookie_jar.h), kept in an encrypted file, and the cookie values to
 * redact from each site's responses. Nothing here yields.
 *
 * A site may store a cookie's value and display it later, and a guest can make a site set cookies until
 * that one is evicted from the jar. So every value is redacted for as long as the sandbox exists, evicted
 * or not. */
#pragma once

#include "crypto/aead.h"
#include "gateway/credentials/credentials.h"
#include "secret/cookie_jar.h"

enum {
    COOKIES_MAX_EVICTED = 32 * MIB, /* bytes in the file */
};

typedef struct {
    Jar jar;
    struct Site *sites;
    uint64_t evicted_size;
    int file;
    uint8_t key[AEAD_KEY_SIZE];
    bool is_open; /* the vault sends the key with the first secret that needs it */
} Cookies;

/* Call this each time the vault sends credentials. Opens the jar with `key`, which is base64 or empty, and
 * imports any new profile. */
int cookies_load(Cookies *cookies, const char *key, const Credentials *credentials, Error *err);

/* Calls jar_capture_response(), and writes the changes to the file. */
int cookies_capture(Cookies *cookies, const JarRequest *jar_request, HttpHead *response, Error *err);

/* Fails with -EACCES once the file can hold no more evicted cookies. */
int cookies_check_room(const Cookies *cookies, Error *err);

/* The values to redact from the responses of `host`, or NULL. `cookies` owns the matcher, which only
 * grows. */
const SecretMatcher *cookies_matcher(const Cookies *cookies, const Host *host);

void cookies_free(Cookies *cookies);
