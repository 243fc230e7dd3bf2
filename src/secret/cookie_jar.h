/* The HttpOnly cookies of the sites where a sandbox can sign in, with no I/O.
 *
 * Each value that a site sets gets a random stand-in, and the guest sees only that. A value never changes, so
 * two browsers in one guest have two sessions, and a guest that was rolled back sends what it would have.
 *
 * Each cookie has a keeper: the login secret or the profile for whose sake it was kept. It is sent only while
 * that is the site's keeper, so withdrawing the secret ends the session. */
#pragma once

#include "base/json.h"
#include "http/head.h"
#include "http/set_cookie.h"
#include "policy/host.h"

#define COOKIE_PLACEHOLDER "airlock-cookie-"

enum {
    JAR_SIZE = 256
};

typedef struct {
    char *name, *value, *path;
    Host host, domain; /* who set it; and the attribute, which may be empty */
    uint16_t port;
    usec_t expires;
    SameSite same_site;

    char stand_in[sizeof(COOKIE_PLACEHOLDER) + 32];
    char keeper[33]; /* a secret's version */
    uint64_t number; /* later ones have higher numbers */
    bool is_superseded;
    bool is_unsaved;
} Cookie;

typedef struct {
    Cookie *slots[JAR_SIZE]; /* NULL where empty */

    /* Those that have lost their slots and look secret. A site may still echo them. */
    Cookie **evicted;
    size_t n_evicted;
} Jar;

void cookie_free(Cookie *cookie);
DEFINE_CLEANUP(Cookie *, cookie_free)

void jar_clear_evicted(Jar *jar);
void jar_free(Jar *jar);
#define _jar_ _cleanup_(jar_free)

/* A request over verified TLS, to a site that has a keeper. */
typedef struct {
    const Host *host;
    uint16_t port;
    const HttpHead *request; /* as the guest sent it */
    char keeper[33];
    bool has_profile; /* then the guest need show no stand-ins */
    usec_t now;
    bool sends_only_kept; /* the guest's own cookies are dropped */
} JarRequest;

/* Swaps the stand-ins of the cookies that apply, and drops the others. Returns how many it has put in. */
size_t jar_fill_request(const Jar *jar, const JarRequest *visit, HttpHead *request);

/* Leaves no HttpOnly value in the response. */
void jar_capture_response(Jar *jar, const JarRequest *visit, HttpHead *response);

/* Whether its value might open a session, and would not be in a page for an honest reason. */
bool cookie_looks_secret(const Cookie *cookie);

json_t *cookie_to_json(const Cookie *cookie);
int cookie_from_json(json_t *json, Cookie **ret, Error *err);

/* A profile is a JSON list of the cookies that are current, and have one of these keepers. */
json_t *jar_export(const Jar *jar, const Strv *keepers, usec_t now);

/* Does nothing if the jar has had that profile before. */
int jar_import(Jar *jar, const char *keeper, const json_t *profile, Error *err);
