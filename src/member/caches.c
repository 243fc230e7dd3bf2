#include "member/caches.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "member/shared_files.h"
#include "protocol/uplink.h"
#include "sandbox/images.h"
#include "sandbox/save_keys.h"
#include "store/collector.h"
#include "store/snapshot_cache.h"
#include "store/state_folder.h"
#include "template/catalogue.h"

/* Each is held from a fetch until its result is in place, so that an older copy never replaces a newer. */
static Lock changing_templates, changing_volumes;

static bool is_stock(const char *owner) {
    return streq(owner, INSTALLATION_KEY);
}

static int parse_template(const json_t *template, TemplateName *ret, Error *err) {
    _free_ char *name = xasprintf("%s:%s", json_text(template, "name"), json_text(template, "tag"));
    const char *owner = json_text(template, "owner");
    TRY(is_stock(owner) ? 0 : tenant_name_check(str_from(owner), err));
    return template_name_parse(name, ret, err);
}

static bool has_template(const json_t *wanted, const TemplateName *label) {
    const char *owner = json_text(wanted, "owner");
    const Folder folder = tenant_template_folder(owner, label->name, label->tag);
    _template_ Template template = TEMPLATE_CLOSED;
    return path_exists(folder.path) &&
           template_open(owner, strrchr(folder.path, '/') + 1, &template, NULL) == 0 &&
           streq(template_digest(&template), json_text(wanted, "digest"));
}

int caches_get_template(const json_t *template, TemplateFetch fetch, void *context, Error *err) {
    TemplateName label;
    TRY(parse_template(template, &label, err));
    if (has_template(template, &label))
        return 0;
    TRY(lock_acquire(&changing_templates, NEVER));
    _locked_ Lock *held = &changing_templates;
    if (has_template(template, &label))
        return 0;

    _peer_message_ PeerMessage fetched = {};
    _hold_ Hold *hold = hold_new();
    _draft_ Folder draft = {};
    TRY(fetch(context, template, &fetched, err));
    TRY(draft_new(&draft, err));
    TRY(shared_files_write(json_object_get(fetched.body, "files"), buf_str(&fetched.bytes), hold, &draft,
                           err));
    return catalogue_publish(json_text(template, "owner"), &label, json_object_get(fetched.body, "settings"),
                             &draft, err);
}

static int read_template(const Folder *folder, json_t *settings, PeerMessage *ret, Error *err) {
    _shared_files_ SharedFiles files = {};
    TRY(shared_files_open(folder, &files, err));
    ret->body = json_pack("{sO, s[]}", "settings", settings, "files");
    ARRAY_FOR_EACH(file, &files)
        TRY(shared_file_add(file, json_object_get(ret->body, "files"), &ret->bytes, err));
    return 0;
}

int caches_read_template(const char *owner, const char *name, PeerMessage *ret, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    TRY(template_open(owner, name, &template, err));
    const Folder folder = folder_at("%s", template.folder);
    return read_template(&folder, template.settings, ret, err);
}

/* If so, the node's copy may be ahead of the fleet's. */
static bool is_written_here(const Member *member, const char *id) {
    const Placement *placement;
    LIST_FOREACH(placement, &member->placements, link) {
        if (!placement->has_fresh_volumes || placement->is_over)
            continue;
        const VolumeMounts *mounts = &placement->sandbox->spec.volumes;
        FOR_EACH_OF(mount, mounts->items, mounts->count)
            if (!mount->read_only && streq(mount->id, id))
                return true;
    }
    return false;
}

/* The node has no need of a volume's secret, so its copy gets another. */
static int parse_volume(const char *tenant, const json_t *entry, Volume *ret, Error *err) {
    TRY(tenant_name_check(str_from(tenant), err)
            ?: volume_name_check(str_from(json_text(entry, "volume")), err));
    *ret = volume_new(tenant, json_text(entry, "volume"), json_u64(entry, "size"));
    Str id = str_from(json_text(entry, "id"));
    return str_is_word(id, "") && STR_COPY(ret->id, id) ? 0
                                                        : fail(err, -EBADMSG, "that is not a volume's id");
}

static int install_volume(const Volume *volume, json_t *entry, Str bytes, Error *err) {
    json_auto_t *files = json_pack("[O]", entry);
    _hold_ Hold *hold = hold_new();
    _draft_ Folder draft = {};
    _save_ Save wanted = SAVE_CLOSED, present = SAVE_CLOSED;
    Volume cached;
    Str content;
    TRY(file_list_read(entry, bytes, &content, err) ?: save_parse(content, &wanted, err));
    int r = volume_find(volume->tenant, volume->name, &cached, NULL);
    bool is_same = r == 0 && streq(cached.id, volume->id);
    if (is_same && volume_open_save(&cached, &present, NULL) == 0 &&
        streq(present.digest.hex, wanted.digest.hex))
        return 0;
    TRY(is_same || r == -ENOENT ? 0 : volume_remove(volume->tenant, volume->name, err));
    TRY(draft_new(&draft, err));
    TRY(shared_files_write(files, bytes, hold, &draft, err));
    return is_same ? volume_commit(&cached, &draft, err) : volume_add(volume, &draft, err);
}

