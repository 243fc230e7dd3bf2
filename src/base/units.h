/* Parses sizes and durations as people type them, on the command line, in config.yaml and in requests. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* "512M", "1.5GiB", "20MB". K, M, G and T are binary, as are KiB and so on; KB and so on are decimal. */
int parse_size(Str text, uint64_t *ret, Error *err);

/* "500ms", "30s", "90min", "1h30m", "2 days". A bare number is seconds. "6M" is refused, as it may mean
 * months. */
int parse_duration(Str text, usec_t *ret, Error *err);

/* A duration after which something is deleted. Any number but 0 needs a unit. */
int parse_lifetime(Str text, usec_t *ret, Error *err);

/* A lifetime that people often count in months, so "6m" is refused too. */
int parse_retention(Str text, usec_t *ret, Error *err);

/* A number of seconds, or text such as "5m". Each leaves `*ret` alone if the key is absent. */
int duration_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err);
int lifetime_from_request(const json_t *request, const char *key, usec_t limit, usec_t *ret, Error *err);
