/* Requests that a gateway holds back, because of an `ask` rule, until a person approves or refuses them.
 *
 * A waiting request lives only in memory, on the stack of the fiber that serves the gateway's call. If the
 * server stops, the answer is no. An answer that covers the whole task is stored in the sandbox's spec. */
#pragma once

#include "protocol/rpc.h"
#include "sandbox/sandbox.h"

enum {
    APPROVAL_MAX_MESSAGE = 2 * MIB
};

typedef struct Approval {
    Sandbox *sandbox;
    json_t *description; /* as the API shows it */
    char ticket[33];     /* the gateway's id for it */
    bool is_answered, is_approved, is_announced;
    Error refusal; /* what the guest is told if it is not approved */
    Cond answered;
    LIST_ENTRY(Approval) link, node_link;
} Approval;

/* The handlers of a gateway's calls. The context is its Sandbox. The first yields. */
int approval_await(void *context, Message *request, Message *reply, Error *err);
int approval_withdraw(void *context, Message *request, Message *reply, Error *err);

typedef struct {
    bool approves;
    bool is_for_task; /* it covers every request with that method, host and path from now on */
    const char *by;
} ApprovalAnswer;

/* Yields, so the caller must hold a reference to the sandbox, and `approval` may be gone afterwards. */
int approval_answer(Sandbox *sandbox, Approval *approval, ApprovalAnswer answer, Error *err);

/* Ends an answer for the task. Yields. */
int approval_withdraw_answer(Sandbox *sandbox, const char *id, const char *by, Error *err);

/* Ends those whose rules are not in the spec's policy. The caller stores the spec. */
void approvals_end_outdated(Sandbox *sandbox, const char *by);

/* Nobody may approve their own requests. So this is false for a key that created or forked the sandbox or one
 * of its ancestors, and for every key that such a key has made. `key` is a row of the store, or NULL for a
 * caller on the Unix socket. */
bool approval_is_open_to(const Sandbox *sandbox, const json_t *key);

/* Notes in the `spec` of a new fork that the key with this id, which may be empty, has asked for it. */
int approvals_note_fork(SandboxSpec *spec, const char *key, Error *err);
