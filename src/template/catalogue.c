#include "template/catalogue.h"

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "image/stock.h"
#include "node/admission.h"
#include "sandbox/images.h"
#include "sandbox/move_to_store.h"
#include "sandbox/saves.h"
#include "sandbox/template_snapshot.h"
#include "store/collector.h"
#include "store/old_saves.h"
#include "store/save_v1.h"
#include "store/state_folder.h"

/* Held while a template's folder is replaced or removed. */
static Lock changing;

static Folder folder_of(const char *tenant, const TemplateName *name) {
    return tenant_template_folder(tenant, name->name, name->tag);
}

int catalogue_parse_name(const char *text, TemplateName *ret, Error *err) {
    TRY(template_name_parse(text, ret, err));
    if (stock_find(ret->name) || path_exists(folder_at(HOME_TEMPLATES "/%s", ret->name).path))
        return fail(err, -EACCES, "the template \"%s\" is common to all tenants, and stays; name another",
                    ret->name);
    return 0;
}

int catalogue_check(const char *tenant, const char *name, TemplateName *ret, Error *err) {
    _strv_ Strv names = {};
    TRY(catalogue_parse_name(name, ret, err));
    template_list_names(tenant, &names);
    if (names.count >= MAX_TEMPLATES && !path_exists(folder_of(tenant, ret).path))
        return catalogue_is_full(err);
    return 0;
}

int catalogue_is_full(Error *err) {
    return fail(err, ERR_LIMIT_REACHED, "the tenant has %d templates already; remove one", MAX_TEMPLATES);
}

/* A template's snapshots contain its data, so they are deleted once no name refers to it. */
static void discard_snapshots(const char *tenant, const Template *former) {
    _strv_ Strv names = {};
    template_list_names(tenant, &names);
    for (size_t i = 0; i < names.count; i++) {
        _template_ Template other = TEMPLATE_CLOSED;
        if (template_open(tenant, names.items[i], &other, NULL) == 0 && !other.is_common &&
            streq(template_digest(&other), template_digest(former)))
            return;
    }
    if (former->settings)
        template_snapshots_discard(tenant, former);
    collector_request();
}

static int write_settings(void *argument) {
    const char *const *texts = argument;
    return write_file_atomically(texts[0], str_from(texts[1]), 0600);
}

static int finish_draft(const json_t *settings, const Folder *draft, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, settings);
    Folder file = folder_at("%s/" TEMPLATE_SETTINGS, draft->path);
    int r = fiber_offload(write_settings, (const char *[]){file.path, buf_cstr(&text)});
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", home_path());
    image_release(draft);
    return 0;
}

static int replace_folder(const char *tenant, const Folder *draft, const Folder *folder, Template *former,
                          Error *err) {
    _locked_ Lock *held = lock_hold(&changing);
    template_open(tenant, strrchr(folder->path, '/') + 1, former, NULL);
    return folder_commit(draft, folder, err);
}

int catalogue_publish(const char *tenant, const TemplateName *name, const json_t *settings,
                      const Folder *draft, Error *err) {
    const Folder folder = folder_of(tenant, name);
    _template_ Template former = TEMPLATE_CLOSED;
    TRY(finish_draft(settings, draft, err));
    TRY(replace_folder(tenant, draft, &folder, &former, err));
    discard_snapshots(tenant, &former);
    return 0;
}

static int store_draft(const Config *config, const char *tenant, const Folder *draft, Transfer *transfer,
                       Error *err) {
    return image_store(config, draft, tenant, transfer, err)
               ?: old_saves_convert(config, draft, tenant, transfer, err);
}

typedef struct {
    const char *checkpoint;
    bool with_memory;
    Folder draft;
    Save *save;
    json_t *settings;
} SaveJob;

static json_t *settings_for(const SandboxSpec *spec, const Save *save, bool with_memory) {
    json_t *platform =
        json_copy(with_memory ? json_object_get(save->manifest, "platform") : NULL) ?: json_object();
    json_object_del(platform, "guest_kernel");
    json_t *settings = json_pack(
        "{si, ss, ss*, sO, sI, sI, sI, so}", "version", TEMPLATE_VERSION, "user", spec->user, "workdir",
        *spec->workdir ? spec->workdir : NULL, "env", spec->env, "cpus", (json_int_t)spec->size.cpus,
        "memory", (json_int_t)spec->size.memory, "disk", (json_int_t)spec->size.disk, "platform", platform);
    template_set_digest(settings, save->digest.hex);
    return settings;
}

static int fill_draft(Sandbox *sandbox, void *argument, Error *err) {
    SaveJob *job = argument;
    Save *save = job->save;
    if (job->checkpoint) {
        TRY(sandbox_open_save(sandbox, job->checkpoint, save, err));
        TRY(part_link(&job->draft, PART_SAVE, save->file, err));
    } else {
        TRY(sandbox_save(sandbox, SAVE_CHECKPOINT, &job->draft, save, err));
    }
    TRY(save->version == 1 ? save_v1_link_bases(&sandbox->folder, &job->draft, err) : 0);
    TRY(sandbox_share_parts(sandbox, &job->draft, err));
    job->settings = settings_for(&sandbox->spec, save, job->with_memory);
    json_object_set_new(job->settings, "origin", json_string(sandbox_id(sandbox)));
    return 0;
}

