#include "member/placement.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "crypto/aead.h"
#include "member/shared_files.h"
#include "node/adoption.h"
#include "node/audit_sealer.h"
#include "node/scheduler.h"
#include "protocol/uplink.h"
#include "sandbox/save_keys.h"
#include "store/collector.h"
#include "store/sandboxes.h"
#include "member/budget_file.h"

/* Beyond the lease, for a client to find another control server. */
#define RELAY_GRACE (1 * MINUTE)
#define ENTER_TIMEOUT (10 * MINUTE)

enum {
    SALT_LENGTH = 32 /* in hex */
};

static void attach_sandbox(Placement *placement, Sandbox *sandbox) {
    const Member *member = placement->member;
    placement->sandbox = sandbox_ref(sandbox);
    placement->relays =
        (Relays){&sandbox->machine.channel, &member->node->stopping, member->lease_duration + RELAY_GRACE};
    sandbox->placement = placement;
}

Placement *placement_new(Member *member, const char *id, uint64_t epoch, Sandbox *sandbox) {
    Placement *placement = NEW(Placement);
    *placement = (Placement){1,
                             member,
                             .epoch = epoch,
                             .since = NEVER,
                             .budget = -1,
                             .events = json_array(),
                             .sent = json_object()};
    STR_COPY(placement->id, str_from(id));
    LIST_INSERT_HEAD(&member->placements, placement, link);
    if (sandbox)
        attach_sandbox(placement, sandbox);
    return placement;
}

Placement *placement_ref(Placement *placement) {
    placement->references++;
    return placement;
}

void placement_unref(Placement *placement) {
    if (!placement || --placement->references > 0)
        return;
    sandbox_unref(placement->sandbox);
    fd_close(&placement->budget);
    json_decref(placement->events);
    json_decref(placement->sent);
    buf_free(&placement->saved_relays);
    free(placement);
}

Placement *placement_find(const Member *member, const char *id) {
    Placement *placement;
    LIST_FOREACH(placement, &member->placements, link)
        if (streq(placement->id, id))
            return placement;
    return NULL;
}

static void unlist(Placement *placement) {
    placement->is_over = true;
    if (placement->sandbox) {
        relays_free(&placement->relays);
        placement->sandbox->placement = NULL;
    }
    LIST_REMOVE(placement, link);
    cond_broadcast(&placement->changed);
    cond_broadcast(&placement->member->placement_ended);
    placement_unref(placement);
}

static void adopt_one(Member *member, Sandbox *sandbox) {
    Placement *placement = placement_new(member, sandbox_id(sandbox), sandbox->spec.epoch, sandbox);
    sandbox->spec.is_moving &= sandbox->state == SANDBOX_SUSPENDED;
    placement->since = clock_now();
    placement->has_run = placement->reports_files = sandbox->state != SANDBOX_STARTING;
    placement->has_fresh_volumes = sandbox->spec.volumes_epoch == sandbox->spec.epoch;
    if (member->is_new_boot)
        budget_forfeit(sandbox);
}

/* The journal has dropped the variables of such a sandbox. */
static void adopt_removed(Member *member, const char *id, json_t *stored) {
    SandboxSpec spec;
    json_object_set_new(stored, "env", json_object());
    if (json_u64(stored, "epoch") == 0 || spec_from_json(stored, &spec, NULL) < 0)
        return;
    _sandbox_ Sandbox *sandbox = node_new_sandbox(member->node, id, &spec, SANDBOX_REMOVED);
    sandbox->is_unlisted = sandbox->is_adopted = sandbox->remove_requested = true;
    adopt_one(member, sandbox);
    json_array_append_new(sandbox->placement->events, json_pack("{ss}", "state", "removed"));
}

int placements_load(Member *member, Error *err) {
    json_auto_t *removed = NULL;
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &member->node->sandboxes, link)
        adopt_one(member, sandbox);
    TRY(store_list_removed(member->node->database, &removed, err));
    for (size_t i = 0; i < json_array_size(removed); i++)
        adopt_removed(member, json_text(json_array_get(removed, i), "id"),
                      json_object_get(json_array_get(removed, i), "spec"));
    return 0;
}

void placements_free(Member *member) {
    for (Placement *placement = LIST_FIRST(&member->placements), *next; placement; placement = next) {
        next = LIST_NEXT(placement, link);
        unlist(placement);
    }
}

/* The relays hold what commands have read and written, so they are encrypted as a save is. The key is
 * followed by its salt, which goes in front of them. */
