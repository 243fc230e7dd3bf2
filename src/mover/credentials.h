/* Keeps the bucket's settings and credentials, and renews them before they expire. */
#pragma once

#include "config/config.h"

/* Gives {"settings", "keys", "source"}: what launcher/aws_settings.h found, keys as in mover/replies.h, and a
 * few words on where those came from. The caller releases it. Fails as round_trip_run() does. Yields. */
int credentials_get(const Config *config, json_t **ret, Error *err);

/* Call this when the store has refused `credentials`, so that the next call looks for new ones. */
void credentials_expire(const json_t *credentials);

/* The address of an AWS service, without a scheme: "s3.eu-west-1.amazonaws.com". The caller frees it. */
char *aws_host(const char *service, const char *region);

/* The region in `settings`, or AWS's default. */
const char *aws_region(const json_t *settings);

/* The time by the store's clock, as far as that is known. */
usec_t store_clock(void);
void store_clock_set(usec_t wall);
