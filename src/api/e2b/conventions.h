/* How E2B's API spells what many of its routes share: errors, optional fields, pages and names. Only
 * e2b_respond_page() yields. */
#pragma once

#include "api/request.h"

/* Clients choose which features to use by this version. */
#define ENVD_VERSION "0.6.4"

/* Cures for error messages. */
#define E2B_GET_ADMIN_KEY "get an admin's key with `airlock e2b env --role admin`"
#define E2B_GET_WIDER_KEY "get a key that does with `airlock e2b env --allow RULE`, or --policy"

/* {"code": STATUS, "message"} */
json_t *e2b_error_shape(unsigned *status, int result, const char *message);

/* The same for requests to a sandbox itself, where one that is not running gives 502. */
json_t *e2b_traffic_error_shape(unsigned *status, int result, const char *message);

/* Returns `result`. If the key was not allowed to do something, `cure` replaces the advice meant for /v1. */
int e2b_advise(int result, const char *cure, Error *err);

/* Removes the nulls from `object`, and fails with -EOPNOTSUPP for a field that is not in `known`, unless it
 * is empty or false. Clients send many such fields, and new versions add more. */
int e2b_check_fields(json_t *object, const char *const *known, Error *err);
#define E2B_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Accepts NULL, or an object of strings whose JSON has at most `limit` bytes. */
int e2b_check_metadata(json_t *metadata, size_t limit, Error *err);

/* Responds with the page of `items` that the query's `limit` and `nextToken` select; see api/pagination.h.
 * Consumes `items`. */
int e2b_respond_page(Request *request, json_t *items, const char *first, const char *second,
                     bool is_backwards, Error *err);

/* Airlock's name for a template, without E2B's team prefix and its tag "default". The caller frees it. */
char *e2b_template_name(const char *theirs);

/* A new string, DOMAIN:PORT. The host names of the guests' ports lie below it. */
json_t *e2b_domain(const Request *request);
