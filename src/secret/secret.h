/* What the vault, the gateway and the CLI all know about a secret: which names and values are valid, which
 * destinations it may be sent to, and in what form. No I/O. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "http/head.h"
#include "policy/policy.h"

enum {

    SECRET_MAX_VALUE = 16 * KIB,
    SECRET_MAX_DESTINATIONS = 32,
    SECRET_MAX_DESTINATION_TEXT = 4 * KIB, /* bytes in all of them */
    SECRET_MAX_KEPT_NAMES = 16,
    SOURCE_VERSION = 1,
    SECRET_MIN_SAFE = 12, /* a shorter value might occur in a response by chance */
};

/* A guest sees this prefix and the secret's name, in place of the value. */
#define SECRET_PLACEHOLDER "airlock-placeholder-"

/* A secret whose name has this prefix is deleted once no sandbox's policy names it. */
#define SECRET_TEMPORARY_PREFIX "AIRLOCK_RULE_"

static inline bool secret_is_temporary(const char *name) {
    return strncmp(name, SECRET_TEMPORARY_PREFIX, strlen(SECRET_TEMPORARY_PREFIX)) == 0;
}

/* How a secret is put into a request, or used to sign in. */
typedef enum {
    FORM_BEARER,
    FORM_HEADER,
    FORM_BASIC,
    FORM_QUERY,
    FORM_AWS,
    FORM_LOGIN,
    FORM_PROFILE, /* for profiles, which only the vault creates */
    FORM_SSH,
    FORM_POSTGRES,
    FORM_MYSQL,
} SecretForm;

/* What the gateway speaks to a secret's destination. */
typedef enum {
    PROTOCOL_HTTP,
    PROTOCOL_SSH,
    PROTOCOL_POSTGRES,
    PROTOCOL_MYSQL,
    PROTOCOL_COUNT,
} Protocol;

/* But for HTTP's, each is also the name of that protocol's one form. */
extern const char *const protocol_names[PROTOCOL_COUNT];

typedef struct {
    HostPattern pattern;
    uint16_t port;
    char path[512]; /* with no final slash, so empty for all paths */
    SecretForm form;
    Protocol protocol;
    char argument[256]; /* the header's, parameter's or field's name, the user, or the region */
    char service[64];
    char scheme[32]; /* a word before the value in a header */
} Destination;

/* A secret's name must also be valid for an environment variable. */
int secret_name_check(const char *name, Error *err);

int secret_value_check(Str value, Error *err);

/* When it expires, on the wall clock. `secret` is the public part of the vault's record. */
static inline usec_t secret_expiry(const json_t *secret) {
    return (usec_t)json_integer_value(json_object_get(secret, "expires")) ?: NEVER;
}

/* Parses HOST[:PORT][/PATH][=FORM]. */
int destination_parse(Str text, Destination *ret, Error *err);

typedef struct {
    Destination *items;
    size_t count;
} Destinations;

/* Parses a JSON list of destinations. The caller frees `out`, even on failure. */
int destinations_parse(const json_t *list, Destinations *out, Error *err);
void destinations_free(Destinations *destinations);

/* The first in the `aws` form, or NULL. */
const Destination *destinations_find_aws(const Destinations *destinations);

/* Whether the secret is an SSH key. Then every destination has that form, and names one host. */
static inline bool destinations_are_ssh(const Destinations *destinations) {
    return destinations->count > 0 && destinations->items[0].form == FORM_SSH;
}

bool destination_covers_host(const Destination *destination, const Host *host, uint16_t port);

/* Whether it makes the gateway keep that host's cookies. A login covers its whole registrable domain. */
bool destination_keeps_cookies(const Destination *destination, const Host *host, uint16_t port);

/* False whenever some server might take `path` to lie outside the destination's. */
bool destination_covers_path(const Destination *destination, Str path);

/* True whenever some server might take the request's path to lie within the destination's. */
bool destination_may_be_reached(const Destination *destination, const HttpHead *request);

/* Parses a secret's "keep" list, which may be NULL: the guest's own credential headers and parameters that
 * are passed on with the secret. */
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

/* Appends `text` without a byte order mark, its line ending or any blank lines after it. The JSON of AWS's
 * `credential_process` becomes ID:SECRET[:SESSION_TOKEN]. */
void secret_value_normalize(Str text, Buf *out);

/* Returns -ENOENT, with the message for a secret or a profile of that name. */
int no_such_secret(const char *name, Error *err);
