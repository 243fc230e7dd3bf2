#include "member/renewal.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "config/membership.h"
#include "member/caches.h"
#include "member/sync.h"
#include "node/admission.h"
#include "node/node.h"
#include "node/pause_guests.h"
#include "node/pool.h"
#include "protocol/uplink.h"
#include "sandbox/host_calls.h"
#include "store/sandboxes.h"
#include "store/space.h"
#include "vmm/guest_cpu.h"
#include "vmm/platform.h"

#define FIRST_LEASE (2 * MINUTE) /* until the control servers have said */
#define RETRY_TIME (500 * MSEC)
#define MIN_TIMEOUT (5 * SEC)
#define GUARD_INTERVAL (200 * MSEC)

enum {
    RENEWALS_PER_LEASE = 8
};

typedef struct {
    Member *member;
    json_t *secret_changes; /* the count that the gateways are known to have seen */
    FiberGroup upkeep;
    json_t *upkeep_reply;
} Renewer;

int renewal_open(Member *member, Error *err) {
    Membership membership;
    TRY(membership_read(&membership, err));
    const NodeLease stored = node_lease_read();
    _close_ int file = open_at(AT_FDCWD, HOME_NODE_LEASE, O_RDWR | O_CREAT, 0600);
    if (file < 0 || write_all_at(file, (Str){(const char *)&stored, sizeof(stored)}, 0) < 0)
        return fail_errno(err, "cannot write %s/" HOME_NODE_LEASE, home_path());
    NodeLease *lease = mmap(NULL, sizeof(NodeLease), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (lease == MAP_FAILED)
        return fail_errno(err, "cannot map %s/" HOME_NODE_LEASE, home_path());
    member->lease = lease;
    member->is_pod = membership.is_pod;
    member->is_new_boot = stored.ends == 0;
    member->given_up = json_object();
    member->lease_duration = FIRST_LEASE;
    member->node->lease_has_ended = !node_lease_holds(lease);
    return 0;
}

void renewal_close(Member *member) {
    json_decref(member->missing);
    json_decref(member->given_up);
    if (member->lease)
        munmap(member->lease, sizeof(NodeLease));
}

static json_t *describe_limits(const ResourceLimits *limits) {
    json_t *object = json_object();
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        if (limits->of[i] != UNLIMITED)
            json_object_set_new(object, resource_names[i], json_integer((json_int_t)limits->of[i]));
    return object;
}

json_t *member_describe_room(const Member *member) {
    const Node *node = member->node;
    const HostRoom room = admission_room(node);
    uint64_t free_disk = 0;
    store_free_space(&free_disk);
    return json_pack("{so, so, sI, sI, sI, so}", "capacity", describe_limits(&room.capacity), "promised",
                     describe_limits(&node->accounts.host.promised), "total_memory",
                     (json_int_t)room.total_memory, "available_memory", (json_int_t)room.available_memory,
                     "free_disk", (json_int_t)free_disk, "pools", pool_describe(node));
}

/* The node may have a guest that its journal has lost, and that has to end before another node can take the
 * sandbox. */
static int confirm_missing(const Renewer *renewer, json_t *confirmed, Error *err) {
    const char *id;
    json_t *epoch;
    json_object_foreach(renewer->member->missing, id, epoch) {
        if (placement_find(renewer->member, id) || strlen(id) != MACHINE_ID_LENGTH ||
            !str_is_word(str_from(id), ""))
            continue;
        const Folder folder = sandbox_folder(id);
        if (path_exists(folder.path))
            TRY(machine_remove_jail(id, err));
        if (placement_find(renewer->member, id))
            continue;
        json_object_set(confirmed, id, epoch);
        json_object_set(renewer->member->given_up, id, epoch);
    }
    return 0;
}

static int make_request(const Renewer *renewer, json_t **ret, Error *err) {
    const Node *node = renewer->member->node;
    json_auto_t *platform = NULL, *missing = json_object();
    TRY(platform_get(node->driver, &platform, err));
    TRY(confirm_missing(renewer, missing, err));
    *ret = json_pack("{s{so, sO, ss, ss, ss, ss}, so, sO}", "report", "room",
                     member_describe_room(renewer->member), "platform", platform, "cpu_features",
                     guest_cpu_get().host_features ?: "", "vmm", node->driver->name, "isolation",
                     node->driver->isolation, "version", AIRLOCK_VERSION, "caches", caches_describe(),
                     "missing", missing);
    return 0;
}

static Placement *find_disowned(const Member *member, const json_t *owned, usec_t asked, const json_t *done) {
    Placement *placement;
    LIST_FOREACH(placement, &member->placements, link)
        if (placement->sandbox && placement->since < asked && !json_object_get(done, placement->id) &&
            (placement->is_over || json_u64(owned, placement->id) != placement->epoch ||
             placement->epoch == 0))
            return placement;
    return NULL;
}

/* `owned` was read after `asked`, so it lists every placement that began before then and has not ended. */
static int stop_disowned(Member *member, const json_t *owned, usec_t asked, Error *err) {
    json_auto_t *done = json_object();
    for (Placement *next; (next = find_disowned(member, owned, asked, done));) {
        _placement_ Placement *placement = placement_ref(next);
        json_object_set_new(done, placement->id, json_true());
        placement->is_over = true;
        cond_broadcast(&placement->changed);
        TRY(placement_stop_guest(placement, err));
        sync_soon(placement);
    }
    return 0;
}

static void note_missing(Renewer *renewer, json_t *owned) {
    const Placement *placement;
    const char *id;
    json_t *epoch;
    void *next;
    json_object_foreach_safe(renewer->member->given_up, next, id,
                             epoch) if (!json_equal(epoch, json_object_get(owned, id)))
        json_object_del(renewer->member->given_up, id);
    json_decref(renewer->member->missing);
    renewer->member->missing = json_copy(owned);
    LIST_FOREACH(placement, &renewer->member->placements, link)
        json_object_del(renewer->member->missing, placement->id);
}

static void begin_lease(Member *member, usec_t ends) {
    Node *node = member->node;
    __atomic_store_n(&member->lease->ends, MAX(ends, member->lease->ends), __ATOMIC_RELEASE);
    if (!node->lease_has_ended || !node_lease_holds(member->lease))
        return;
    log_line("the node holds its lease%s", member->has_adopted ? " again, so its guests carry on" : "");
    node->lease_has_ended = false;
    node_release_guests(node);
    cond_broadcast(&node->changed);
}

/* It may take minutes, which must not hold up a renewal. */
static void do_upkeep(void *argument) {
    Renewer *renewer = argument;
    json_auto_t *reply = TAKE(renewer->upkeep_reply);
    Error err = {};
    caches_drop(renewer->member, json_object_get(reply, "stale"));
    int r = caches_exchange_stock(renewer->member, json_object_get(reply, "stock"), &err);
    if (r < 0 && r != -ECANCELED)
        log_line("cannot exchange stock templates with the fleet yet: %s", error_message(r, &err));
}

static void start_upkeep(Renewer *renewer, json_t *reply) {
    if (renewer->upkeep.count > 0)
        return;
    renewer->upkeep_reply = json_incref(reply);
    fiber_spawn(&renewer->upkeep, do_upkeep, renewer);
}

/* A pod stops, and its launcher empties the home. If it is started again, it joins as a new node. */
static int accept_removal(Member *member, json_t *caches, Error *err) {
    if (member->is_pod) {
        log_line("the node has left its fleet");
        member->lease->has_left = true;
        node_stop(member->node);
        return -ECANCELED;
    }
    caches_drop(member, caches);
    return fail(err, ERR_UNAUTHENTICATED,
                "it has been removed from its fleet; to join again, delete %s/" HOME_MEMBERSHIP
                " and give a new token",
                home_path());
}

static int renew(Renewer *renewer, Error *err) {
    Member *member = renewer->member;
    _peer_message_ PeerMessage request = {}, reply = {};
    TRY(make_request(renewer, &request.body, err));
    json_auto_t *caches = json_incref(json_object_get(request.body, "caches"));
    usec_t asked = clock_now(), start = lease_clock();
    TRY(uplink_call("server.renew", &request, &reply,
                    MAX(member->lease_duration / RENEWALS_PER_LEASE, MIN_TIMEOUT), err));

    json_t *owned = json_object_get(reply.body, "sandboxes"),
           *changes = json_object_get(reply.body, "secret_changes");
    TRY(stop_disowned(member, owned, asked, err));
    if (json_flag(reply.body, "is_removed"))
        return accept_removal(member, caches, err);
    note_missing(renewer, owned);
    if (!json_equal(changes, renewer->secret_changes))
        TRY(vault_call("announce", &(Message){}, NULL, err));
    json_decref(renewer->secret_changes);
    renewer->secret_changes = json_incref(changes);

    member->lease_duration = json_u64(reply.body, "lease");
    begin_lease(member, start + json_u64(reply.body, "duration"));
    start_upkeep(renewer, reply.body);
    return 0;
}

static void renewer_free(Renewer *renewer) {
    fiber_group_stop(&renewer->upkeep);
    json_decref(renewer->secret_changes);
}

static void keep_renewing(void *member) {
    _cleanup_(renewer_free) Renewer renewer = {member};
    Error last = {};
    usec_t interval;
    do {
        Error err = {};
        int r = renew(&renewer, &err);
        if (r < 0 && r != -ECANCELED && !streq(err.message, last.message))
            log_line("cannot renew the node's lease: %s", error_message(r, &err));
        last = r < 0 ? err : (Error){};
        interval = renewer.member->lease_duration / RENEWALS_PER_LEASE;
        interval = r < 0 && r != ERR_UNAUTHENTICATED ? MIN(interval, RETRY_TIME) : interval;
    } while (cond_wait(&renewer.member->renewal_wanted, after(interval)) != -ECANCELED);
}

/* The pause is repeated, since a guest that was just being let run may have escaped the first. A wait is
 * never long, as the loop's clock stands still while the host is suspended. */
static void guard_lease(void *argument) {
    Member *member = argument;
    Node *node = member->node;
    for (usec_t wait = 0; fiber_sleep(wait) == 0;) {
        usec_t ends = member->lease->ends, now = lease_clock();
        wait = now < ends ? MIN(ends - now, FENCE_DELAY / 2) : GUARD_INTERVAL;
        if (now < ends)
            continue;
        if (!node->lease_has_ended)
            log_line("the node's lease has ended, so its guests are paused until it has been renewed");
        node->lease_has_ended = true;
        if (member->has_adopted && node_pause_guests(node))
            member->lease->paused_for = ends;
    }
}

void renewal_start(Member *member) {
    fiber_spawn(&member->tasks, keep_renewing, member);
    fiber_spawn(&member->tasks, guard_lease, member);
}

/* Only a control server can take a sandbox, so a node that has one waits for as long as it is let. The
 * renewal that follows learns that the node has been removed, and stops it. */
void renewal_leave(Member *member) {
    Error last = {};
    log_line("draining the node before it stops");
    do {
        Error err = {};
        _peer_message_ PeerMessage reply = {};
        int r = uplink_call("server.leave", &(PeerMessage){json_object()}, &reply, NEVER, &err);
        if (r == 0 || r == ERR_UNAUTHENTICATED) {
            cond_broadcast(&member->renewal_wanted);
            continue;
        }
        if (r != -ECANCELED && !streq(err.message, last.message))
            log_line("cannot leave the fleet yet: %s", error_message(r, &err));
        last = err;
        if (LIST_EMPTY(&member->placements))
            node_stop(member->node);
    } while (fiber_sleep(RETRY_TIME) == 0);
}
