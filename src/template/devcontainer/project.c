#include "template/devcontainer/project.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/text.h"

enum {
    MAX_FILE = 4 * MIB,
    MAX_WARNINGS = 200,
};

int project_open(Project *checkout, const char *folder, json_t *warnings, Error *err) {
    struct stat status;
    *checkout = (Project){realpath(folder, NULL), .ignored = json_object(), .warnings = warnings};
    if (!checkout->root || streq(checkout->root, "/") || stat(checkout->root, &status) < 0 ||
        !S_ISDIR(status.st_mode))
        return fail(err, -ENOENT, "%s is not a project's folder; name the one that has .devcontainer in it",
                    folder);
    checkout->path = xasprintf("/workspaces%s", strrchr(checkout->root, '/'));
    text_sanitize(checkout->path);
    return 0;
}

void project_free(Project *checkout) {
    free(checkout->root);
    free(checkout->path);
    json_decref(checkout->ignored);
}

char *path_resolve(const char *folder, const char *path) {
    _free_ char *whole = xasprintf("%s/%s", *path == '/' ? "" : folder, path),
                *clean = path_clean(str_from(whole));
    return xasprintf("/%s", clean);
}

char *path_parent(const char *path) {
    return path_resolve(path, "..");
}

const char *path_below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/') ? path + length
                                                                                        : NULL;
}

const char *project_label(const Project *checkout, const char *path) {
    const char *rest = path_below(path, checkout->path);
    return !rest ? path : *rest ? rest + 1 : ".";
}

int project_locate(const Project *checkout, const char *path, char **ret, Error *err) {
    const char *rest = path_below(path, checkout->path), *label = project_label(checkout, path);
    _free_ char *joined = xasprintf("%s%s", checkout->root, rest ?: ""), *real = realpath(joined, NULL);
    if (!real)
        return fail(err, -ENOENT, "cannot find %.200s in %s; check the path", label, checkout->root);
    if (!rest || !path_below(real, checkout->root))
        return fail(
            err, -EXDEV,
            "%.200s leads out of %s, and a dev container may read nothing else; move it in, or name a "
            "folder that holds both",
            label, checkout->root);
    *ret = TAKE(real);
    return 0;
}

bool project_ignores(const Project *checkout, const char *located) {
    for (size_t length = strlen(located); length > strlen(checkout->root); length--)
        if ((!located[length] || located[length] == '/') &&
            json_object_getn(checkout->ignored, located, length))
            return true;
    return false;
}

int project_read(const Project *checkout, const char *path, Buf *out, Error *err) {
    _free_ char *located = NULL;
    struct stat status;
    TRY(project_locate(checkout, path, &located, err));
    int r = stat(located, &status) == 0 && S_ISREG(status.st_mode)
                ? text_read_file(located, MAX_FILE, out, err)
                : fail(err, -EINVAL, "it is not a file; check the path");
    return r < 0 ? fail_context(err, r, "cannot read %.200s", project_label(checkout, path)) : 0;
}

void checkout_warn(const Project *checkout, const char *format, ...) {
    _buf_ Buf text = {};
    va_list args;
    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);

    size_t count = json_array_size(checkout->warnings);
    json_auto_t *warning =
        json_sanitized(count < MAX_WARNINGS ? buf_str(&text) : STR("more was left out than is listed"));
    for (size_t i = 0; i < count; i++)
        if (json_equal(json_array_get(checkout->warnings, i), warning))
            return;
    json_array_append(checkout->warnings, warning);
}