static int key_for_salt(const char *tenant, const char *salt, Buf *key, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    save.manifest = json_pack("{sb, ss}", "encrypted", true, "salt", salt);
    TRY(save.manifest ? save_unlock(&save, tenant, err) : ERR_DAMAGED);
    buf_move(key, &save.key);
    buf_append(key, str_from(salt));
    return 0;
}

int placement_relay_key(const Placement *placement, Buf *key, Error *err) {
    return key_for_salt(placement->sandbox->spec.tenant, random_hex(SALT_LENGTH / 2).text, key, err);
}

void placement_save_relays(Placement *placement, Str key, Buf *out) {
    _buf_ Buf plain = {};
    relays_save(&placement->relays, &plain);
    buf_append(out, str_skip(key, AEAD_KEY_SIZE));
    if (buf_len(&plain) > PEER_MAX_BYTES / 4 ||
        aead_encrypt((const uint8_t *)key.ptr, str_from(placement->id), buf_str(&plain), out) < 0)
        buf_clear(out); /* their clients attach again, as after a restart */
}

static int decrypt_relays(const char *id, const char *tenant, Str saved, Buf *out, Error *err) {
    _free_ char *salt = str_dup(str_head(saved, SALT_LENGTH));
    _buf_ Buf key = {};
    int r = key_for_salt(tenant, salt, &key, err);
    if (r == 0)
        aead_decrypt((const uint8_t *)buf_str(&key).ptr, str_from(id), str_skip(saved, SALT_LENGTH), out);
    return r == ERR_DAMAGED ? 0 : r;
}

/* Takes the entry of that name out of the list. */
static Str take_file(const PeerMessage *message, const char *name) {
    json_t *files = json_object_get(message->body, "files");
    Str content = STR("");
    for (size_t i = 0; i < json_array_size(files); i++) {
        if (streq(json_text(json_array_get(files, i), "name"), name)) {
            file_list_read(json_array_get(files, i), buf_str(&message->bytes), &content, NULL);
            json_array_remove(files, i);
        }
    }
    return content;
}

/* Another node wrote the spec, so whose sandbox it is comes from the control server instead. */
static int read_spec(const Placement *placement, const PeerMessage *fetched, SandboxSpec *ret, Error *err) {
    json_auto_t *json = NULL;
    if (json_parse_stored(take_file(fetched, part_names[PART_RECORD]), &json, NULL) < 0)
        return fail(err, ERR_DAMAGED, "the record of the sandbox %s is damaged; remove the sandbox",
                    placement->id);
    json_object_del(json, "name");
    json_object_del(json, "volumes_epoch");
    json_object_update(json, json_object_get(fetched->body, "spec"));
    json_object_set_new(json, "epoch", json_integer((json_int_t)placement->epoch));
    return spec_from_json(json, ret, err);
}

/* `taken` is what its family has had of each item. */
static int install_budget(const Folder *folder, const json_t *taken, Error *err) {
    LeasedBudget budget = {{BUDGET_USAGE_HEADER}};
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        budget.elsewhere[item] = (uint64_t)json_integer_value(json_array_get(taken, item));
    _close_ int file = TRY(part_new(folder, PART_SPENT, err));
    int r = write_all(file, (Str){(const char *)&budget, sizeof(budget)});
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
}

/* The folder comes before the row. A row alone would look like a sandbox that had never started, and be
 * removed. */
static int install(const Placement *placement, const PeerMessage *fetched, const SandboxSpec *spec,
                   Error *err) {
    const Folder folder = sandbox_folder(placement->id);
    json_auto_t *record = spec_to_json(spec);
    _hold_ Hold *hold = hold_new();
    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err));
    TRY(shared_files_write(json_object_get(fetched->body, "files"), buf_str(&fetched->bytes), hold, &draft,
                           err));
    if (!folder_has(&draft, PART_SAVE))
        return fail(err, ERR_DAMAGED, "the sandbox %s has no save; remove it", placement->id);
    TRY(install_budget(&draft, json_object_get(fetched->body, "spent"), err));
    TRY(store_write_record(&draft, record, true, err));
    TRY(folder_commit(&draft, &folder, err));
    int r = store_add_sandbox(placement->member->node->database, placement->id, spec->tenant, spec->name,
                              sandbox_state_name(SANDBOX_SUSPENDED), record, err);
    if (r < 0)
        folder_remove(&folder, NULL);
    return r;
}

