/* Running totals of what each tenant takes, and the whole host, so that admission never passes over the
 * sandboxes. Nothing here yields. */
#pragma once

#include "config/config.h"

typedef struct Sandbox Sandbox;

/* Of one sandbox, or the sum of several. */
typedef struct {
    ResourceLimits promised;
    uint64_t suspensions; /* their size */
    uint64_t starting;    /* VMMs */
    uint64_t unreadable;  /* sandboxes */
} Share;

typedef struct {
    char tenant[TENANT_MAX + 1];
    Share sandboxes;
    uint64_t logs;             /* sealed bytes, of removed sandboxes too */
    uint64_t templates, cache; /* as they were last measured */
    usec_t measured;
    json_t *secret_users; /* for each fleeting secret, how many sandboxes have it */
} Account;

/* Zero is a valid initial state. */
typedef struct {
    void *by_tenant;
    Share host;
} Accounts;

/* Opens it if need be. It lasts as long as `accounts`. */
Account *account_of(Accounts *accounts, const char *tenant);
void accounts_free(Accounts *accounts);

/* To be called when a sandbox joins the fleet, and after a change of its state, its terms, `is_waking` or
 * `saves`. */
void accounts_update(Sandbox *sandbox);
void accounts_forget(Sandbox *sandbox);
