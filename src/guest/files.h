/* The workers for plain requests about files. A relative path starts where commands do. */
#pragma once

#include "archive/tar.h"
#include "guest/worker.h"

extern const Worker read_worker, write_worker, stat_worker, list_worker, move_worker, remove_worker,
    mkdir_worker, pack_worker, unpack_worker;

/* Appends a file's fields, as protocol/guest.h lists them. It follows no link. */
int file_describe(int dir, const char *path, Buf *fields);

/* In a worker: its request's MSG_DATA, as tar streams. */
extern const TarStream stream_to_host, stream_from_host;
