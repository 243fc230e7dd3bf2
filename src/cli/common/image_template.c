#include "cli/common/image_template.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/common/build_job.h"
#include "client/client.h"
#include "client/registry_access.h"

enum {
    MAX_READABLE = 32, /* of each part of the name that comes from the image's */
    HASH_DIGITS = 16,
};

static void append_readable(Buf *out, Str text, const char *others) {
    for (size_t i = 0; i < MIN(text.len, MAX_READABLE); i++)
        buf_append(out, str_is_word((Str){text.ptr + i, 1}, others) ? (Str){text.ptr + i, 1} : STR("-"));
}

static char *template_name(Str name, Str version, Sha256 hash) {
    _buf_ Buf text = {};
    buf_append(&text, STR("image-"));
    append_readable(&text, name, "_");
    buf_append(&text, STR(":"));
    append_readable(&text, version, "_.");
    return xasprintf("%s-%.*s", buf_cstr(&text), HASH_DIGITS, hash.hex);
}

/* Gives its template's name, and the image's own name with no default left in it. */
static int find_names(const char *image, char **name, char **spelled_out, Error *err) {
    const RegistryAccess access = registry_access();
    if (image_is_on_disk(image)) {
        _cleanup_(image_close) Image opened = {};
        TRY(image_open(image, &access, &opened, err));
        *name = template_name(STR("local"), STR("sha256"), image_identity(&opened));
        *spelled_out = xstrdup(image);
        return 0;
    }
    ImageReference reference;
    TRY(image_reference_parse(image, access.mirror, &reference, err));
    *spelled_out = image_reference_format(&reference);
    const char *slash = strrchr(reference.repository, '/');
    *name = template_name(str_from(slash ? slash + 1 : reference.repository), str_from(reference.version),
                          sha256(str_from(*spelled_out)));
    return 0;
}

/* A smaller disk would become the default of everyone who uses the image, and gains nothing. */
static int build(const char *image, const char *name, const char *disk, Error *err) {
    _build_job_ BuildJob job;
    json_auto_t *template = NULL;
    uint64_t size = 0;
    build_job_init(&job);
    job.registries.how_to_sign_in = "sign in with `docker login`, or use `airlock template pull --username`";
    TRY(disk ? parse_size(str_from(disk), &size, err) : 0);
    if (size > DEFAULT_BUILD_DISK)
        json_object_set_new(job.definition, "disk", json_integer((json_int_t)size));
    TRY(compile_image(&job.compile, image, job.definition, err));
    return build_job_run(&job, name, &template, err);
}

int image_template_pull(const char *image, const char *disk, char **name, Error *err) {
    _free_ char *spelled_out = NULL;
    TRY(find_names(image, name, &spelled_out, err));
    return build(image, *name, disk, err);
}

/* Any key may list the templates, though only an admin's may ask for one. */
static int is_listed(const char *name, Error *err) {
    json_auto_t *templates = NULL;
    TRY(api_list("/v1/templates?", "templates", &templates, err));
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *template = json_array_get(templates, i);
        _free_ char *its_name = xasprintf("%s:%s", json_text(template, "name"), json_text(template, "tag"));
        if (streq(its_name, name))
            return 1;
    }
    return 0;
}

int image_template_from_options(const Args *args, json_t *request, Error *err) {
    const char *image = args_get(args, "image");
    _free_ char *name = NULL, *spelled_out = NULL;
    json_auto_t *template = NULL;
    if (!image)
        return 0;
    if (args_get(args, "template"))
        return fail(err, -EINVAL, "--image and --template contradict each other; give one");
    TRY(find_names(image, &name, &spelled_out, err));
    json_object_set_new(request, "template", json_string(name));

    Error why;
    int r = template_fetch(name, &template, &why);
    if (r == -ENOENT) {
        log_line("making the template %s from %s", name, spelled_out);
        return build(image, name, args_get(args, "disk"), err);
    }
    if (r == ERR_REFUSED && !TRY(is_listed(name, err)))
        return fail(
            err, r,
            "the tenant has no template of that image, and only an admin can make one; ask one to run "
            "`airlock template pull %.300s`",
            spelled_out);
    return r == 0 || r == ERR_REFUSED ? 0 : fail(err, r, "%s", why.message);
}
