/* The calls that the server makes to the mover. Each has a connection of its own, and closing that cancels
 * it. Bytes travel as a descriptor of a file that holds them and nothing else.
 *
 *     put {"name", "may_create"} and the bytes
 *     get {"name", "offset", "length"}   is answered with the bytes
 *     remove {"name"}                    succeeds if there is no such object
 *     list {"page"}                      is answered with {"names", "next"}; "" is the first page, and ends
 * them
 *     sign {"method", "name", "offset", "length", "checksum"}   is answered with {"url", "fields"}
 *
 * A control server has a request signed for a node. It is valid for a quarter of an hour, and a put for those
 * bytes alone. A node's mover has each of its requests signed that way, and so needs no credentials.
 *
 * `may_create` lets a put make a folder store's folders. A get fails with -ENODATA if the store has answered
 * that the object is missing or too short. Every other failure is ERR_UNAVAILABLE. */
#pragma once

#include "base/macro.h"

/* Where objects are, under a store's folder or prefix. */
#define STORE_OUTER_FOLDER "airlock"
#define STORE_INNER_FOLDER "objects"

/* The launcher and the mover can each be the one to find this out. It takes the path of the shared file. */
#define NO_CREDENTIALS                                                                                     \
    "there are no credentials; put keys in %s, or run `airlock shutdown` and start the server with AWS's " \
    "variables, which sudo drops unless given -E"

enum {
    MOVER_MAX_NAME = 64,
    MOVER_MAX_SIZE = 1 * GIB,
    MOVER_MAX_TRANSFERS = 16, /* at once */
};
