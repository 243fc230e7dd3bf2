/* Requests that a gateway holds for an `ask` rule. They live in memory: if the server stops, the answer is
 * no. */
#pragma once

#include "sandbox/sandbox.h"
#include "wire/rpc.h"

enum {
    APPROVAL_MAX_MESSAGE = 2 * MIB
};

typedef struct Approval {
    json_t *description; /* as the API shows it */
    char ticket[33];     /* the gateway's name for it */
    bool is_answered, is_approved;
    Error refusal;
    Cond answered;
    LIST_ENTRY(Approval) link;
} Approval;

/* A gateway's calls. The context is its Sandbox. */
int approval_await(void *context, Message *request, Message *reply, Error *err);
int approval_withdraw(void *context, Message *request, Message *reply, Error *err);

typedef struct {
    bool approves;
    bool stands; /* for that method, host and path, for the rest of the task */
    const char *by;
} Answer;

int approval_answer(Sandbox *sandbox, Approval *approval, Answer answer, Error *err);
