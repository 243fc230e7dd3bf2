#include "node/adoption.h"

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "node/scheduler.h"
#include "sandbox/host_calls.h"
#include "sandbox/saves.h"
#include "store/sandboxes.h"
#include "vmm/platform.h"

/* How long a leased sandbox waits for its client after the server has restarted. */
#define LEASE_GRACE (1 * MINUTE)

#define STATES_TIMEOUT (10 * SEC)

static bool is_sandbox_id(const char *text) {
    return strlen(text) == MACHINE_ID_LENGTH && text[strspn(text, "0123456789abcdef")] == '\0';
}

static bool is_listed(Node *node, const char *id) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(node, str_from(id));
    return sandbox;
}

/* It gets no timers, and nothing is stored for it, so that its guest and its files stay as they are. */
static Sandbox *register_unreadable(Node *node, const char *id, const char *tenant, const char *name,
                                    const char *why) {
    SandboxSpec spec = spec_minimal(tenant, name, node->driver, (VmSize){1, VM_MIN_MEMORY, VM_MIN_DISK});
    _sandbox_ Sandbox *sandbox = node_new_sandbox(node, id, &spec, SANDBOX_FAILED);
    sandbox->is_unreadable = sandbox->is_adopted = sandbox->has_jail = true;
    error_format(&sandbox->reason, "%s", why);
    log_line("sandbox %s has failed: %s", id, why);
    node_add(node, sandbox);
    return sandbox;
}

Sandbox *adoption_register(Node *node, const char *id, SandboxSpec *spec, SandboxState state,
                           const char *reason) {
    _sandbox_ Sandbox *sandbox = node_new_sandbox(node, id, spec, state);
    sandbox->remove_requested = state == SANDBOX_STARTING || state == SANDBOX_REMOVING;
    sandbox->has_jail = sandbox->is_frozen = true;
    sandbox->awaits_host = state == SANDBOX_PAUSED && *reason; /* no other pause has a reason */
    bool is_leased_here = sandbox->spec.leased && (!sandbox->spec.epoch || sandbox->spec.is_builder);
    sandbox->lease_deadline = is_leased_here ? after(LEASE_GRACE) : NEVER;
    error_format(&sandbox->reason, "%s", reason);
    node_add(node, sandbox);
    return sandbox;
}

static bool has_run(const Folder *folder) {
    return folder_has(folder, PART_RECORD) || has_saves(folder);
}

static int load_row(Node *node, const char *id, const json_t *row, Error *err) {
    const Folder folder = sandbox_folder(id);
    int state = sandbox_state_parse(json_text(row, "state"));
    if (state < 0 || !json_object_get(row, "spec"))
        return fail(err, ERR_DAMAGED, "it is damaged");
    _spec_ SandboxSpec spec = {}, recorded = {};
    TRY(spec_from_json(json_object_get(row, "spec"), &spec, err));

    /* The database may be an old copy. Its row must not bring back an older policy or expiry. */
    json_auto_t *record = store_read_record(&folder);
    bool has_record =
        record && spec_from_json(record, &recorded, NULL) == 0 && recorded.revision >= spec.revision;
    bool is_newer = has_record && recorded.revision > spec.revision;

    /* Nor may it end a guest that has started since. sandbox_adopt() finds out the real state. */
    if ((state == SANDBOX_STARTING && has_run(&folder)) || (state == SANDBOX_FAILED && is_newer)) {
        state = SANDBOX_RUNNING;
        store_set_state(node->database, id, sandbox_state_name(state), NULL, NULL);
    }
    if (is_newer)
        store_set_spec(node->database, id, record, NULL);
    const char *reason = state == SANDBOX_RUNNING ? "" : json_text(row, "reason");
    adoption_register(node, id, is_newer ? &recorded : &spec, state, reason)->has_record = has_record;
    return 0;
}

