/* Access to the inside of a sandbox. The service authorises the caller once, and hands out a handle on which
 * the calls of guest_client/ can be made. See service.h for the rules that all calls follow. */
#pragma once

#include "guest_client/command.h"
#include "guest_client/files.h"
#include "service/caller.h"

/* It stays valid after the sandbox has been removed; calls on it then fail. */
typedef struct GuestHandle GuestHandle;

typedef enum {
    GUEST_WAKE = 1 << 0,          /* as by guest_wake() */
    GUEST_WAIT_FOR_DISK = 1 << 1, /* while the host's disk is full, waking waits instead of failing */
    GUEST_OBSERVE = 1 << 2,       /* only to list processes or read metrics, which an approver may do too */
} GuestFlags;

/* A caller with a sandbox's token can open that sandbox alone. */
int service_open_guest(const Caller *caller, const char *id, GuestFlags flags, GuestHandle **ret, Error *err);

/* Another handle with the same rights. */
GuestHandle *guest_dup(const GuestHandle *guest);

/* Every call that was made on it must have been closed. */
void guest_close(GuestHandle *guest);
DEFINE_CLEANUP(GuestHandle *, guest_close)
#define _guest_ _cleanup_(guest_closep)

/* Resumes the sandbox if need be, and returns when it can take a request. */
int guest_wake(GuestHandle *guest, Error *err);

/* Returns when the sandbox has started, without waking it. */
int guest_await_start(GuestHandle *guest, Error *err);

/* For the calls of guest_client/. Valid as long as the handle. */
Channel *guest_channel(const GuestHandle *guest);

const char *guest_sandbox_id(const GuestHandle *guest);
const char *guest_default_user(const GuestHandle *guest);

/* A new object with the environment variables that every command gets. */
json_t *guest_environment(const GuestHandle *guest);

/* Adds a record to the sandbox's audit log, with who the caller is. Consumes `fields`. Call it before what it
 * records. */
int guest_record(GuestHandle *guest, const char *kind, json_t *fields, Error *err);

/* The same for a file or a folder that is about to be copied in or out. */
int guest_record_copy(GuestHandle *guest, bool is_in, const FileRequest *file, Error *err);

/* Starts a command with that environment and the default user, and records it in the audit log. */
int guest_start_command(GuestHandle *guest, const CommandSpec *spec, Command *command, Error *err);

/* Returns 0 once the sandbox's removal has been asked for. Yields. */
int guest_await_removal(GuestHandle *guest, usec_t deadline);

/* The sandbox's browser. Each call but the first wakes the sandbox, and each fails if it has no browser. */

int guest_require_browser(const GuestHandle *guest, Error *err);

/* Appends the output of an action of `airlock-browser`. `arguments` is an object of plain values, or NULL. */
int guest_browser_action(GuestHandle *guest, const char *action, const json_t *arguments, size_t limit,
                         Buf *out, Error *err);
int guest_browser_screenshot(GuestHandle *guest, const json_t *arguments, size_t limit, Buf *png, Error *err);

/* Appends the path of the browser's WebSocket on GUEST_BROWSER_PORT, once that is listening. */
int guest_browser_endpoint(GuestHandle *guest, Buf *path, Error *err);

enum {
    GUEST_BROWSER_PORT = 9222
};
