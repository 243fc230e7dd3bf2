/* IP addresses and ranges, and which addresses are closed to sandboxes. No I/O. */
#pragma once

#include <netinet/in.h>

#include "base/str.h"

/* An IPv4 address is held in its mapped form, ::ffff:a.b.c.d. */
typedef struct {
    uint8_t bytes[16];
} Address;

typedef struct {
    Address base;
    unsigned bits; /* out of 128 */
} AddressRange;

typedef struct {
    char text[INET6_ADDRSTRLEN];
} AddressText;

int address_parse(Str text, Address *ret);
int address_from_socket(const struct sockaddr *socket, Address *ret);
socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *ret);
AddressText address_format(const Address *address);
bool address_is_ipv4(const Address *address);

/* The IPv4 address that an IPv6 form carries, or else the address itself. */
Address address_unwrap(const Address *address);

/* "10.0.0.0/8", or one address. */
int range_parse(Str text, AddressRange *ret);

/* The range with a prefix of `bits`, out of 128, that contains `address`. */
AddressRange range_around(const Address *address, unsigned bits);
bool range_contains(const AddressRange *range, const Address *address);

/* What address_classify() needs to know about the host. The caller owns the arrays. */
typedef struct {
    const AddressRange *opened; /* the private ranges that the operator has opened */
    size_t n_opened;
    const Address *own; /* the host's own addresses */
    size_t n_own;
    bool is_our_port; /* Airlock itself listens on the port that is to be dialled */
} AddressContext;

typedef enum {
    ADDRESS_OPEN,
    ADDRESS_CLOSED,    /* until the operator opens it */
    ADDRESS_FORBIDDEN, /* whatever the operator opens */
} AddressClass;

/* Unless the address is open, `*kind` describes it, as in "a loopback address". */
AddressClass address_classify(const Address *address, const AddressContext *context, const char **kind);
