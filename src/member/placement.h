/* A placement is this node's ownership of one sandbox, at one epoch.
 *
 * It begins when a control server admits a new sandbox here, or gives the node a suspended one, whose small
 * files are then checked out of the database. It ends when the node has reported the sandbox removed, or has
 * released it once it is suspended and nobody is using it. It also ends when the database says that the
 * sandbox is no longer this node's. Whichever it is, the node then deletes its copy.
 *
 * Every call that takes an Error yields. */
#pragma once

#include "crypto/primitives.h"
#include "member/member.h"
#include "member/relays.h"

typedef struct {
    usec_t until;
    uint64_t limit, need;
} BudgetRefusal;

struct Placement {
    unsigned references;
    Member *member;
    char id[MACHINE_ID_LENGTH + 1];
    uint64_t epoch;
    Sandbox *sandbox; /* NULL while it is being checked out */
    usec_t since;     /* when it was known to be this node's, or NEVER while it is being admitted */
    bool has_run;     /* otherwise a removal leaves no audit log */

    /* `changed` is broadcast when any of these changes. */
    unsigned users;  /* requests of control servers; it is not released while there are any */
    bool is_moving;  /* it takes no new users, since it is about to be suspended and released */
    bool is_leaving; /* a release has been sent, and may have been committed */
    bool is_over;    /* only its local copy is left to delete */
    Cond changed;

    Relays relays;
    bool has_fresh_volumes; /* so the copy of a volume that it writes is at least as new as the fleet's */
    int budget; /* its PART_SPENT, once it has leased any, so that a removal can give the rest back */
    BudgetRefusal budget_refusals[BUDGET_COUNT];

    /* The rest is for sync.h. */
    bool has_changes, has_records, has_keeper;
    bool reports_files; /* from its first save on */
    Lock syncing;
    json_t *events;     /* that have yet to be reported */
    json_t *sent;       /* maps each file and volume to the version that the database has */
    Sha256 last_report; /* a digest of it */
    uint64_t sequence, shipped;
    uint64_t next_node; /* that it is moving to, or 0 */
    Buf saved_relays;   /* encrypted, once it is leaving */

    LIST_ENTRY(Placement) link;
};

/* The member's list holds a reference until the placement has ended. `sandbox` may be NULL. */
Placement *placement_new(Member *member, const char *id, uint64_t epoch, Sandbox *sandbox);
Placement *placement_ref(Placement *placement);
void placement_unref(Placement *placement);
DEFINE_CLEANUP(Placement *, placement_unref)
#define _placement_ _cleanup_(placement_unrefp)

/* Borrowed, or NULL. */
Placement *placement_find(const Member *member, const char *id);

/* Makes one for each sandbox in the journal, including those whose removal has not been reported yet. */
int placements_load(Member *member, Error *err);
void placements_free(Member *member);

/* For a request that a control server has sent here: checks the sandbox out if need be, and returns a
 * reference that counts as a user. Fails with ERR_MOVED if the sandbox is not this node's at that epoch. */
int placement_enter(Member *member, const char *id, uint64_t epoch, Placement **ret, Error *err);

/* Ends the use, but keeps the reference. */
void placement_leave(Placement *placement);

/* Appends its relays in encrypted form, and ends them. `key` is from placement_relay_key(). Does not yield.
 */
int placement_relay_key(const Placement *placement, Buf *key, Error *err);
void placement_save_relays(Placement *placement, Str key, Buf *out);

/* Ends its guest at once, for a placement that is over. It may be repeated. */
int placement_stop_guest(Placement *placement, Error *err);

/* The two steps that delete the local copy of one that is over. Its audit log is left until the second. */
int placement_remove_sandbox(Placement *placement, Error *err);
void placement_end(Placement *placement);
