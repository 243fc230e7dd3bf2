#include "sandbox/templates.h"

#include "base/fs.h"
#include "base/home.h"
#include "sandbox/admission.h"
#include "sandbox/owner.h"
#include "sandbox/saving.h"
#include "store/snapshots.h"

enum {
    MAX_TEMPLATES = 256
};

typedef struct {
    const char *checkpoint;
    Folder draft;
} Making;

static int write_now(void *argument) {
    const char *const *texts = argument;
    return write_file_atomically(texts[0], str_from(texts[1]), 0600);
}

static int write_settings(const Sandbox *sandbox, const Save *save, const Folder *draft, Error *err) {
    const SandboxSpec *spec = &sandbox->spec;
    json_auto_t *platform = json_copy(json_object_get(save->manifest, "platform"));
    json_object_del(platform, "guest_kernel");
    json_auto_t *settings =
        json_pack("{si, ss, ss, ss, sO, sI, sI, sI, sO*}", "version", TEMPLATE_VERSION, "id",
                  random_hex(8).text, "created", timestamp_now().text, "user", spec->user, "env", spec->env,
                  "cpus", (json_int_t)spec->size.cpus, "memory", (json_int_t)spec->size.memory, "disk",
                  (json_int_t)spec->size.disk, "platform", platform);
    _buf_ Buf text = {};
    json_append(&text, settings);
    Folder file = folder_at("%s/" TEMPLATE_SETTINGS, draft->path);
    int r = fiber_offload(write_now, (const char *[]){file.path, buf_cstr(&text)});
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
}

static int make(Sandbox *sandbox, void *argument, Error *err) {
    const Making *making = argument;
    _save_ Save save = SAVE_CLOSED;
    if (making->checkpoint) {
        TRY(sandbox_open_save(sandbox, making->checkpoint, &save, err));
        TRY(part_link(&making->draft, PART_SAVE, save.file, err));
    } else {
        TRY(sandbox_save(sandbox, SAVE_CHECKPOINT, &making->draft, err));
        int file = TRY(part_open(&making->draft, PART_SAVE, err));
        TRY(save_open(file, "the sandbox's save", &save, err));
    }
    TRY(sandbox_share_parts(sandbox, &making->draft, err));
    return write_settings(sandbox, &save, &making->draft, err);
}

static int check_own(const char *name, Error *err) {
    TRY(template_name_check(name, err));
    if (streq(name, "base") || path_exists(folder_at(HOME_TEMPLATES "/%s", name).path))
        return fail(err, -EACCES, "the template \"%s\" is common to all tenants, and stays; name another",
                    name);
    return 0;
}

/* Its snapshots hold what it held, so they go with it. */
static void discard_snapshots(const Template *template) {
    const char *id = json_text(template->settings, "id");
    if (*id)
        snapshots_discard(id);
}

int template_save(Sandbox *sandbox, const char *checkpoint, const char *name, Error *err) {
    const char *tenant = sandbox->spec.tenant;
    _strv_ Strv names = {};
    TRY(check_own(name, err));
    templates_list(tenant, &names);
    if (names.count >= MAX_TEMPLATES && !strv_contains(&names, name))
        return fail(err, -ERANGE, "the tenant has %d templates already; remove one", MAX_TEMPLATES);
    TRY(admission_to_save(sandbox, err));

    _draft_ Folder draft = {};
    TRY(draft_new(&draft, err));
    TRY(sandbox_perform(sandbox, make, &(Making){checkpoint, draft}, err));

    _template_ Template former = TEMPLATE_CLOSED;
    Folder folder = folder_at(HOME_TENANT_TEMPLATES "/%s/%s", tenant, name);
    template_open(tenant, name, &former, NULL);
    TRY(folder_commit(&draft, &folder, err));
    discard_snapshots(&former);
    return 0;
}

int template_remove(const char *tenant, const char *name, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _draft_ Folder draft = {};
    TRY(check_own(name, err));
    int r = template_open(tenant, name, &template, err);
    TRY(r == -ENOENT ? r : 0); /* a damaged one can be removed */
    Folder folder = folder_at(HOME_TENANT_TEMPLATES "/%s/%s", tenant, name);
    TRY(folder_withdraw(&folder, &draft, err));
    discard_snapshots(&template);
    return 0;
}

json_t *template_describe(const Template *template) {
    VmSize size = template_size(template);
    return json_pack("{ss, sb, sO?, ss, sI, sI, sI}", "name", template->name, "common", template->is_common,
                     "created", json_object_get(template->settings, "created"), "user",
                     json_text(template->settings, "user"), "cpus", (json_int_t)size.cpus, "memory",
                     (json_int_t)size.memory, "disk", (json_int_t)size.disk);
}
