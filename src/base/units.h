/* Sizes and durations as people type them. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/str.h"

/* "512M", "1.5GiB", "20MB". K, M, G and T are binary, as are KiB and so on; KB and so on are decimal. */
int parse_size(Str text, uint64_t *ret, Error *err);

/* "500ms", "30s", "1.5m", "2h", "1d". A bare number is seconds. */
int parse_duration(Str text, usec_t *ret, Error *err);