static int check_out(Placement *placement, Error *err) {
    Node *node = placement->member->node;
    _peer_message_ PeerMessage fetched = {};
    _spec_ SandboxSpec spec = {};
    _buf_ Buf relays = {};
    TRY(uplink_call(
        "server.fetch",
        &(PeerMessage){json_pack("{ss, sI}", "id", placement->id, "epoch", (json_int_t)placement->epoch)},
        &fetched, UPLINK_TIMEOUT, err));
    TRY(read_spec(placement, &fetched, &spec, err));
    Str saved = take_file(&fetched, "channel");
    TRY(saved.len > 0 ? decrypt_relays(placement->id, spec.tenant, saved, &relays, err) : 0);
    TRY(install(placement, &fetched, &spec, err));
    if (node->stopping)
        return -ECANCELED;

    Sandbox *sandbox =
        adoption_register(node, placement->id, &spec, SANDBOX_SUSPENDED, json_text(fetched.body, "reason"));
    sandbox->has_record = placement->has_run = placement->reports_files = true;
    attach_sandbox(placement, sandbox);
    channel_set_asleep(&sandbox->machine.channel, true);
    if (buf_len(&relays) > 0)
        relays_load(&placement->relays, buf_str(&relays));
    placement->since = clock_now();
    scheduler_start(sandbox);
    return 0;
}

static bool is_usable(const Placement *placement) {
    return placement->sandbox && !placement->is_moving && !placement->is_leaving && !placement->is_over;
}

int placement_enter(Member *member, const char *id, uint64_t epoch, Placement **ret, Error *err) {
    for (usec_t deadline = after(ENTER_TIMEOUT);;) {
        _placement_ Placement *placement = placement_find(member, id);
        if (!placement && json_u64(member->given_up, id) == epoch)
            return fail(err, ERR_MOVED, "the sandbox has left this node");
        if (!placement) {
            placement = placement_ref(placement_new(member, id, epoch, NULL));
            int r = check_out(placement, err);
            if (r < 0)
                unlist(placement);
            TRY(r);
            cond_broadcast(&placement->changed);
        } else {
            placement_ref(placement);
        }
        if (placement->epoch > epoch || (placement->epoch == epoch && placement->is_over))
            return fail(err, ERR_MOVED, "the sandbox has left this node");
        if (placement->epoch == epoch && is_usable(placement)) {
            placement->users++;
            *ret = TAKE(placement);
            return 0;
        }
        if (placement->epoch < epoch && placement->sandbox) {
            placement->is_over = true;
            sandbox_note_change(placement->sandbox);
        }
        if (cond_wait(&placement->changed, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE, "the sandbox is still changing nodes; try again");
    }
}

void placement_leave(Placement *placement) {
    placement->users--;
    cond_broadcast(&placement->changed);
    sandbox_note_change(placement->sandbox);
}

int placement_stop_guest(Placement *placement, Error *err) {
    Sandbox *sandbox = placement->sandbox;
    if (sandbox->is_unlisted ||
        (placement->is_leaving && sandbox->dormant_timer && !sandbox->remove_requested))
        return 0;
    if (!sandbox->is_disowned) {
        log_line("sandbox %s is no longer this node's, so its copy here is deleted", placement->id);
        error_format(&sandbox->reason, "it is no longer on this node");
        sandbox->is_disowned = true;
        relays_free(&placement->relays);
        sandbox_request_removal(sandbox);
    }
    return machine_remove_jail(placement->id, err);
}

/* The snapshot of one that was released stays in the cache, for when it comes back. */
int placement_remove_sandbox(Placement *placement, Error *err) {
    Sandbox *sandbox = placement->sandbox;
    TRY(placement_stop_guest(placement, err));
    if (sandbox->is_disowned)
        return sandbox_remove(sandbox, err);
    if (!sandbox->is_unlisted)
        scheduler_dismiss(sandbox);
    if (sandbox->state == SANDBOX_REMOVED)
        return 0;
    TRY(store_set_state(sandbox->host->database, placement->id, sandbox_state_name(SANDBOX_REMOVED), NULL,
                        err));
    TRY(folder_remove(&sandbox->folder, err));
    collector_request();
    return 0;
}

void placement_end(Placement *placement) {
    audit_sealer_discard(placement->sandbox);
    store_forget_sandbox(placement->member->node->database, placement->id, NULL);
    unlist(placement);
}
