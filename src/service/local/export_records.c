#include "service/local/export_records.h"

#include "base/fs.h"
#include "base/home.h"
#include "member/caches.h"
#include "member/shared_files.h"
#include "member/view.h"
#include "node/accounts.h"
#include "protocol/home_export.h"
#include "sandbox/save_keys.h"
#include "store/api_keys.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"
#include "store/state_folder.h"
#include "store/subscriptions.h"

enum {
    CHUNK_SIZE = 256 * KIB /* of audit records */
};

typedef struct {
    sqlite3 *database;
    int file;
    json_t *objects;  /* the id set of those that have a record */
    json_t *families; /* from the inode of a budget's file to the first sandbox that has it */
    json_t *copies;   /* from the digest of a save that is not encrypted to the bytes of a copy that is */
} Export;

static int add_objects(Export *export, const Save *save, const char *user, Error *err) {
    ARRAY_FOR_EACH(use, &save->objects) {
        char name[2 * OBJECT_ID_SIZE + 1];
        if (id_set_has(export->objects, &use->id))
            continue;
        id_set_add(export->objects, &use->id);
        hex_encode((Str){(const char *)use->id.bytes, OBJECT_ID_SIZE}, name);
        TRY(home_export_write(export->file, "object",
                              json_pack("{ss, sI, sb, ss}", "name", name, "size", (json_int_t)use->size,
                                        "is_owned", object_is_owned(&use->id), "user", user),
                              STR(""), err));
    }
    return 0;
}

/* The copy's hold is never ended, since nothing in the home refers to its map. */
static int encrypt_save(Export *export, const Save *save, const char *tenant, Error *err) {
    _save_ Save copy = SAVE_CLOSED;
    _draft_ Folder draft = {};
    _buf_ Buf bytes = {};
    copy.manifest = json_copy(save->manifest);
    json_object_del(copy.manifest, "key");
    TRY(save_choose_key(&copy, &(Config){.encrypt_saves = true},
                        json_string_value(json_object_get(save->manifest, "owner")) ?: tenant, err));
    TRY(draft_new(&draft, err));
    TRY(save_write_copy(save, &copy, &draft, err));
    copy.hold = NULL;
    int r = read_file(AT_FDCWD, part_path(&draft, PART_SAVE).path, PEER_MAX_BYTES, &bytes);
    if (r < 0)
        return fail_code(err, r, "cannot read a save in %s", home_path());
    return json_object_set_new(export->copies, save->digest.hex,
                               json_stringn_nocheck(buf_str(&bytes).ptr, buf_len(&bytes)));
}

/* A save that is not encrypted has the key to its data, which must not get into the fleet's database. So
 * `entry` and `save` are replaced with a copy that is. */
static int replace_if_plain(Export *export, PeerMessage *message, json_t *entry, Save *save, Error *err) {
    if (json_flag(save->manifest, "encrypted"))
        return 0;
    const Sha256 digest = save->digest;
    TRY(json_object_get(export->copies, digest.hex)
            ? 0
            : encrypt_save(export, save, json_text(message->body, "tenant"), err));
    Str copy = json_str(json_object_get(export->copies, digest.hex));
    explicit_bzero((char *)buf_str(&message->bytes).ptr + json_u64(entry, "at"), json_u64(entry, "length"));
    json_object_update_new(entry, json_pack("{sI, sI}", "at", (json_int_t)buf_len(&message->bytes), "length",
                                            (json_int_t)copy.len));
    buf_append(&message->bytes, copy);
    save_close(save);
    *save = SAVE_CLOSED;
    return save_parse(copy, save, err);
}

/* `user` names it in errors. A save of version 1 is left only if it was too damaged to convert. */
static int add_with_files(Export *export, const char *kind, const char *user, PeerMessage *message,
                          Error *err) {
    const json_t *files = json_object_get(message->body, "files");
    bool has_image = streq(kind, "volume");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_text(json_array_get(files, i), "name");
        _save_ Save save = SAVE_CLOSED;
        Str content;
        if (!is_shared_save_name(str_from(name)))
            continue;
        TRY(file_list_read(json_array_get(files, i), buf_str(&message->bytes), &content, err));
        if (save_parse(content, &save, NULL) < 0)
            return fail(err, ERR_DAMAGED,
                        "the file %s of %s is damaged; remove it, or restore it from a backup", name, user);
        TRY(replace_if_plain(export, message, json_array_get(files, i), &save, err));
        TRY(add_objects(export, &save, user, err));
        has_image |= streq(name, part_names[PART_IMAGE_SAVE]);
    }
    if (!has_image)
        return fail(err, ERR_DAMAGED, "%s has no image; remove it, or restore it from a backup", user);
    return home_export_write(export->file, kind, json_incref(message->body), buf_str(&message->bytes), err);
}

