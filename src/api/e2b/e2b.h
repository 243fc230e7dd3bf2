/* E2B's control plane: thin translations onto the fleet and the vault. docs/e2b.md says where it differs.
 *
 * What only this API knows of a sandbox is under "e2b" in its spec: the "metadata", "network" and
 * "allowInternetAccess" that it was given, "autoResume", "autoPauseMemory", whether it "boots" when next
 * resumed, and the "holders" of its tokens. A sandbox made through /v1 has at most the last two. */
#pragma once

#include "api/e2b/routes.h"

/* Clients enable features by it. */
#define ENVD_VERSION "0.6.4"

/* Ends with an empty entry. */
extern const Route e2b_routes[];

int e2b_create_sandbox(Request *request, Error *err);
int e2b_get_sandbox(Request *request, Error *err);
int e2b_list_sandboxes(Request *request, Error *err);
int e2b_kill_sandbox(Request *request, Error *err);

int e2b_connect(Request *request, Error *err);
int e2b_set_timeout(Request *request, Error *err);
int e2b_pause(Request *request, Error *err);
int e2b_fork(Request *request, Error *err);

int e2b_set_network(Request *request, Error *err);

int e2b_create_snapshot(Request *request, Error *err);
int e2b_list_snapshots(Request *request, Error *err);

int e2b_get_logs(Request *request, Error *err);
int e2b_get_metrics(Request *request, Error *err);

/* So that its metrics reach back to its start. If this fails, the first request for them does it. */
void e2b_start_sampling(Sandbox *sandbox);

/* {"code": STATUS, "message"} */
json_t *e2b_error_shape(unsigned *status, int result, const char *message);

/* The same for requests to a sandbox itself, where one that does not run is a bad gateway. */
json_t *traffic_error_shape(unsigned *status, int result, const char *message);

/* Yields `result`. If that is a refusal of the key's rights, `cure` replaces the one that /v1 would give. */
int e2b_advise(int result, const char *cure, Error *err);

/* Drops what is null from `object`, and fails with -EOPNOTSUPP if a key that `known` lacks asks for anything.
 * Clients send much that is empty or false, and gain fields often. */
int e2b_check_fields(json_t *object, const char *const *known, Error *err);
#define E2B_FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

int e2b_check_metadata(json_t *metadata, size_t limit, Error *err);

/* The body's "timeout". Leaves `*ret` alone if there is none. */
int e2b_take_timeout(const Request *request, usec_t *ret, Error *err);

/* Answers with the part of `items` that `limit` and `nextToken` ask for; see page.h. Consumes `items`. */
int e2b_respond_page(Request *request, json_t *items, const char *first, const char *second,
                     bool is_backwards, Error *err);

/* Our name for one of theirs, which may have a team in front, and the tag "default". The caller frees it. */
char *e2b_template_name(const char *theirs);

/* DOMAIN:PORT, below which the guests' ports have their names. */
json_t *e2b_domain(const Request *request);

/* Borrowed, and NULL if absent. */
json_t *e2b_setting(const Sandbox *sandbox, const char *key);

/* Consumes `value`. */
int e2b_store_setting(Sandbox *sandbox, const char *key, json_t *value, Error *err);

/* Whether it was made through this API. */
bool e2b_made(const Sandbox *sandbox);

/* Or on its way there. */
bool e2b_is_paused(const Sandbox *sandbox);

/* The sandbox that the path names, once started. One that is going counts as gone. */
int e2b_find_sandbox(const Request *request, Sandbox **ret, Error *err);

/* What a client needs to use it, tokens included. */
int e2b_describe_access(const Request *request, Sandbox *sandbox, json_t **ret, Error *err);
