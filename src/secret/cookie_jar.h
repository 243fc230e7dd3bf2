/* Keeps the HttpOnly cookies of the sites that a sandbox signs in to, so that the guest never sees them.
 * No I/O.
 *
 * Each value that a site sets gets a random placeholder, and the guest sees only that. A placeholder
 * always means the same value. So two browsers in one guest have separate sessions, and a guest that was
 * rolled back sends the cookies that it had at the time.
 *
 * Each cookie has an owner: the version of the login secret or profile under which it was captured. It is
 * sent only while that secret owns the site's cookies, so withdrawing the secret ends the session. */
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
    Host host, domain; /* the host that set it, and its Domain attribute or empty */
    uint16_t port;
    usec_t expires;
    SameSite same_site;

    char placeholder[sizeof(COOKIE_PLACEHOLDER) + 32];
    char owner[33];  /* a secret's version */
    uint64_t number; /* later ones have higher numbers */
    bool is_superseded;
    bool is_unsaved;
} Cookie;

/* Zero is an empty jar. It owns its cookies. */
typedef struct {
    Cookie *slots[JAR_SIZE]; /* NULL where empty */

    /* Cookies that look secret and have lost their slots. A site may still send their values back. */
    Cookie **evicted;
    size_t n_evicted;
} Jar;

void cookie_free(Cookie *cookie);
DEFINE_CLEANUP(Cookie *, cookie_free)

void jar_clear_evicted(Jar *jar);
void jar_free(Jar *jar);
#define _jar_ _cleanup_(jar_free)

/* A request over verified TLS, to a site whose cookies have an owner. */
typedef struct {
    const Host *host;
    uint16_t port;
    const HttpHead *request; /* as the guest sent it */
    char owner[33];
    bool has_profile; /* if so, cookies are sent even without their placeholders */
    usec_t now;
    bool sends_only_kept; /* drop the guest's own cookies */
} JarRequest;

/* Replaces the placeholders of the cookies that apply with their values, and drops other placeholders.
 * Returns how many values it has put in. */
size_t jar_fill_request(const Jar *jar, const JarRequest *context, HttpHead *request);

/* Stores each HttpOnly cookie that the response sets, and replaces its value with a placeholder. */
void jar_capture_response(Jar *jar, const JarRequest *context, HttpHead *response);

/* Whether its value looks like a session token, which a page has no good reason to contain. */
bool cookie_looks_secret(const Cookie *cookie);

json_t *cookie_to_json(const Cookie *cookie);
int cookie_from_json(json_t *json, Cookie **ret, Error *err);

/* Returns a profile: a JSON list of the current cookies that have one of these owners. */
json_t *jar_export(const Jar *jar, const Strv *owners, usec_t now);

/* Adds a profile's cookies, unless the jar already has some with that owner. */
int jar_import(Jar *jar, const char *owner, const json_t *profile, Error *err);
