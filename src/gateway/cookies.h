/* A gateway's jar, and its part in an exchange. Nothing here waits. */
#pragma once

#include "base/aead.h"
#include "gateway/credentials.h"
#include "policy/jar.h"

typedef struct {
    Jar jar;
    int file;
    uint8_t key[AEAD_KEY_SIZE];
    bool is_open; /* the vault sends the key with the first secret that needs it */
} Cookies;

/* After the vault has sent the credentials. Takes in any profile that is new. */
int cookies_load(Cookies *cookies, const char *key, const Credentials *credentials, Error *err);

/* As jar_keep(), and stores them. */
int cookies_keep(Cookies *cookies, const JarVisit *visit, HttpHead *response, Error *err);

/* The values that `host` might echo, whether or not they are still sent. */
void cookies_add_needles(const Cookies *cookies, const Host *host, Needles *needles);
