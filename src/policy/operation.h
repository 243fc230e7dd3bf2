/* An operation is what a guest asks for on a connection that the gateway has signed in for: a database, or a
 * command or a forwarding over SSH. It is to those protocols what a request is to HTTP. This module matches
 * one against a rule, and verdict.h weighs the rules. No I/O. */
#pragma once

#include "policy/rule.h"

typedef enum {
    OPERATION_SIGN_IN, /* over SSH, which by itself runs nothing */
    OPERATION_COMMAND,
    OPERATION_FORWARD,
    OPERATION_DATABASE,
} OperationKind;

/* In front of the name of an SSH subsystem, such as sftp, to make a command of it. */
#define SUBSYSTEM_PREFIX "subsystem:"

/* `text` is not owned. It is:
 *   a command     its line, or "" for a shell
 *   a forwarding  FORWARD_REMOTE, FORWARD_AGENT, FORWARD_X11, or the HOST:PORT of a local one
 *   a database    its name, "" for none, or NULL for a connection that reads all of them */
typedef struct {
    OperationKind kind;
    const char *text;
} Operation;

/* Whether the rule's `commands`, `forward` or `databases` cover it. Deny and ask rules are matched loosely,
 * and allow rules exactly. */
bool operation_matches(const Operation *operation, const Rule *rule);

/* Appends words for a message, which the host then follows: "a shell on ". */
void operation_describe(const Operation *operation, Buf *out);

/* The key under which a rule lists such operations. */
const char *operation_key(const Operation *operation);

/* Whether its text, as an item there, matches it alone and is safe to paste into a shell. */
bool operation_is_plain(const Operation *operation);
