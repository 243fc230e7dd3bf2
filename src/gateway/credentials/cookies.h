/* A gateway's jar, and its part in an exchange. Nothing here waits.
 *
 * A site may store a cookie's value and show it later, and a guest can make a site set cookies until the jar
 * has no room for that one. So every value is scrubbed for as long as the sandbox exists. */
#pragma once

#include "crypto/aead.h"
#include "gateway/credentials/credentials.h"
#include "secret/cookie_jar.h"

enum {
    COOKIES_MAX_EVICTED = 32 * MIB, /* as they are stored */
};

typedef struct {
    Jar jar;
    struct Site *sites;
    uint64_t evicted_size;
    int file;
    uint8_t key[AEAD_KEY_SIZE];
    bool is_open; /* the vault sends the key with the first secret that needs it */
} Cookies;

/* After the vault has sent the credentials. Takes in any profile that is new. */
int cookies_load(Cookies *cookies, const char *key, const Credentials *credentials, Error *err);

/* As jar_capture_response(), and stores them. */
int cookies_keep(Cookies *cookies, const JarRequest *visit, HttpHead *response, Error *err);

/* Fails with -EACCES once no more values can be remembered. */
int cookies_check_room(const Cookies *cookies, Error *err);

/* The values that `host` might echo, whether or not they are still sent, or NULL. The set only grows, and
 * lasts as long as `cookies`. */
const SecretMatcher *cookies_needles(const Cookies *cookies, const Host *host);

void cookies_free(Cookies *cookies);
