/* What a secret is called, where it may go, and in what form. */
#pragma once

#include "base/json.h"
#include "policy/host.h"

enum {
    SECRET_MAX_NAME = 128,
    SECRET_MAX_VALUE = 16 * KIB,
    SECRET_MAX_DESTINATIONS = 32,
};

/* All that a guest gets, followed by the secret's name. */
#define SECRET_PLACEHOLDER "airlock-placeholder-"

typedef enum {
    FORM_BEARER,
    FORM_HEADER,
    FORM_BASIC,
} SecretForm;

typedef struct {
    HostPattern pattern;
    uint16_t port;
    char path[512]; /* with no final slash, so empty for all paths */
    SecretForm form;
    char argument[256]; /* the header's name, or the user */
} Destination;

int secret_name_check(const char *name, Error *err);
int secret_value_check(Str value, Error *err);

/* HOST[:PORT][/PATH][=FORM] */
int destination_parse(Str text, Destination *ret, Error *err);

/* A JSON list of those. */
int destinations_check(const json_t *destinations, Error *err);

bool destination_covers_host(const Destination *destination, const Host *host, uint16_t port);

/* False whenever some server might take `path` to lie outside the destination's. */
bool destination_covers_path(const Destination *destination, Str path);

/* Appends the header's value to `out`, and returns the header's name. */
Str destination_header(const Destination *destination, Str value, Buf *out);