/* A damaged row may have lost its policy, and the fleet would not know to refuse it. */
static int add_keys(Export *export, Error *err) {
    json_auto_t *keys = NULL;
    TRY(store_list_keys(export->database, NULL, &keys, err));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        json_auto_t *rows = NULL;
        if (json_flag(key, "damaged"))
            return fail(err, ERR_DAMAGED,
                        "the key %s of the tenant %s is damaged; remove it with `airlock key rm`",
                        json_text(key, "name"), json_text(key, "tenant"));
        TRY(database_query(export->database, "SELECT hash FROM keys WHERE id = ?",
                           json_pack("[s]", json_text(key, "id")), &rows, err));
        TRY(home_export_write(
            export->file, "key",
            json_pack("{ss, sO}", "hash", json_text(json_array_get(rows, 0), "hash"), "row", key), STR(""),
            err));
    }
    return 0;
}

static int add_template(Export *export, const char *tenant, const char *name, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _peer_message_ PeerMessage message = {};
    _free_ char *user = xasprintf("the template %s of the tenant %s", name, tenant);
    if (!strchr(name, ':')) /* the nodes bring the stock templates */
        return 0;
    TRY(template_open(tenant, name, &template, err));
    if (template.is_common)
        return 0;
    TRY(caches_read_template(tenant, name, &message, err));
    json_object_update_new(message.body, json_pack("{ss, ss, ss}", "tenant", tenant, "name",
                                                   template.label.name, "tag", template.label.tag));
    return add_with_files(export, "template", user, &message, err);
}

static int add_volume(Export *export, const char *tenant, const char *name, Error *err) {
    _save_ Save save = SAVE_CLOSED;
    _free_ char *user = xasprintf("the volume %s of the tenant %s", name, tenant);
    Volume volume;
    TRY(volume_find(tenant, name, &volume, err));
    TRY(volume_open_save(&volume, &save, err));
    _peer_message_ PeerMessage message = {json_pack(
        "{ss, ss, ss, sI, ss, ss, s[]}", "id", volume.id, "tenant", tenant, "name", name, "size",
        (json_int_t)volume.size, "created", volume.created.text, "secret", volume.secret.text, "files")};
    TRY(shared_file_add(&(SharedFile){"save", save.file}, json_object_get(message.body, "files"),
                        &message.bytes, err));
    return add_with_files(export, "volume", user, &message, err);
}

static int add_each(Export *export, void (*list_tenants)(Strv *), void (*list_names)(const char *, Strv *),
                    int (*add)(Export *, const char *tenant, const char *name, Error *), Error *err) {
    _strv_ Strv tenants = {};
    list_tenants(&tenants);
    FOR_EACH_OF(tenant, tenants.items, tenants.count) {
        _strv_ Strv names = {};
        list_names(*tenant, &names);
        FOR_EACH_OF(name, names.items, names.count)
            TRY(add(export, *tenant, *name, err));
    }
    return 0;
}

/* On one machine, forks share a budget through links to one file. */
static const char *family_of(Export *export, const Sandbox *sandbox) {
    const struct stat status = part_stat(&sandbox->folder, PART_SPENT);
    const Folder inode = folder_at("%ju", (uintmax_t)status.st_ino);
    if (status.st_nlink < 2)
        return sandbox_id(sandbox);
    json_object_update_missing_new(export->families, json_pack("{ss}", inode.path, sandbox_id(sandbox)));
    return json_text(export->families, inode.path);
}

static json_t *describe_sandbox(Export *export, const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    const ResourceShare share = sandbox_share(sandbox);
    const BudgetUsage usage = store_read_budget_usage(&sandbox->folder);
    json_t *spent = json_array();
    FOR_EACH(count, usage.of)
        json_array_append_new(spent, json_integer((json_int_t)MIN(*count, INT64_MAX)));
    return json_pack(
        "{ss, ss, ss, ss, ss, ss, sI, sI, so*, so, so, so, so, s[]}", "id", sandbox_id(sandbox), "tenant",
        spec->tenant, "key", spec->key, "family", family_of(export, sandbox), "idempotency_key",
        spec->idempotency_key, "request_digest", spec->request_digest, "disk",
        (json_int_t)share.promised.of[RESOURCE_DISK], "suspension", (json_int_t)share.suspensions, "expires",
        sandbox_removal_time(sandbox), "secrets", json_from_strv(&spec->policy->secrets), "volumes",
        volume_mounts_to_json(&spec->volumes, true), "spent", spent, "view", sandbox_view(sandbox), "files");
}

