#include "setup/stock_build.h"

#include <stdio.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "crypto/primitives.h"
#include "image/ext4.h"
#include "image/template.h"
#include "setup/debian.h"
#include "setup/package_sources.h"

#define DRAFT SETUP_SCRATCH "/draft"
#define FORMER SETUP_SCRATCH "/former"
#define FILES SETUP_SCRATCH "/templates" /* a copy of what the template needs from templates/ */

#define COMMON "common"
#define COMMON_PACKAGES "bash,ca-certificates,curl,procps,sudo"

static bool belongs_to(const StockFile *file, const StockTemplate *stock) {
    Str folder, rest;
    str_cut(str_from(file->path), '/', &folder, &rest);
    return str_equal(folder, STR(COMMON)) || str_equal(folder, str_from(stock->name));
}

/* Of all that this program puts into the template, so that an upgrade that changes any of it rebuilds it. */
static Sha256 recipe_digest(const StockTemplate *stock) {
    _buf_ Buf recipe = {};
    buf_printf(&recipe, "%s " COMMON_PACKAGES ",%s %s", stock->suite, stock->packages, stock->settings);
    for (const StockFile *file = stock_files; file->path; file++)
        if (belongs_to(file, stock))
            buf_printf(&recipe, " %s %o %s", file->path, file->mode, sha256(file->content).hex);
    return sha256(buf_str(&recipe));
}

bool stock_is_current(const StockTemplate *stock) {
    _template_ Template built = TEMPLATE_CLOSED;
    int r = template_open(NULL, stock->name, &built, NULL);
    if (r < 0)
        return r == -EPROTO; /* a newer Airlock's is not ours to replace */
    const char *recipe = json_text(built.settings, "recipe");
    return !*recipe || streq(recipe, recipe_digest(stock).hex);
}

static int write_stock_file(const StockFile *file) {
    _free_ char *path = xasprintf(FILES "/%s", file->path);
    _free_ char *folder = str_dup((Str){path, (size_t)(strrchr(path, '/') - path)});
    return make_folders(folder, 0755) ?: write_file(AT_FDCWD, path, file->content, file->mode);
}

static void add_hooks(Strv *options, const char *name) {
    _free_ char *files = xasprintf(FILES "/%s/files", name), *script = xasprintf(FILES "/%s/customize", name);
    if (path_exists(files))
        strv_addf(options, "--customize-hook=cp -R %s/. \"$1\"", files);
    if (path_exists(script))
        strv_addf(options, "--customize-hook=%s \"$1\"", script);
}

static int make_tree(const StockTemplate *stock, Error *err) {
    _strv_ Strv options = {};
    for (const StockFile *file = stock_files; file->path; file++) {
        int r = belongs_to(file, stock) ? write_stock_file(file) : 0;
        if (r < 0)
            return fail_code(err, r, "cannot write to %s", home_path());
    }
    STRV_ADD(&options, "--variant=apt", "--dpkgopt=force-unsafe-io",
             "--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-include=/usr/share/doc/*/copyright",
             "--dpkgopt=path-exclude=/usr/share/locale/*");
    strv_addf(&options, "--include=" COMMON_PACKAGES ",%s", stock->packages);
    /* First, while the tree's sources still have any password that a mirror needs. */
    if (streq(stock->name, BASE_TEMPLATE))
        STRV_ADD(&options,
                 "--customize-hook=" FILES "/" PACKAGE_SOURCES_SCRIPT " \"$1\" >" DRAFT "/" PACKAGE_DEFAULTS);
    add_hooks(&options, COMMON);
    add_hooks(&options, stock->name);
    return debian_unpack(stock->suite, (const char *const *)options.items, err);
}

static int write_settings(const StockTemplate *stock, Error *err) {
    json_auto_t *own = NULL,
                *settings = json_pack(
                    "{si, ss, ss, s{ss, ss}}", "version", TEMPLATE_VERSION, "recipe",
                    recipe_digest(stock).hex, "user", "user", "env", "LANG", "C.UTF-8", "PATH",
                    "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    TRY(json_parse_object(str_from(stock->settings), &own, err));
    json_object_update_recursive(settings, own);

    Sha256 content;
    _buf_ Buf text = {};
    _close_ int image = open_at(AT_FDCWD, DRAFT "/" TEMPLATE_IMAGE, O_RDONLY, 0);
    int r = sha256_of_sparse_file(image, &content);
    if (r < 0)
        return fail_code(err, r, "cannot read the template's image");
    template_set_digest(settings, content.hex);
    json_append(&text, settings);
    r = write_file_atomically(DRAFT "/" TEMPLATE_SETTINGS, buf_str(&text), 0444);
    return r < 0 ? fail_code(err, r, "cannot write the template") : 0;
}

static int install(const StockTemplate *stock, Error *err) {
    _free_ char *folder = xasprintf(HOME_TEMPLATES "/%s", stock->name);
    int r = rename(folder, FORMER) < 0 && errno != ENOENT ? negative_errno() : rename_durably(DRAFT, folder);
    return r < 0 ? fail_code(err, r, "cannot install the template") : 0;
}

int stock_build(const StockTemplate *stock, Error *err) {
    if (make_folder(AT_FDCWD, DRAFT, 0755) < 0 || make_folder(AT_FDCWD, HOME_TEMPLATES, 0755) < 0)
        return fail_errno(err, "cannot write the template");
    TRY(make_tree(stock, err));
    log_line("  making the image");
    TRY(ext4_make_image(DRAFT "/" TEMPLATE_IMAGE, DEBIAN_TREE, err));
    TRY(write_settings(stock, err));
    return install(stock, err);
}
