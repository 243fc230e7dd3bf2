/* What a secret is called, where it may go, and in what form. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "http/head.h"
#include "policy/host.h"

enum {
    SECRET_MAX_NAME = 128,
    SECRET_MAX_VALUE = 16 * KIB,
    SECRET_MAX_DESTINATIONS = 32,
    SECRET_MAX_DESTINATION_TEXT = 4 * KIB, /* of them all */
    SECRET_MAX_KEPT_NAMES = 16,
    SOURCE_VERSION = 1,
    SECRET_MIN_SAFE = 12, /* a shorter value might occur in a response by chance */
};

/* All that a guest gets, followed by the secret's name. */
#define SECRET_PLACEHOLDER "airlock-placeholder-"

/* Begins the name of one that lasts only while some sandbox's policy names it. */
#define SECRET_TEMPORARY_PREFIX "AIRLOCK_RULE_"

static inline bool secret_is_temporary(const char *name) {
    return strncmp(name, SECRET_TEMPORARY_PREFIX, strlen(SECRET_TEMPORARY_PREFIX)) == 0;
}

typedef enum {
    FORM_BEARER,
    FORM_HEADER,
    FORM_BASIC,
    FORM_QUERY,
    FORM_AWS,
    FORM_LOGIN,
    FORM_COOKIES, /* a profile's, which only the vault makes */
} SecretForm;

typedef struct {
    HostPattern pattern;
    uint16_t port;
    char path[512]; /* with no final slash, so empty for all paths */
    SecretForm form;
    char argument[256]; /* the header's, parameter's or field's name, the user, or the region */
    char service[64];
    char scheme[32]; /* a word before the value in a header */
} Destination;

int secret_name_check(const char *name, Error *err);

/* A profile is stored and granted as a secret is. It has no variable, so its name may have hyphens too. */
int secret_or_profile_name_check(const char *name, Error *err);

int secret_value_check(Str value, Error *err);

/* On the wall clock, from the vault's description of a secret. */
static inline usec_t secret_expiry(const json_t *secret) {
    return (usec_t)json_integer_value(json_object_get(secret, "expires")) ?: NEVER;
}

/* HOST[:PORT][/PATH][=FORM] */
int destination_parse(Str text, Destination *ret, Error *err);

typedef struct {
    Destination *items;
    size_t count;
} Destinations;

/* From a JSON list of those. */
int destinations_parse(const json_t *list, Destinations *out, Error *err);
void destinations_free(Destinations *destinations);

/* The first in the `aws` form, or NULL. */
const Destination *destinations_find_aws(const Destinations *destinations);

bool destination_covers_host(const Destination *destination, const Host *host, uint16_t port);

/* Whether it has the gateway keep that host's cookies: a sign-in holds for the whole registrable domain. */
bool destination_keeps_cookies(const Destination *destination, const Host *host, uint16_t port);

/* False whenever some server might take `path` to lie outside the destination's. */
bool destination_covers_path(const Destination *destination, Str path);

/* True whenever some server might take the request's path to lie within the destination's. */
bool destination_may_be_reached(const Destination *destination, const HttpHead *request);

/* From a JSON list, or NULL: the guest's own headers and parameters that a secret lets through. */
int kept_names_parse(const json_t *list, Strv *out, Error *err);

/* What `--for` fills in. Both lists end with NULL. */
typedef struct {
    const char *name;
    const char *to[7];
    const char *variables[3]; /* that the service's tools read */
} Preset;

int preset_find(const char *name, const Preset **ret, Error *err);

/* The value of a secret in the `aws` form is ID:SECRET or ID:SECRET:SESSION_TOKEN. */
typedef struct {
    Str id, secret, token;
} AwsKeys;

int aws_keys_parse(Str value, AwsKeys *ret, Error *err);

/* Takes off a byte order mark, the line's end and any blank lines after it, and turns the JSON of AWS's
 * `credential_process` into its one line. */
void secret_value_normalize(Str text, Buf *out);