static int add_sandbox(Export *export, const Sandbox *sandbox, Error *err) {
    _free_ char *user = xasprintf("the sandbox %s", sandbox_id(sandbox));
    if (sandbox->state == SANDBOX_REMOVED)
        return 0;
    if (sandbox->state != SANDBOX_SUSPENDED || !folder_has(&sandbox->folder, PART_SAVE))
        return fail(err, -EAGAIN, "%s has changed meanwhile; try again", user);

    _peer_message_ PeerMessage message = {describe_sandbox(export, sandbox)};
    json_t *list = json_object_get(message.body, "files");
    json_auto_t *spec = spec_to_json(&sandbox->spec);
    _shared_files_ SharedFiles files = {};
    _buf_ Buf text = {};
    json_append(&text, spec);
    file_list_add(list, &message.bytes, part_names[PART_RECORD], buf_str(&text));
    TRY(shared_files_open(&sandbox->folder, &files, err));
    ARRAY_FOR_EACH(file, &files)
        TRY(shared_file_add(file, list, &message.bytes, err));
    return add_with_files(export, "sandbox", user, &message, err);
}

/* Returns 0 if there was nothing left of the first `count` records. */
static int add_chunk(Export *export, AuditReader *reader, uint64_t count, Error *err) {
    const AuditHead start = reader->head;
    json_auto_t *lengths = json_array();
    _buf_ Buf records = {};
    for (Str record; reader->head.count < count && buf_len(&records) < CHUNK_SIZE &&
                     TRY(audit_reader_take(reader, &record, err));) {
        json_array_append_new(lengths, json_integer((json_int_t)record.len));
        buf_append(&records, record);
    }
    if (buf_len(&records) == 0)
        return 0;
    return home_export_write(export->file, "chunk",
                             json_pack("{ss, sI, ss, sO}", "id", reader->id, "count", (json_int_t)start.count,
                                       "hash", start.hash.hex, "lengths", lengths),
                             buf_str(&records), err)
               ?: 1;
}

/* The head is the one that was sealed, so a log that has been edited fails its check in the fleet too. */
static int add_log(Export *export, const json_t *row, Error *err) {
    const char *id = json_text(row, "id");
    json_auto_t *verdict = NULL;
    _audit_reader_ AuditReader reader;
    int r = audit_reader_open(id, &reader, err);
    TRY(r == -ENOENT ? 0 : r);
    TRY(home_export_write(export->file, "log", json_copy((json_t *)row), STR(""), err));
    while (r == 0 && TRY(add_chunk(export, &reader, json_u64(row, "count"), err))) {
    }
    TRY(audit_chain_verify(export->database, id, &verdict, err));
    if (json_flag(verdict, "intact"))
        return 0;
    return home_export_write(
        export->file, "warning",
        json_pack("{so}", "message",
                  json_sprintf("the audit log of %s is not intact: %s", id, json_text(verdict, "problem"))),
        STR(""), err);
}

static int add_logs(Export *export, Error *err) {
    _strv_ Strv unsealed = {};
    json_auto_t *rows = NULL;
    TRY(audit_chain_list_unsealed(export->database, &unsealed, err));
    FOR_EACH_OF(id, unsealed.items, unsealed.count)
        while (TRY(audit_chain_extend(export->database, *id, &(uint64_t){0}, err))) {
        }
    TRY(database_query(
        export->database,
        "SELECT id, tenant, name, removed, audit_count AS count, audit_length AS length, "
        "audit_hash AS hash, iif(json_valid(spec), json_extract(spec, '$.key'), NULL) AS key, "
        "iif(json_valid(spec), json_extract(spec, '$.created'), NULL) AS created FROM sandboxes",
        NULL, &rows, err));
    for (size_t i = 0; i < json_array_size(rows); i++)
        TRY(add_log(export, json_array_get(rows, i), err));
    return 0;
}

static int add_oversight(Export *export, Error *err) {
    json_auto_t *acts = NULL, *subscriptions = NULL;
    TRY(database_query(export->database, "SELECT * FROM admin_log ORDER BY tenant, count", NULL, &acts, err));
    TRY(store_list_subscriptions(export->database, NULL, &subscriptions, err));
    for (size_t i = 0; i < json_array_size(acts); i++)
        TRY(home_export_write(export->file, "act", json_incref(json_array_get(acts, i)), STR(""), err));
    for (size_t i = 0; i < json_array_size(subscriptions); i++)
        TRY(home_export_write(export->file, "subscription", json_incref(json_array_get(subscriptions, i)),
                              STR(""), err));
    return 0;
}

/* The volumes come before the sandboxes that mount them. */
int export_records(sqlite3 *database, const ExportedSandboxes *sandboxes, int file, Error *err) {
    json_auto_t *objects = json_object(), *families = json_object(), *copies = json_object();
    Export export = {database, file, objects, families, copies};
    TRY(add_keys(&export, err));
    TRY(add_each(&export, list_tenants_with_templates, template_list_names, add_template, err));
    TRY(add_each(&export, volumes_list_tenants, volumes_list_names, add_volume, err));
    ARRAY_FOR_EACH(sandbox, sandboxes)
        TRY(add_sandbox(&export, *sandbox, err));
    return add_logs(&export, err) ?: add_oversight(&export, err);
}
