/* Pausing, suspending, resuming, checkpoints and forks. See service.h for the rules that all calls follow.
 *
 * `description` gets the sandbox's description after the operation, and may be NULL. An operation that has
 * begun is finished even if the calling fiber is cancelled. */
#pragma once

#include "service/caller.h"

int service_pause(const Caller *caller, const char *id, json_t **description, Error *err);

typedef struct {
    bool fails_if_suspended; /* with -EEXIST; otherwise that is a success */
    json_t *annotations;     /* members to set, before any resume can run; may be NULL */
} SuspendOptions;

/* The description has "warnings" if this host could not restore the saved memory. */
int service_suspend(const Caller *caller, const char *id, SuspendOptions options, json_t **description,
                    Error *err);

typedef struct {
    bool boot;           /* from its disk, without its memory */
    bool may_be_running; /* otherwise `boot` fails with -EEXIST for a guest that is in memory */
    json_t *annotations; /* members to set once it has resumed; may be NULL */
    bool may_rewind;     /* to its last save, if its node is lost */
} ResumeOptions;

/* Returns when the guest can take a command, or has been stopped again. So does service_roll_back(). */
int service_resume(const Caller *caller, const char *id, ResumeOptions options, json_t **description,
                   Error *err);

int service_take_checkpoint(const Caller *caller, const char *id, json_t **checkpoint, Error *err);

/* Oldest first. */
int service_list_checkpoints(const Caller *caller, const char *id, json_t **ret, Error *err);
int service_remove_checkpoint(const Caller *caller, const char *id, const char *checkpoint, Error *err);

/* With no `checkpoint`, to the latest. */
int service_roll_back(const Caller *caller, const char *id, const char *checkpoint, bool boot,
                      json_t **description, Error *err);

/* The check that service_fork() makes first. Does not yield. */
int service_check_fork_count(json_int_t count, Error *err);

/* With no `checkpoint`, from the present. Gives the children's descriptions once all are running. */
int service_fork(const Caller *caller, const char *id, const char *checkpoint, json_int_t count,
                 json_t **children, Error *err);
