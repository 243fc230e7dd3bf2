/* Stand-in addresses. Every name that a guest looks up gets one in 198.18.0.0/16, and a connection to it
 * means that name. The table is a file, so it outlives the gateway.
 *
 * It is a hash table of fixed size, whose slot number is the address. When a bucket is full, a name in it
 * is replaced; a guest that still uses the old address is then judged by the new name. */
#pragma once

#include "policy/host.h"

/* Writes the header of an empty file, or checks it. */
int name_table_open(int fd, Error *err);

int name_table_assign(int fd, const Host *host, Address *ret);

/* The name behind `address`, or else the address itself. */
Host name_table_resolve(int fd, const Address *address);
