/* Finds how to reach the store's bucket, in config.yaml, AWS's variables and AWS's shared files. It reads the
 * files at each call, since their contents rotate, and passes on only what this one bucket needs. Blocks. */
#pragma once

#include "config/config.h"

/* Gives {"endpoint", "sts_endpoint", "region", "addressing_style", "ca_bundle", "http_proxy", "https_proxy",
 * "no_proxy"}, without those that nothing sets. */
int aws_settings_find(const StoreConfig *store, json_t **ret, Error *err);

/* The endpoint alone, or NULL if the store has none, or it cannot be found. The caller frees it. */
char *aws_endpoint_find(const StoreConfig *store);

/* Gives the first source of credentials that is set up:
 *
 *     {"kind": "keys", "id", "secret", "token"}
 *     {"kind": "web_identity", "token", "role", "session"}
 *     {"kind": "container", "url", "token"}
 *     {"kind": "instance", "url", "file"}    the file is where keys could be put instead
 *
 * Each also has "name", which says in a few words where it is. */
int aws_source_find(json_t **ret, Error *err);

/* For a child of the launcher that has no business with the store: takes AWS's variables out of its
 * environment, and their values out of its memory. */
void aws_variables_erase(void);
