/* The workers for the detailed requests about files, which also carry owners' names and metadata. */
#pragma once

#include "guest/worker.h"

extern const Worker stat_detailed_worker, list_detailed_worker, write_in_place_worker,
    move_with_parents_worker, mkdir_exclusive_worker;

/* Appends a file's detailed fields, as protocol/guest.h lists them. */
int file_describe_in_detail(const char *path, Buf *fields);
