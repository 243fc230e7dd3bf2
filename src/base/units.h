/* Sizes and durations as people type them. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* "512M", "1.5GiB", "20MB". K, M, G and T are binary, as are KiB and so on; KB and so on are decimal. */
int parse_size(Str text, uint64_t *ret, Error *err);

/* "500ms", "30s", "1.5m", "2h", "1d". A bare number is seconds. */
int parse_duration(Str text, usec_t *ret, Error *err);

/* A number of seconds, or text such as "5m". Leaves `*ret` alone if the key is absent. */
int duration_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err);