static void register_row(Node *node, const json_t *row) {
    const char *id = json_text(row, "id"), *tenant = json_text(row, "tenant");
    Error why, reason;
    if (!is_sandbox_id(id) || is_listed(node, id)) {
        log_line("a row of %s/" DATABASE_PATH " has no usable id, and is ignored", home_path());
    } else if (load_row(node, id, row, &why) < 0) {
        error_format(&reason,
                     "its row in " DATABASE_PATH
                     " cannot be read (%.300s); put a good copy of that file back, "
                     "or rebuild the row with `sudo airlock recover`",
                     why.message);
        register_unreadable(node, id, *tenant ? tenant : DEFAULT_TENANT,
                            json_string_value(json_object_get(row, "name")), reason.message);
    }
}

/* Reading all rows at once would leave the heap full of holes, which slow every later request. */
int adoption_load(Node *node, Error *err) {
    json_auto_t *rows = NULL;
    for (json_int_t cursor = 0; TRY(store_list_sandboxes(node->database, &cursor, &rows, err));)
        for (size_t i = 0; i < json_array_size(rows); i++)
            register_row(node, json_array_get(rows, i));
    return 0;
}

static bool may_delete(Node *node, const char *id) {
    const Folder folder = sandbox_folder(id);
    return machine_is_for_boot(id) ||
           (is_sandbox_id(id) && (store_is_unfinished(&folder) || store_is_removed(node->database, id)));
}

static void sweep_one(Node *node, const char *id) {
    const Folder folder = sandbox_folder(id);
    Error err;
    if (!may_delete(node, id)) {
        STRV_ADD(&node->unknown, id);
        log_line("%s/%s is not in " DATABASE_PATH
                 ", and is left as it is; put the right database back, or run "
                 "`sudo airlock recover`",
                 home_path(), folder.path);
    } else if (machine_remove_jail(id, &err) < 0 || store_remove_folders(&folder, &err) < 0) {
        log_line("cannot remove what an earlier server left: %s", err.message);
    }
}

/* The set of the ids of all folders and jails that no row names. */
static json_t *find_unlisted(Node *node) {
    _message_ Message jails = {};
    _strv_ Strv ids = {};
    Error err;
    store_list_sandbox_folders(&ids);
    if (launcher_call("jail.list", &(Message){}, &jails, &err) < 0 ||
        json_to_strv(json_object_get(jails.body, "ids"), "ids", SIZE_MAX, &ids, &err) < 0)
        log_line("cannot remove what an earlier server left: %s", err.message);

    json_t *unlisted = json_object();
    for (size_t i = 0; i < ids.count; i++)
        if (!is_listed(node, ids.items[i]))
            json_object_set_new(unlisted, ids.items[i], json_null());
    return unlisted;
}

void adoption_begin(Node *node) {
    drafts_remove_all();
    json_auto_t *unlisted = find_unlisted(node);
    Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link) {
        if (sandbox_is_live(sandbox))
            scheduler_start(sandbox);
        else
            scheduler_start_at(sandbox, 0);
    }
    const char *id;
    json_t *unused;
    json_object_foreach(unlisted, id, unused)
        sweep_one(node, id);
}

static bool has_state_in_doubt(const Sandbox *sandbox) {
    return sandbox_is_live(sandbox) && !sandbox->remove_requested &&
           (sandbox->vmm_is_lost || (!sandbox->is_adopted && sandbox->machine.vm.process < 0));
}

static bool any_state_in_doubt(const Node *node) {
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (has_state_in_doubt(sandbox))
            return true;
    return false;
}

void adoption_await_states(Node *node) {
    for (usec_t deadline = after(STATES_TIMEOUT); any_state_in_doubt(node) && clock_now() < deadline;)
        if (fiber_sleep(10 * MSEC) < 0)
            return;
}

json_t *adoption_list_problems(const Node *node) {
    json_t *unreadable = json_array();
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (sandbox->is_unreadable && !sandbox->remove_requested)
            json_array_append_new(unreadable, json_string(sandbox_id(sandbox)));
    return json_pack("{so, so}", "unknown", json_from_strv(&node->unknown), "unreadable", unreadable);
}

static uint64_t size_in(const Save *save, const char *key, const Folder *work, Part part) {
    return (uint64_t)json_integer_value(json_object_get(save->manifest, key))
               ?: (uint64_t)part_stat(work, part).st_size;
}

