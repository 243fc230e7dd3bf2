#include "guest/container_trust.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/certificates.h"
#include "guest/image_setup.h"
#include "guest/oci_config.h"
#include "guest/programs.h"
#include "protocol/guest.h"

#define IN_BUNDLE "airlock-trust"
#define MAX_FILE (16 * MIB)

/* The files in the folder. */
#define CA "ca.pem"
#define ROOTS "roots.pem" /* the image's, and the CA */
#define WGET_SETTINGS "wgetrc"
#define APT_SETTINGS "apt.conf"
#define JAVA_STORE "jssecacerts"

#define DNF_SETTING "\nsslcacert=" TRUST_MOUNT "/" ROOTS "\n"

static const struct {
    const char *name, *file;
} variables[] = {
    {"SSL_CERT_FILE", ROOTS},      {"CURL_CA_BUNDLE", ROOTS}, {"GIT_SSL_CAINFO", ROOTS},
    {"REQUESTS_CA_BUNDLE", ROOTS}, {"AWS_CA_BUNDLE", ROOTS},  {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", ROOTS},
    {"NODE_EXTRA_CA_CERTS", CA},   {"DENO_CERT", CA},         {"SYSTEM_WGETRC", WGET_SETTINGS},
};

typedef struct {
    json_t *config, *process;
    int root, folder;
    Buf ca, roots;
    Strv references; /* their paths in the container */
} Container;

static void container_free(Container *container) {
    fd_close(&container->root);
    fd_close(&container->folder);
    buf_free(&container->ca);
    buf_free(&container->roots);
    strv_free(&container->references);
}

/* An image chooses its own links, and could have a device in a file's place. */
static int open_regular(int root, const char *path, int flags) {
    struct stat status;
    _close_ int found = TRY(open_in_root(root, path, O_PATH));
    return fstat(found, &status) == 0 && S_ISREG(status.st_mode)
               ? open_at(AT_FDCWD, fd_path(found).text, flags, 0)
               : -EINVAL;
}

/* Fails if a mount will hide the file. */
static int read_from_image(const Container *container, const char *path, Buf *out) {
    _close_ int file =
        TRY(oci_is_mounted(container->config, path) ? -EXDEV : open_regular(container->root, path, O_RDONLY));
    return read_all(file, MAX_FILE, out);
}

/* Writes one of the folder's files: what the image has, and then our addition. */
static int write_extended(const Container *container, const char *name, Buf *text, Str addition) {
    buf_append(text, STR("\n"));
    buf_append(text, addition);
    return write_file(container->folder, name, buf_str(text), 0644);
}

/* The name of the extended copy of a file that one of the container's own variables names. */
static char *copy_name(const char *path) {
    return xasprintf("own-%08" PRIx32, str_hash(str_from(path)));
}

static int write_files(Container *container) {
    _buf_ Buf wget = {}, apt = {};
    const Str ca = buf_str(&container->ca), wget_setting = STR("ca_certificate=" TRUST_MOUNT "/" ROOTS "\n");
    for (const char *const *path = system_bundles; *path && buf_len(&container->roots) == 0; path++)
        read_from_image(container, *path, &container->roots);
    if (buf_len(&container->roots) == 0)
        read_file(AT_FDCWD, GUEST_CA_BUNDLE, MAX_FILE, &container->roots);
    read_from_image(container, "/etc/wgetrc", &wget);

    TRY(write_file(container->folder, CA, ca, 0644));
    TRY(write_extended(container, ROOTS, &container->roots, ca));
    TRY(write_extended(container, WGET_SETTINGS, &wget, wget_setting));
    TRY(write_extended(container, APT_SETTINGS, &apt,
                       STR("Acquire::https::CAInfo \"" TRUST_MOUNT "/" ROOTS "\";\n")));

    FOR_EACH(variable, variables) {
        const char *path = oci_variable(container->process, variable->name);
        _buf_ Buf own = {};
        if (!path || path[0] != '/' || read_from_image(container, path, &own) < 0)
            continue;
        _free_ char *name = copy_name(path);
        TRY(write_extended(container, name, &own, streq(variable->file, WGET_SETTINGS) ? wget_setting : ca));
    }
    return 0;
}

/* A variable that names a file of which there is no copy, such as one on a volume, stays as it is. */
static void set_variables(int folder, json_t *process) {
    FOR_EACH(variable, variables) {
        const char *own = oci_variable(process, variable->name);
        _free_ char *name = own && *own ? copy_name(own) : xstrdup(variable->file);
        _free_ char *path = xasprintf(TRUST_MOUNT "/%s", name);
        if (faccessat(folder, name, F_OK, 0) == 0)
            oci_set_variable(process, variable->name, path);
    }
}

/* A file or a folder whose times are put back when it is closed, so that a build sees no change to it. */
typedef struct {
    int fd;
    struct stat before;
} Touched;

static Touched touched_begin(int fd) {
    Touched touched = {fd};
    fstat(fd, &touched.before);
    return touched;
}

static void touched_end(Touched *touched) {
    if (touched->fd >= 0)
        futimens(touched->fd, (struct timespec[]){touched->before.st_atim, touched->before.st_mtim});
    fd_close(&touched->fd);
}

#define _touched_ _cleanup_(touched_end)

static int open_parent(int root, const char *path) {
    _free_ char *copy = xstrdup(path);
    return open_in_root(root, dirname(copy), O_RDONLY | O_DIRECTORY);
}

static bool is_our_link(int folder, const char *name) {
    char target[PATH_MAX];
    ssize_t length = readlinkat(folder, name, target, sizeof(target));
    return length > 0 && str_strip_prefix(&(Str){target, (size_t)length}, STR(TRUST_MOUNT "/"));
}

/* It is left out if the image lacks the folder, or has a file of that name. */
static bool add_link(Container *container, const char *path, const char *file) {
    _touched_ Touched folder = touched_begin(open_parent(container->root, path));
    _free_ char *target = xasprintf(TRUST_MOUNT "/%s", file);
    const char *name = strrchr(path, '/') + 1;
    if (symlinkat(target, folder.fd, name) < 0 && !is_our_link(folder.fd, name))
        return false;
    STRV_ADD(&container->references, path);
    return true;
}

/* Where the file, which this reads into `text`, has DNF_SETTING. */
static const char *find_dnf_setting(int file, Buf *text) {
    return read_all(file, MAX_FILE, text) < 0 ? NULL : strstr(buf_cstr(text), DNF_SETTING);
}

/* dnf and yum read no variable, and have no folder for further settings. */
static void add_dnf_setting(Container *container, const char *path) {
    _touched_ Touched file = touched_begin(open_regular(container->root, path, O_RDWR));
    _buf_ Buf text = {};
    if (find_dnf_setting(file.fd, &text) ||
        (!strstr(buf_cstr(&text), "sslcacert") && write_all(file.fd, STR(DNF_SETTING)) == 0))
        STRV_ADD(&container->references, path);
}

/* Java reads jssecacerts in preference to the cacerts beside it. */
static int link_java_stores(Container *container) {
    _strv_ Strv homes = {}, packaged = {};
    _close_ int jvms = open_in_root(container->root, "/usr/lib/jvm", O_RDONLY | O_DIRECTORY);
    list_folder(jvms, ".", &packaged);
    for (size_t i = 0; i < packaged.count; i++)
        strv_addf(&homes, "/usr/lib/jvm/%s", packaged.items[i]);
    strv_extend(&homes, ARGV(oci_variable(container->process, "JAVA_HOME")));

    bool has_java = false;
    for (size_t i = 0; i < 2 * homes.count; i++) {
        _free_ char *path =
            xasprintf("%s%s/lib/security/" JAVA_STORE, homes.items[i / 2], i % 2 ? "/jre" : "");
        has_java |= add_link(container, path, JAVA_STORE);
    }
    if (!has_java)
        return 0;
    _buf_ Buf store = {};
    java_store_make(buf_str(&container->roots), &store);
    return write_file(container->folder, JAVA_STORE, buf_str(&store), 0644);
}

/* The first serves OpenSSL, Go and curl where sudo or the like has cleared the variables. */
static int add_references(Container *container) {
    _free_ char *by_hash = xasprintf("/etc/ssl/certs/%08" PRIx32 ".0", subject_hash(buf_str(&container->ca)));
    add_link(container, by_hash, CA);
    add_link(container, "/etc/apt/apt.conf.d/00airlock", APT_SETTINGS);
    add_dnf_setting(container, "/etc/dnf/dnf.conf");
    add_dnf_setting(container, "/etc/yum.conf");
    return link_java_stores(container);
}

static void remove_reference(int root, const char *path) {
    _touched_ Touched folder = touched_begin(open_parent(root, path));
    const char *name = strrchr(path, '/') + 1;
    if (is_our_link(folder.fd, name)) {
        unlinkat(folder.fd, name, 0);
        return;
    }

    _touched_ Touched file = touched_begin(open_regular(root, path, O_RDWR));
    _buf_ Buf text = {};
    const char *found = find_dnf_setting(file.fd, &text);
    size_t offset = found ? (size_t)(found - buf_cstr(&text)) : 0;
    Str rest = str_skip(buf_str(&text), offset + strlen(DNF_SETTING));
    if (found && ftruncate(file.fd, (off_t)offset) == 0)
        write_all_at(file.fd, rest, offset);
}

int untrust_main(char **argv) {
    _close_ int root = argv[1] ? open_folder(AT_FDCWD, argv[1]) : -EINVAL;
    for (char **path = argv + 2; root >= 0 && *path; path++)
        if (strchr(*path, '/'))
            remove_reference(root, *path);
    return 0;
}

/* A bundle that someone made by hand may be run many times, and then has them already. */
static void add_mount_and_hook(json_t *config, const char *folder, const Strv *cleanup) {
    const json_t *mounts = json_object_get(config, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (streq(json_text(json_array_get(mounts, i), "destination"), TRUST_MOUNT))
            return;
    oci_append(config, "mounts",
               json_pack("{ss, ss, ss, s[ss]}", "destination", TRUST_MOUNT, "type", "bind", "source", folder,
                         "options", "rbind", "ro"));
    if (cleanup->count == 0)
        return;
    if (!json_is_object(json_object_get(config, "hooks")))
        json_object_set_new(config, "hooks", json_object());
    oci_append(json_object_get(config, "hooks"), "poststop",
               json_pack("{ss, so}", "path", cleanup->items[0], "args", json_from_strv(cleanup)));
}

int container_trust_add(const char *bundle, json_t *config, Strv *cleanup, Error *err) {
    _cleanup_(container_free) Container container = {config, json_object_get(config, "process"), -1, -1};
    if (streq(oci_variable(container.process, "AIRLOCK_TRUST") ?: "", "off") ||
        !oci_is_mounted(config, "/dev"))
        return 0;

    const char *given = json_text(json_object_get(config, "root"), "path");
    _free_ char *root = given[0] == '/' ? xstrdup(given) : xasprintf("%s/%s", bundle, given);
    _free_ char *folder = xasprintf("%s/" IN_BUNDLE, bundle);
    int r = read_file(AT_FDCWD, GUEST_CA_FILE, MAX_FILE, &container.ca);
    if (r < 0)
        return fail_code(err, r, "cannot read " GUEST_CA_FILE);
    if ((r = container.root = open_folder(AT_FDCWD, root)) < 0)
        return fail_code(err, r, "cannot open %s", root);
    if ((r = make_folder(AT_FDCWD, folder, 0755)) < 0 ||
        (r = container.folder = open_folder(AT_FDCWD, folder)) < 0 || (r = write_files(&container)) < 0)
        return fail_code(err, r, "cannot write to %s", folder);

    r = add_references(&container);
    if (container.references.count > 0) {
        STRV_ADD(cleanup, OWN_PROGRAMS "/untrust", root);
        strv_extend(cleanup, (const char *const *)container.references.items);
    }
    if (r < 0)
        return fail_code(err, r, "cannot write to %s", folder);

    set_variables(container.folder, container.process);
    add_mount_and_hook(config, folder, cleanup);
    return 0;
}

void container_trust_add_process(const char *bundle, json_t *process) {
    _free_ char *path = xasprintf("%s/" IN_BUNDLE, bundle);
    _close_ int folder = open_folder(AT_FDCWD, path);
    set_variables(folder, process);
}
