#include "sandbox/saves.h"

#include "sandbox/cold_boot.h"
#include "sandbox/failure_point.h"
#include "sandbox/host_calls.h"
#include "store/audit_log.h"
#include "store/checkpoints.h"
#include "vmm/platform.h"

static const char *const kind_names[] = {"suspension", "checkpoint", "automatic"};

static int fetch_key(Save *save, const char *tenant, bool is_new, Error *err) {
    json_auto_t *reply = NULL;
    if (!json_is_true(json_object_get(save->manifest, "encrypted")))
        return 0;
    TRY(vault_ask("save.key", tenant, NULL,
                  json_pack("{ss, sb}", "salt", json_text(save->manifest, "salt"), "create", is_new), &reply,
                  err));
    if (base64_decode(&save->key, str_from(json_text(reply, "key"))) < 0 ||
        buf_len(&save->key) != PACK_KEY_SIZE)
        return fail(err, -EIO, "the vault returned no key for the save; restart the server");
    return 0;
}

int save_unlock(Save *save, const char *tenant, Error *err) {
    return fetch_key(save, tenant, false, err);
}

static int save_live(Sandbox *sandbox, SaveKind kind, const Folder *draft, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    _save_ Save save = SAVE_CLOSED;
    _capture_ Capture capture = CAPTURE_CLOSED;
    save.manifest = json_pack("{ss, ss, sI, sb, ss}", "kind", kind_names[kind], "sandbox",
                              sandbox_id(sandbox), "cpus", (json_int_t)spec->size.cpus, "encrypted",
                              sandbox->host->config->encrypt_saves, "salt", random_hex(16).text);
    TRY(fetch_key(&save, spec->tenant, true, err));
    TRY(capture_take(sandbox, CAPTURE_FLUSHES | (kind == SAVE_SUSPENSION ? CAPTURE_STAYS_FROZEN : 0), draft,
                     &capture, err));

    json_t *platform = json_copy(spec->platform) ?: json_object();
    json_object_set_new(platform, "guest_kernel", json_sanitized(str_from(sandbox->identity.kernel)));
    json_object_update_new(save.manifest,
                           json_pack("{ss, sf, so}", "created", timestamp_now().text, "paused_seconds",
                                     (double)capture.pause / SEC, "platform", platform));
    TRY(save_write(&save, capture.parts, &capture.files, draft, err));
    FAILURE_POINT("save.written");
    return part_remove(draft, PART_DISK, err);
}

int sandbox_save(Sandbox *sandbox, SaveKind kind, const Folder *draft, Error *err) {
    if (sandbox->state == SANDBOX_FAILED)
        return sandbox_has_failed(sandbox, err);
    if (sandbox_is_live(sandbox))
        return save_live(sandbox, kind, draft, err);
    _save_ Save save = SAVE_CLOSED;
    TRY(sandbox_open_save(sandbox, NULL, &save, err));
    return part_link(draft, PART_SAVE, save.file, err);
}

int sandbox_open_save(const Sandbox *sandbox, const char *checkpoint, Save *ret, Error *err) {
    if (checkpoint)
        return checkpoint_open(&sandbox->folder, checkpoint, ret, err);
    _buf_ Buf name = {};
    buf_printf(&name, "the suspended state of %s (%s)", sandbox_id(sandbox),
               part_path(&sandbox->folder, PART_SAVE).path);
    return save_open(part_open_readonly(&sandbox->folder, PART_SAVE), buf_cstr(&name), ret, err);
}

int save_cannot_be_restored(const Save *save, Error *err) {
    Error why = *err;
    return fail(err, ERR_INCOMPATIBLE,
                "%s cannot be restored: %.400s; add --boot to `airlock resume` or `airlock rollback`, which "
                "keeps its files but not its processes",
                save->name, why.message);
}

int sandbox_stage(const Sandbox *sandbox, Save *save, bool boot, const Folder *draft, Error *err) {
    const VmmDriver *driver = sandbox->host->driver;
    json_auto_t *settings = json_pack("{ss}", "user", sandbox->spec.user);
    _files_ Files own = FILES_CLOSED;
    TRY(files_open(&sandbox->folder, &own, err));
    if (save) {
        int r = boot ? 0 : platform_check_now(json_object_get(save->manifest, "platform"), driver, err);
        TRY(r == ERR_INCOMPATIBLE ? save_cannot_be_restored(save, err) : r);
        TRY(save_unlock(save, sandbox->spec.tenant, err));
        TRY(save_unpack(save, &own, boot, draft, err));
    } else {
        TRY(part_copy(draft, PART_DISK, layers_of(own.of[PART_DISK]), err));
    }
    int r = boot
                ? cold_boot(&(ColdBoot){driver, sandbox->spec.size, own.of[PART_IMAGE], settings}, draft, err)
                : 0;
    FAILURE_POINT("save.unpacked");
    return r < 0 ? fail_context(err, r, "cannot boot the sandbox's disk") : 0;
}

int sandbox_share_parts(const Sandbox *sandbox, const Folder *draft, Error *err) {
    _files_ Files own = FILES_CLOSED;
    TRY(files_open(&sandbox->folder, &own, err));
    TRY(link_image(draft, own.of[PART_IMAGE], err));
    TRY(part_link(draft, PART_BASE_DISK, own.of[PART_BASE_DISK], err));
    TRY(part_link(draft, PART_BASE_MEMORY, own.of[PART_BASE_MEMORY], err));
    return part_copy(draft, PART_NAMES, layers_of(own.of[PART_NAMES]), err);
}

int sandbox_flush_state(Sandbox *sandbox, Error *err) {
    sandbox->saves = saves_size(&sandbox->folder);
    TRY(part_flush(&sandbox->folder, PART_NAMES, err));
    TRY(part_flush(&sandbox->folder, PART_SPENT, err));
    TRY(part_flush(&sandbox->folder, PART_COOKIES, err));
    TRY(audit_log_flush(sandbox_id(sandbox), err));
    return database_flush(sandbox->host->database, err);
}
