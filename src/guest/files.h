/* The requests that concern files. A relative path starts where commands do. */
#pragma once

#include "archive/tar.h"
#include "guest/worker.h"

extern const Helper read_helper, write_helper, stat_helper, list_helper, move_helper, remove_helper,
    mkdir_helper, pack_helper, unpack_helper, watch_helper;

/* Appends a file's fields. */
int file_describe(int dir, const char *path, Buf *fields);

/* A helper's own stream. */
extern const TarStream stream_to_host, stream_from_host;
