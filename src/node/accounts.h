/* Running totals of what each tenant uses, and the whole host, so that an admission check costs the same
 * however many sandboxes there are. Nothing here yields. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    char tenant[TENANT_MAX + 1];
    ResourceShare sandboxes;
    uint64_t logs;             /* sealed bytes of audit logs, including those of removed sandboxes */
    uint64_t templates, cache; /* bytes, as of `measured` */
    usec_t measured;
    uint64_t volumes, largest_volume; /* the sum of their sizes, and the largest */
    json_t *secret_users;             /* maps each temporary secret to the number of sandboxes that use it */
} Account;

/* Zero is a valid initial state. */
typedef struct {
    void *by_tenant;
    ResourceShare host;
} Accounts;

/* Creates the account if need be. It lasts as long as `accounts`. */
Account *account_of(Accounts *accounts, const char *tenant);
void accounts_free(Accounts *accounts);

/* What the sandbox uses now. */
ResourceShare sandbox_share(const Sandbox *sandbox);

/* Replaces what is counted for the sandbox with what it uses now, or with nothing. */
void accounts_update(Accounts *accounts, Sandbox *sandbox);
void accounts_forget(Accounts *accounts, Sandbox *sandbox);