int caches_refresh_volumes(Placement *placement, Error *err) {
    SandboxSpec *spec = &placement->sandbox->spec;
    _peer_message_ PeerMessage fetched = {};
    if (spec->volumes.count == 0)
        return 0;
    TRY(lock_acquire(&changing_volumes, NEVER));
    _locked_ Lock *held = &changing_volumes;
    TRY(uplink_call(
        "server.volumes",
        &(PeerMessage){json_pack("{ss, sI}", "id", placement->id, "epoch", (json_int_t)placement->epoch)},
        &fetched, UPLINK_TIMEOUT, err));

    const json_t *list = json_object_get(fetched.body, "volumes");
    FOR_EACH_OF(mount, spec->volumes.items, spec->volumes.count) {
        size_t i = 0;
        while (i < json_array_size(list) && !streq(json_text(json_array_get(list, i), "volume"), mount->name))
            i++;
        Volume volume;
        if (i == json_array_size(list))
            return no_such_volume(mount->name, err);
        TRY(parse_volume(spec->tenant, json_array_get(list, i), &volume, err));
        if (!is_written_here(placement->member, volume.id))
            TRY(install_volume(&volume, json_array_get(list, i), buf_str(&fetched.bytes), err));
        STR_COPY(mount->id, str_from(volume.id));
        mount->size = volume.size;
    }
    placement->has_fresh_volumes = true;
    spec->volumes_epoch = placement->epoch;
    return 0;
}

/* The disk is flushed now, as a resume would have to do that while the guest is stopped. */
static int unpack_ahead(const Folder *from, Part part, const char *tenant, const Files *near, Folder *draft,
                        Error *err) {
    _save_ Save save = SAVE_CLOSED;
    TRY(save_open(part_open_readonly(from, part), "a save that was sent ahead", &save, err));
    TRY(save_unlock(&save, tenant, err));
    TRY(work_draft_new(draft, err));
    TRY(save_unpack(&save, NULL, near, part != PART_AHEAD, draft, err));
    return part_flush(draft, PART_DISK, err);
}

static int prefetch_volume(const Config *config, const char *tenant, json_t *entry, Str bytes, Error *err) {
    json_auto_t *files = json_pack("[O]", entry);
    _hold_ Hold *hold = hold_new();
    _draft_ Folder draft = {}, snapshot = {};
    _files_ Files near = FILES_CLOSED;
    Volume volume;
    TRY(parse_volume(tenant, entry, &volume, err));
    TRY(draft_new(&draft, err));
    TRY(shared_files_write(files, bytes, hold, &draft, err));
    volume_cache_open(&volume, &near);
    TRY(unpack_ahead(&draft, PART_SAVE, tenant, &near, &snapshot, err));
    volume_cache_put(&volume, &snapshot, snapshot_cache_limit(config));
    return 0;
}

int caches_prefetch(const Member *member, const PeerMessage *message, Error *err) {
    const Config *config = member->node->config;
    const char *id = json_text(message->body, "id"), *tenant = json_text(message->body, "tenant");
    const json_t *volumes = json_object_get(message->body, "volumes");
    _hold_ Hold *hold = hold_new();
    _draft_ Folder draft = {}, snapshot = {};
    _files_ Files near = FILES_CLOSED;
    TRY(str_is_word(str_from(id), "") ? draft_new(&draft, err) : -EINVAL);
    TRY(shared_files_write(json_object_get(message->body, "files"), buf_str(&message->bytes), hold, &draft,
                           err));
    _close_ int image = TRY(image_get(&draft, NULL, err));
    snapshot_cache_open(id, &near);
    TRY(unpack_ahead(&draft, PART_AHEAD, tenant, &near, &snapshot, err));
    snapshot_cache_put(id, &snapshot, snapshot_cache_limit(config));
    for (size_t i = 0; i < json_array_size(volumes); i++)
        TRY(prefetch_volume(config, tenant, json_array_get(volumes, i), buf_str(&message->bytes), err));
    return 0;
}

static void list_templates(const char *owner, json_t *list) {
    _strv_ Strv names = {};
    list_folder(AT_FDCWD, tenant_templates_folder(owner).path, &names);
    FOR_EACH_OF(name, names.items, names.count) {
        _template_ Template template = TEMPLATE_CLOSED;
        if (template_open(owner, *name, &template, NULL) == 0)
            json_array_append_new(list,
                                  json_pack("{ss, ss, ss, ss}", "owner", owner, "name", template.label.name,
                                            "tag", template.label.tag, "digest", template_digest(&template)));
    }
}

