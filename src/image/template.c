#include "image/template.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

int template_name_check(const char *name, Error *err) {
    if (!str_is_word(str_from(name), "-_") || strlen(name) >= sizeof(((Template *)NULL)->name))
        return fail(
            err, -EINVAL,
            "\"%.100s\" cannot name a template; use up to 63 letters, digits, hyphens and underscores", name);
    return 0;
}

void templates_list(const char *tenant, Strv *names) {
    _free_ char *own = tenant ? xasprintf(HOME_TENANT_TEMPLATES "/%s", tenant) : NULL;
    const char *const folders[] = {HOME_TEMPLATES, own};
    FOR_EACH(folder, folders) {
        _strv_ Strv found = {};
        if (*folder && list_folder(AT_FDCWD, *folder, &found) == 0 && found.count > 0)
            strv_extend(names, (const char *const *)found.items);
    }
}

static int missing(const char *tenant, const char *name, Error *err) {
    _strv_ Strv names = {};
    _buf_ Buf list = {};
    templates_list(tenant, &names);
    for (size_t i = 0; i < names.count; i++)
        buf_printf(&list, "%s%s", i ? ", " : "", names.items[i]);
    if (names.count == 0 || streq(name, "base"))
        return fail(err, -ENOENT,
                    "there is no template \"%.64s\"; run `sudo airlock setup` to build \"base\"", name);
    return fail(err, -ENOENT, "there is no template \"%.64s\"; give --template one of: %s", name,
                buf_cstr(&list));
}

int template_open(const char *tenant, const char *name, Template *ret, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    char *path = template.folder;
    snprintf(path, sizeof(template.folder), HOME_TEMPLATES "/%.63s", name);
    template.is_common = !tenant || path_exists(path);
    if (!template.is_common)
        snprintf(path, sizeof(template.folder), HOME_TENANT_TEMPLATES "/%.63s/%.63s", tenant, name);
    _close_ int folder = template_name_check(name, NULL) == 0 ? open_folder(AT_FDCWD, path) : -ENOENT;
    if (folder == -ENOENT)
        return missing(tenant, name, err);

    STR_COPY(template.name, str_from(name));
    _buf_ Buf text = {};
    template.image = open_at(folder, TEMPLATE_IMAGE, O_RDONLY, 0);
    if (template.image < 0 || read_file(folder, TEMPLATE_SETTINGS, 2 * MIB, &text) < 0 ||
        json_parse_object(buf_str(&text), &template.settings, NULL) < 0)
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
    json_decref(TAKE(template->settings));
}
