#include "image/template.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

static int missing(const char *name, Error *err) {
    _strv_ Strv names = {};
    _buf_ Buf list = {};
    list_folder(AT_FDCWD, HOME_TEMPLATES, &names);
    for (size_t i = 0; i < names.count; i++)
        buf_printf(&list, "%s%s", i ? ", " : "", names.items[i]);
    if (names.count == 0 || streq(name, "base"))
        return fail(err, -ENOENT,
                    "there is no template \"%.64s\"; run `sudo airlock setup` to build \"base\"", name);
    return fail(err, -ENOENT, "there is no template \"%.64s\"; give --template one of: %s", name,
                buf_cstr(&list));
}

int template_open(const char *name, Template *ret, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _free_ char *path = xasprintf(HOME_TEMPLATES "/%s", name);
    bool valid = str_is_word(str_from(name), "-_") && STR_COPY(template.name, str_from(name));
    _close_ int folder = valid ? open_folder(AT_FDCWD, path) : -ENOENT;
    if (folder == -ENOENT)
        return missing(name, err);

    _buf_ Buf text = {};
    template.image = open_at(folder, TEMPLATE_IMAGE, O_RDONLY, 0);
    if (template.image < 0 || read_file(folder, TEMPLATE_SETTINGS, MIB, &text) < 0 ||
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
