#include "image/template.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "crypto/primitives.h"
#include "image/stock.h"
#include "store/images.h"
#include "store/state_folder.h"

int template_name_parse(const char *text, TemplateName *ret, Error *err) {
    Str name, tag;
    if (!str_cut(str_from(text), ':', &name, &tag))
        tag = STR(DEFAULT_TAG);
    if (!str_is_word(name, "-_") || !str_is_word(tag, "-_.") || !STR_COPY(ret->name, name) ||
        !STR_COPY(ret->tag, tag))
        return fail(err, -EINVAL,
                    "\"%.100s\" cannot name a template; write NAME or NAME:TAG, each of up to 63 letters, "
                    "digits, hyphens and underscores",
                    text);
    return 0;
}

void template_list_names(const char *tenant, Strv *names) {
    const Folder own = tenant_templates_folder(tenant ?: "");
    const char *const folders[] = {HOME_TEMPLATES, tenant ? own.path : NULL};
    FOR_EACH(folder, folders) {
        _strv_ Strv found = {};
        if (*folder && list_folder(AT_FDCWD, *folder, &found) == 0 && found.count > 0)
            strv_extend(names, (const char *const *)found.items);
    }
}

int no_such_template(const char *name, const Strv *names, Error *err) {
    _buf_ Buf list = {};
    for (size_t i = 0; i < names->count; i++)
        buf_printf(&list, "%s%s", i ? ", " : "", names->items[i]);
    if (stock_find(name) && !streq(name, BASE_TEMPLATE))
        return fail(err, -ENOENT,
                    "the template \"%s\" is not built yet; run `sudo airlock setup --template %s` on the "
                    "server's host",
                    name, name);
    if (names->count == 0 || streq(name, BASE_TEMPLATE))
        return fail(err, -ENOENT,
                    "there is no template \"%.64s\"; run `sudo airlock setup` to build \"base\"", name);
    return fail(err, -ENOENT, "there is no template \"%.64s\"; give --template one of: %s", name,
                buf_cstr(&list));
}

static int missing(const char *tenant, const char *name, Error *err) {
    _strv_ Strv names = {};
    template_list_names(tenant, &names);
    return no_such_template(name, &names, err);
}

int no_such_digest(const char *reference, Error *err) {
    return fail(err, -ENOENT, "no tag leads to \"%.150s\" any more; `airlock template ls` shows the digests",
                reference);
}

static int open_by_digest(const char *tenant, const char *reference, Template *ret, Error *err) {
    const char *at = strchr(reference, '@');
    _strv_ Strv names = {};
    template_list_names(tenant, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (strchr(names.items[i], '@') || template_open(tenant, names.items[i], ret, NULL) < 0)
            continue;
        if (str_equal(str_from(ret->label.name), (Str){reference, (size_t)(at - reference)}) &&
            streq(template_digest(ret), at + 1))
            return 0;
        template_close(ret);
    }
    return no_such_digest(reference, err);
}

/* Returns false if it is damaged. */
static bool open_files(int folder, bool is_own_stock, Template *template) {
    _buf_ Buf text = {};
    if (read_file(folder, TEMPLATE_SETTINGS, 2 * MIB, &text) < 0 ||
        json_parse_stored(buf_str(&text), &template->settings, NULL) < 0)
        return false;
    const Folder stock = stock_image_folder(template_digest(template));
    template->image = image_pin(open_at(folder, TEMPLATE_IMAGE, O_RDONLY, 0));
    template->image_save = is_own_stock ? part_open_readonly(&stock, PART_IMAGE_SAVE)
                                        : open_at(folder, part_names[PART_IMAGE_SAVE], O_RDONLY, 0);
    return template->image >= 0 || template->image_save >= 0;
}

int template_open(const char *tenant, const char *name, Template *ret, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    const TemplateName *label = &template.label;
    char *path = template.folder;
    if (strchr(name, '@'))
        return open_by_digest(tenant, name, ret, err);
    if (template_name_parse(name, &template.label, NULL) < 0)
        return missing(tenant, name, err);

    snprintf(path, sizeof(template.folder), HOME_TEMPLATES "/%s", label->name);
    const Folder fleets = tenant_template_folder(INSTALLATION_KEY, label->name, label->tag);
    bool is_fleets_stock = tenant && path_exists(fleets.path);
    template.is_common = !tenant || is_fleets_stock || (path_exists(path) && streq(label->tag, DEFAULT_TAG));
    if (is_fleets_stock)
        STR_COPY(template.folder, str_from(fleets.path));
    else if (!template.is_common)
        STR_COPY(template.folder, str_from(tenant_template_folder(tenant, label->name, label->tag).path));
    _close_ int folder = open_folder(AT_FDCWD, path);
    if (folder == -ENOENT)
        return missing(tenant, name, err);

    if (!open_files(folder, template.is_common && !is_fleets_stock, &template))
        return fail(err, -EIO, "the template \"%s\" is damaged; delete %s/%s and build it again", name,
                    home_path(), path);
    if (json_integer_value(json_object_get(template.settings, "version")) != TEMPLATE_VERSION)
        return fail(err, -EPROTO, "the template \"%s\" was built by a newer Airlock; upgrade this one", name);
    *ret = template;
    template = TEMPLATE_CLOSED;
    return 0;
}

void template_close(Template *template) {
    fd_close(&template->image);
    fd_close(&template->image_save);
    json_decref(TAKE(template->settings));
}

uint64_t template_image_size(const Template *template) {
    if (template->image >= 0)
        return layers_of(template->image).size;
    json_auto_t *manifest = save_read_manifest(template->image_save);
    return (uint64_t)json_integer_value(json_object_get(manifest, "disk"));
}

void template_set_digest(json_t *settings, const char *content) {
    _free_ char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    json_object_set_new(settings, "digest",
                        json_sprintf("sha256:%s", sha256_concat(str_from(content), str_from(text)).hex));
    json_object_set_new(settings, "created", json_string(timestamp_now().text));
}