static void list_volumes(const char *tenant, json_t *list) {
    _strv_ Strv names = {};
    Volume volume;
    volumes_list_names(tenant, &names);
    FOR_EACH_OF(name, names.items, names.count)
        if (volume_find(tenant, *name, &volume, NULL) == 0)
            json_array_append_new(
                list, json_pack("{ss, ss, ss}", "tenant", tenant, "name", *name, "id", volume.id));
}

json_t *caches_describe(void) {
    json_t *templates = json_array(), *volumes = json_array(), *own_stock = json_array();
    _strv_ Strv owners = {}, tenants = {}, saves = {};
    _stock_images_ StockImages stock = stock_images_list();
    list_tenants_with_templates(&owners);
    FOR_EACH_OF(owner, owners.items, owners.count)
        list_templates(*owner, templates);
    volumes_list_tenants(&tenants);
    FOR_EACH_OF(tenant, tenants.items, tenants.count)
        list_volumes(*tenant, volumes);
    ARRAY_FOR_EACH(image, &stock)
        json_array_append_new(own_stock, json_string(image->name));
    snapshot_cache_list(&saves);
    return json_pack("{so, so, so, so}", "templates", templates, "volumes", volumes, "saves",
                     json_from_strv(&saves), "own_stock", own_stock);
}

static void drop_template(const Member *member, const json_t *template) {
    _locked_ Lock *held = lock_hold(&changing_templates);
    const char *owner = json_text(template, "owner");
    TemplateName label;
    if (member->n_template_users > 0 || parse_template(template, &label, NULL) < 0 ||
        !has_template(template, &label))
        return;
    const Folder folder = tenant_template_folder(owner, label.name, label.tag);
    if (is_stock(owner))
        folder_remove(&folder, NULL);
    else
        catalogue_remove(owner, strrchr(folder.path, '/') + 1, NULL);
}

static void drop_volume(const json_t *entry) {
    _locked_ Lock *held = lock_hold(&changing_volumes);
    const char *tenant = json_text(entry, "tenant"), *name = json_text(entry, "name");
    Volume volume;
    if (tenant_name_check(str_from(tenant), NULL) == 0 && volume_find(tenant, name, &volume, NULL) == 0 &&
        streq(volume.id, json_text(entry, "id")))
        volume_remove(tenant, name, NULL);
}

void caches_drop(const Member *member, const json_t *stale) {
    const json_t *templates = json_object_get(stale, "templates"),
                 *volumes = json_object_get(stale, "volumes"), *saves = json_object_get(stale, "saves");
    for (size_t i = 0; i < json_array_size(templates); i++)
        drop_template(member, json_array_get(templates, i));
    for (size_t i = 0; i < json_array_size(volumes); i++)
        drop_volume(json_array_get(volumes, i));
    for (size_t i = 0; i < json_array_size(saves); i++)
        if (str_is_word(json_str(json_array_get(saves, i)), "-"))
            snapshot_cache_remove(json_string_value(json_array_get(saves, i)));
    if (json_array_size(templates) + json_array_size(saves) > 0)
        collector_request();
}

static int fetch_stock(void *unused, const json_t *template, PeerMessage *ret, Error *err) {
    return uplink_call("server.stock", &(PeerMessage){json_deep_copy(template)}, ret, UPLINK_TIMEOUT, err);
}

static int offer_stock(const Config *config, const StockImage *stock, Error *err) {
    const Folder folder = stock_image_folder(stock->digest);
    _template_ Template template = TEMPLATE_CLOSED;
    _peer_message_ PeerMessage offer = {};
    TRY(image_store_stock(config, stock, NULL, err));
    TRY(template_open(NULL, stock->name, &template, err));
    if (!streq(template_digest(&template), stock->digest))
        return 0; /* setup has just replaced it */
    TRY(read_template(&folder, template.settings, &offer, err));
    json_object_set_new(offer.body, "name", json_string(stock->name));
    return uplink_call("server.offer_stock", &offer, NULL, UPLINK_TIMEOUT, err);
}

int caches_exchange_stock(const Member *member, const json_t *stock, Error *err) {
    _stock_images_ StockImages own = stock_images_list();
    ARRAY_FOR_EACH(image, &own) {
        size_t i = 0;
        while (i < json_array_size(stock) && !streq(json_text(json_array_get(stock, i), "name"), image->name))
            i++;
        TRY(i == json_array_size(stock) ? offer_stock(member->node->config, image, err) : 0);
    }
    for (size_t i = 0; i < json_array_size(stock); i++)
        TRY(caches_get_template(json_array_get(stock, i), fetch_stock, NULL, err));
    return 0;
}
