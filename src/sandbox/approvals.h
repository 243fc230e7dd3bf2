/* Requests that a gateway holds for an `ask` rule. They live in memory: if the server stops, the answer is
 * no. */
#pragma once

#include "protocol/rpc.h"
#include "sandbox/sandbox.h"

enum {
    APPROVAL_MAX_MESSAGE = 2 * MIB
};

typedef struct Approval {
    Sandbox *sandbox;
    json_t *description; /* as the API shows it */
    char ticket[33];     /* the gateway's name for it */
    bool is_answered, is_approved;
    Error refusal;
    Cond answered;
    LIST_ENTRY(Approval) link, node_link;
} Approval;

/* A gateway's calls. The context is its Sandbox. */
int approval_await(void *context, Message *request, Message *reply, Error *err);
int approval_withdraw(void *context, Message *request, Message *reply, Error *err);

typedef struct {
    bool approves;
    bool stands; /* for that method, host and path, for the rest of the task */
    const char *by;
} ApprovalAnswer;

/* Yields, so the caller holds a reference to the sandbox, and `approval` may be gone afterwards. */
int approval_answer(Sandbox *sandbox, Approval *approval, ApprovalAnswer answer, Error *err);

/* Whoever asks for something may not also approve it. So this is false for a key that made or forked the
 * sandbox or one that it was forked from, and for every key that such a key has made. `key` is a row, or NULL
 * for a caller on the socket. */
bool approval_is_open_to(const Sandbox *sandbox, const json_t *key);

/* Notes in the `spec` of a new fork that the key with this id, which may be empty, has asked for it. */
int approvals_note_fork(json_t *spec, const char *key, Error *err);