/* For a folder with no copy of its spec. Its save gives its size, or else its guest's files do. A guest that
 * has failed has no memory, and gets the default. */
static int infer_spec(const Node *node, const Folder *folder, const char *tenant, const char *name,
                      SandboxSpec *ret) {
    _save_ Save save = SAVE_CLOSED;
    const Folder work = sandbox_work_folder(folder);
    save_open(part_open_readonly(folder, PART_SAVE), "", &save, NULL);
    VmSize size = {(uint64_t)json_integer_value(json_object_get(save.manifest, "cpus")) ?: 1,
                   size_in(&save, "memory", &work, PART_MEMORY) ?: template_size(&TEMPLATE_CLOSED).memory,
                   size_in(&save, "disk", &work, PART_DISK)};
    TRY(vm_size_check(&size, NULL));
    *ret = spec_minimal(tenant, name, node->driver, size);
    platform_get(node->driver, &ret->platform, NULL);
    return 0;
}

static int do_nothing(Sandbox *sandbox, void *unused, Error *err) {
    return 0;
}

/* Returns a reference, once the sandbox has been adopted. */
static int recover_one(Node *node, const char *id, const char *tenant, const char *name, Sandbox **ret,
                       Error *err) {
    const Folder folder = sandbox_folder(id);
    json_auto_t *record = store_read_record(&folder);
    SandboxSpec spec;
    if ((record ? spec_from_json(record, &spec, NULL) : infer_spec(node, &folder, tenant, name, &spec)) < 0) {
        *ret = sandbox_ref(register_unreadable(
            node, id, tenant, name, "too little of it is left to recover; remove it with `airlock rm`"));
        scheduler_start(*ret);
        return 0;
    }
    if (spec.name && node_lookup(node, spec.tenant, spec.name))
        free(TAKE(spec.name)); /* another sandbox has taken it since */

    /* sandbox_adopt() finds out the real state. */
    json_auto_t *json = spec_to_json(&spec);
    Sandbox *sandbox = *ret = sandbox_ref(adoption_register(node, id, &spec, SANDBOX_RUNNING, ""));
    int r = store_add_sandbox(node->database, id, sandbox->spec.tenant, sandbox->spec.name,
                              sandbox_state_name(sandbox->state), json, err);
    scheduler_start(sandbox);
    sandbox_perform(sandbox, do_nothing, NULL, NULL); /* which waits its turn behind the adoption */
    return r;
}

static int recover_by_id(Node *node, const char *id, const char *tenant, json_t *recovered, Error *err) {
    _sandbox_ Sandbox *former = node_find_by_id(node, str_from(id)), *sandbox = NULL;
    if (node->stopping)
        return fail(err, ERR_UNAVAILABLE, "the server is stopping; try again in a moment");
    if (former && (!former->is_unreadable || !former->dormant_timer))
        return 0;
    if (former)
        scheduler_dismiss(former);
    TRY(recover_one(node, id, former ? former->spec.tenant : tenant, former ? former->spec.name : NULL,
                    &sandbox, err));
    return json_array_append_new(recovered, sandbox_describe(sandbox));
}

int adoption_recover(Node *node, const char *tenant, json_t **ret, Error *err) {
    static Lock recovering;
    _locked_ Lock *held = lock_hold(&recovering);
    json_auto_t *problems = adoption_list_problems(node), *recovered = json_array();
    json_t *ids = json_object_get(problems, "unreadable");
    json_array_extend(ids, json_object_get(problems, "unknown"));
    int r = 0;
    for (size_t i = 0; i < json_array_size(ids) && r == 0; i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        if (is_sandbox_id(id))
            r = recover_by_id(node, id, tenant, recovered, err);
    }

    Strv left = {};
    for (size_t i = 0; i < node->unknown.count; i++)
        if (!is_listed(node, node->unknown.items[i]) &&
            path_exists(sandbox_folder(node->unknown.items[i]).path))
            STRV_ADD(&left, node->unknown.items[i]);
    strv_free(&node->unknown);
    node->unknown = left;
    TRY(r ?: database_flush(node->database, err));
    *ret = TAKE(recovered);
    return 0;
}
