/* What the service's shared code needs from whatever runs the sandboxes. There are two backends, and a
 * program is linked with one: local/ for the machine that it runs on, and src/control/ for a fleet.
 *
 * The files in this folder hold the rules that both follow: roles, keys, secrets, tokens, audit queries and
 * events. A backend implements the calls of the other headers here, and the functions below. A control server
 * has the operations on a sandbox done by that sandbox's node, through local/, so their rules too are written
 * once.
 *
 * Every function here may yield. */
#pragma once

#include "node/events.h"
#include "service/guest.h"
#include "service/sandbox_info.h"
#include "service/templates.h"
#include "store/api_keys.h"
#include "store/audit_index.h"
#include "store/volumes.h"

/* As the functions of store/api_keys.h. The removal returns once the key's connections to other servers have
 * ended. */
int backend_add_key(Service *service, const KeyRequest *request, Buf *secret, json_t **row, Error *err);
int backend_find_key(Service *service, Str secret, json_t **row, Error *err);
int backend_get_key(Service *service, const char *id, json_t **row, Error *err);
int backend_note_key_use(Service *service, const char *id, const char *time, Error *err);
int backend_list_keys(Service *service, const char *tenant, json_t **rows, Error *err);
int backend_remove_key(Service *service, const char *tenant, const char *name, json_t **row, Error *err);

/* After the vault has stored a change: returns once every gateway has it. */
int backend_announce_secret(Service *service, const char *tenant, const char *name, Error *err);

/* Deletes the temporary ones, unless a sandbox uses them. */
void backend_release_secrets(Service *service, const char *tenant, const Strv *names);

/* Whether the caller may have the vault read a secret from a file or a command of the host's. */
int backend_check_source(Service *service, Error *err);

/* Returns a descriptor of the sandbox's cookie jar, and gives the "secrets" of its policy. */
int backend_open_cookies(const Caller *caller, const char *id, json_t **secrets, Error *err);
int backend_audit_profile(const Caller *caller, const char *id, const char *name, Error *err);

/* As the calls of the service with these names, which add the record in the admin log. */
int backend_save_template(const Caller *caller, const char *id, const char *checkpoint, bool with_memory,
                          const char *name, Error *err);
int backend_tag_template(const Caller *caller, const char *source, const char *name, Error *err);
int backend_remove_template(const Caller *caller, const char *name, Error *err);
int backend_create_volume(const Caller *caller, json_t *settings, json_t **description, Error *err);
int backend_remove_volume(const Caller *caller, const char *name, Error *err);
int backend_set_policy(const Caller *caller, const char *id, json_t *policy, bool keeps_limits, json_t **ret,
                       Error *err);
int backend_allow_rule(const Caller *caller, const char *id, json_t *rule, json_t **ret, Error *err);

/* What it takes to make and check the tokens of one sandbox. */
typedef struct {
    SandboxInfo info;
    char secret[80];
} TokenSubject;

/* Returns 1, or 0 if no sandbox has that id. */
int backend_find_subject(Service *service, Str id, TokenSubject *ret, Error *err);

/* Visits those that may have had a TOKEN_FOR_GUEST, until `visit` returns true. Returns whether it did. */
bool backend_visit_subjects(Service *service, bool (*visit)(void *context, const TokenSubject *subject),
                            void *context);

int backend_find_volume(Service *service, const char *tenant, const char *name, Volume *ret, Error *err);

/* Reads the log of a sandbox that the caller sees, even a removed one. `start` is only a hint, and it returns
 * 1 if its `tail` has made it leave out records. The next returns 1 with a record, and 0 at the end. */
typedef struct AuditLog AuditLog;
int backend_open_log(const Caller *caller, const char *id, AuditStart start, bool follows, AuditLog **ret,
                     Error *err);
int backend_log_next(AuditLog *log, json_t **record, Error *err);
void backend_log_close(AuditLog *log);
DEFINE_CLEANUP(AuditLog *, backend_log_close)

/* Does not yield. */
Events *backend_events(Service *service);

/* The rest is the other way: rules for the backends to apply. None of it yields. */

/* What a handle on a guest allows. */
typedef struct {
    Role role;
    bool may_wake, may_run_commands;
} GuestRights;

/* This one is a backend's. */
const GuestRights *backend_guest_rights(const GuestHandle *guest);

/* A caller with a sandbox's token can open that sandbox alone, and needs no role. */
int guest_rights_of(const Caller *caller, const char *id, GuestFlags flags, GuestRights *ret, Error *err);
int guest_rights_require_waking(const GuestRights *rights, bool is_running, Error *err);
int guest_rights_require_commands(const GuestRights *rights, Error *err);

TemplateInfo template_info_of(const Caller *caller, const Template *template);

/* Two refusals. */
int sandbox_has_no_lease(Error *err);
int no_such_approval(const char *id, Error *err);

/* These two give digests, which are empty if the request has no Idempotency-Key. */
typedef struct {
    Sha256 key, request;
} Idempotency;
int idempotency_of(Str key, const json_t *original, Idempotency *ret, Error *err);

/* Checks the body of POST /v1/volumes, and fills in the new volume. */
int volume_from_request(const Caller *caller, json_t *settings, Volume *ret, Error *err);

/* Fails with -ENOENT for a volume that the caller's key does not name. It may yield. */
int lookup_volume(const Caller *caller, Role roles, const char *name, Volume *ret, Error *err);

/* The body of a create request for a sandbox that serves one request about a volume's files, which it has at
 * VOLUME_HELPER_PATH. */
#define VOLUME_HELPER_PATH "/volume"
json_t *volume_helper_settings(const char *name, bool writes);