int catalogue_save(Sandbox *sandbox, const char *checkpoint, bool with_memory, const char *name, Error *err) {
    const char *tenant = sandbox->spec.tenant;
    _draft_ Folder draft = {};
    TemplateName label;
    TRY(catalogue_check(tenant, name, &label, err));
    TRY(admission_to_store(sandbox->node, tenant, err));
    TRY(draft_new(&draft, err));
    _save_ Save save = SAVE_CLOSED;
    SaveJob job = {checkpoint, with_memory, draft, &save};
    TRY(sandbox_perform(sandbox, fill_draft, &job, err));
    json_auto_t *settings = job.settings;
    TRY(store_draft(sandbox->host->config, tenant, &draft, NULL, err));
    return catalogue_publish(tenant, &label, settings, &draft, err);
}

/* Makes a draft with the template's files. */
static int copy_template(const Config *config, const char *tenant, const Template *template, Folder *draft,
                         Error *err) {
    const Folder folder = folder_at("%s", template->folder);
    _files_ Files files = FILES_CLOSED;
    _save_ Save held = SAVE_CLOSED;
    TRY(files_open(&folder, &files, err));
    TRY(files.of[PART_SAVE] < 0
            ? 0
            : save_open(fcntl(files.of[PART_SAVE], F_DUPFD_CLOEXEC, 0), "its save", &held, err));
    TRY(draft_new(draft, err));
    for (Part part = 0; part < PART_COUNT; part++)
        if (files.of[part] >= 0 && part != PART_IMAGE && part != PART_IMAGE_SAVE)
            TRY(part_link(draft, part, files.of[part], err));
    TRY(image_share(draft, template->image, template->image_save, err));
    return store_draft(config, tenant, draft, NULL, err);
}

int catalogue_tag(const Config *config, const char *tenant, const char *source, const char *name,
                  Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _draft_ Folder draft = {};
    TemplateName label;
    TRY(catalogue_check(tenant, name, &label, err));
    TRY(template_open(tenant, source, &template, err));
    TRY(copy_template(config, tenant, &template, &draft, err));
    return catalogue_publish(tenant, &label, template.settings, &draft, err);
}

int catalogue_move_to_store(const Config *config, const char *tenant, const char *name, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _draft_ Folder draft = {};
    _strv_ Strv old = {};
    if (template_open(tenant, name, &template, NULL) < 0 || template.is_common)
        return 0;
    const Folder folder = folder_of(tenant, &template.label);
    old_saves_list(&folder, &old);
    if (template.image < 0 && old.count == 0)
        return 0;
    _close_ int original = open_folder(AT_FDCWD, folder.path);
    int r =
        copy_template(config, tenant, &template, &draft, err) ?: finish_draft(template.settings, &draft, err);

    _locked_ Lock *held = lock_hold(&changing);
    struct stat before, now;
    if (fstat(original, &before) < 0 || stat(folder.path, &now) < 0 || !is_same_inode(&before, &now))
        return 0; /* it has been replaced or removed meanwhile */
    r = r ?: folder_commit(&draft, &folder, err);
    collector_request();
    return r < 0 && r != ERR_DAMAGED ? fail_context(err, r, "cannot move the template \"%s\"", name) : 0;
}

static int take_out(const Folder *folder, Folder *draft, Error *err) {
    _locked_ Lock *held = lock_hold(&changing);
    return folder_move_to_drafts(folder, draft, err);
}

int catalogue_remove(const char *tenant, const char *name, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _draft_ Folder draft = {};
    TemplateName label;
    TRY(catalogue_parse_name(name, &label, err));
    int r = template_open(tenant, name, &template, err);
    TRY(r == -ENOENT ? r : 0); /* a damaged one can be removed */
    Folder folder = folder_of(tenant, &label);
    TRY(take_out(&folder, &draft, err));
    discard_snapshots(tenant, &template);
    return 0;
}

json_t *template_describe(const Template *template) {
    static const char *const as_stored[] = {"digest", "created", "user", "workdir", "start", "ready"};
    VmSize size = template_size(template);
    json_t *description =
        json_pack("{ss, ss, sb, sb, sI, sI, sI}", "name", template->label.name, "tag", template->label.tag,
                  "common", template->is_common, "saved", template_is_saved(template), "cpus",
                  (json_int_t)size.cpus, "memory", (json_int_t)size.memory, "disk", (json_int_t)size.disk);
    FOR_EACH(key, as_stored)
        json_object_set(description, *key, json_object_get(template->settings, *key));
    return description;
}
