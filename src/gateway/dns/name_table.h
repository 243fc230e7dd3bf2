/* The addresses that a guest is given for names. Every name that it looks up gets a synthetic address in
 * 198.18.0.0/16, and a connection to that address means that name. The table is a file, so it outlives the
 * gateway. The caller owns the descriptor.
 *
 * It is a hash table of fixed size, whose slot number is the address. When a bucket is full, a name in it
 * is replaced; a guest that still uses the old address is then judged by the new name. */
#pragma once

#include "policy/host.h"

/* Writes the header to an empty file, and checks that of any other. */
int name_table_open(int fd, Error *err);

/* Gives a name the address that it has already, or else a new one. */
int name_table_assign(int fd, const Host *host, Address *ret);

/* The name behind `address`, or else the address itself. */
Host name_table_resolve(int fd, const Address *address);
