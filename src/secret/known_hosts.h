/* The host keys that are pinned for an SSH key's destinations, and OpenSSH's known_hosts format, in which
 * they are given (see sshd(8)). No I/O.
 *
 * Pins are a JSON object that has, for each HOST:PORT, a list of public keys in base64. */
#pragma once

#include "secret/secret.h"

enum {
    KNOWN_HOSTS_MAX_SIZE = 16 * MIB, /* of a file that the CLI reads; it sends only the pins */
    KNOWN_HOSTS_MAX_SENT = 256 * KIB,
    KNOWN_HOSTS_MAX_PINS = 16, /* for one destination */
};

/* Finds the keys of each destination in `text`, and fails if one has none. Lines that are malformed or about
 * other hosts are skipped, as OpenSSH does. The caller owns `*ret`. */
int known_hosts_pin(Str text, const Destinations *destinations, json_t **ret, Error *err);

/* Appends lines that give just those pins. */
void known_hosts_write(Buf *out, const json_t *pins);

/* The list for that host and port, or NULL. `pins` owns it. */
const json_t *pins_of_host(const json_t *pins, const Host *host, uint16_t port);

/* Whether the public key in that blob is pinned for the host and port. */
bool pins_have_key(const json_t *pins, const Host *host, uint16_t port, Str blob);

/* Returns the same object with fingerprints in place of the keys, or NULL for NULL. The caller owns it. */
json_t *pins_describe(const json_t *pins);
