#include "guest/containers.h"

#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "guest/boot.h"
#include "guest/container_storage.h"
#include "guest/container_trust.h"
#include "guest/docker_socket.h"
#include "guest/loop.h"
#include "guest/programs.h"

#define PODMAN_SETTINGS "/etc/containers/containers.conf.d"

enum {
    FIRST_REGULAR_UID = 1000,
    LAST_REGULAR_UID = 60000,
};

DEFINE_CLEANUP(FILE *, fclose)

static const struct {
    const char *program, *storage;
} engines[] = {
    {"dockerd", "/var/lib/docker"},     {"containerd", "/var/lib/containerd"},
    {"buildkitd", "/var/lib/buildkit"}, {"podman", "/var/lib/containers"},
    {"buildah", "/var/lib/containers"},
};

static const char *const runtimes[] = {"crun", "runc"};

/* The engines expect a boot to empty these folders, and refuse to start if it has not. */
static const struct {
    const char *folder, *pattern;
} boot_state[] = {
    {"/var/run", "docker"},   {"/var/run", "docker.pid"},
    {"/run", "containerd"},   {"/run", "containers"},
    {"/run", "libpod"},       {"/run", "crun"},
    {"/run", "runc"},         {"/tmp", "storage-run-*"},
    {"/tmp", "podman-run-*"}, {"/tmp", "containers-user-*"},
};

static LoopFd changes = {.fd = -1};
static bool has_engine;

bool containers_may_exist(void) {
    return has_engine;
}

static void remove_boot_state(void) {
    FOR_EACH(state, boot_state) {
        _strv_ Strv names = {};
        list_folder(AT_FDCWD, state->folder, &names);
        for (size_t i = 0; i < names.count; i++) {
            _free_ char *path = xasprintf("%s/%s", state->folder, names.items[i]);
            if (fnmatch(state->pattern, names.items[i], 0) == 0)
                remove_tree(AT_FDCWD, path);
        }
    }
}

/* Podman without root keeps its storage in the user's home. */
static void mount_storage_of_users(void) {
    _cleanup_(fclosep) FILE *file = fopen("/etc/passwd", "re");
    for (const struct passwd *user; file && (user = fgetpwent(file));) {
        _free_ char *path = xasprintf("%s/.local/share/containers", user->pw_dir);
        struct stat home;
        if (user->pw_uid >= FIRST_REGULAR_UID && user->pw_uid <= LAST_REGULAR_UID &&
            stat(user->pw_dir, &home) == 0 && home.st_uid == user->pw_uid)
            container_storage_mount(path);
    }
}

/* It does not look for a runtime in PATH. See containers.conf(5). */
static void configure_podman(void) {
    _buf_ Buf text = {};
    buf_printf(&text,
               "# Written by Airlock, so that containers trust the sandbox's gateway.\n[engine.runtimes]\n");
    FOR_EACH(runtime, runtimes)
        if (image_has_program(*runtime))
            buf_printf(&text, "%s = [\"" OWN_PROGRAMS "/%s\"]\n", *runtime, *runtime);
    make_folders(PODMAN_SETTINGS, 0755);
    write_file(AT_FDCWD, PODMAN_SETTINGS "/00-airlock.conf", buf_str(&text), 0644);
}

/* For a daemon that the user starts. That folder comes first in the usual PATH. */
static int link_runc(void) {
    TRY(make_folders("/usr/local/sbin", 0755));
    return symlink(OWN_PROGRAMS "/runc", "/usr/local/sbin/runc") < 0 ? negative_errno() : 0;
}

/* Each step does only what is missing. */
static void prepare(void) {
    FOR_EACH(engine, engines) {
        if (!image_has_program(engine->program))
            continue;
        has_engine = true;
        container_storage_mount(engine->storage);
    }
    if (!has_engine)
        return;

    make_folder(AT_FDCWD, TRUST_MOUNT, 0755); /* for a container that is given our /dev, read-only */
    if (image_has_program("runc"))
        link_runc();
    if (image_has_program("podman") || image_has_program("buildah")) {
        mount_storage_of_users();
        configure_podman();
    }
    if (image_has_program("dockerd"))
        docker_socket_open();
}

void containers_init(void) {
    if (!image_path())
        return;
    int watcher = inotify_init1(IN_CLOEXEC);
    for (Str rest = STR(SYSTEM_PATH ":/etc"), each; str_next(&rest, ':', &each);) {
        _free_ char *folder = str_dup(each);
        inotify_add_watch(watcher, folder, IN_CREATE | IN_MOVED_TO);
    }
    if (watcher >= 0)
        loop_fd_start(&changes, watcher);
    prepare();
    if (has_engine)
        remove_boot_state();
}

/* The group `docker` is made after the program is installed, and a user may be added at any time. */
static bool matters(const struct inotify_event *event) {
    if (event->len == 0)
        return true; /* some were missed */
    FOR_EACH(engine, engines)
        if (streq(event->name, engine->program))
            return true;
    FOR_EACH(runtime, runtimes)
        if (streq(event->name, *runtime))
            return true;
    return streq(event->name, "group") || streq(event->name, "passwd");
}

void containers_step(void) {
    _buf_ Buf events = {};
    bool has_changed = false;
    loop_fd_read(&changes, &events, 16 * KIB);
    for (Str rest = buf_str(&events); rest.len > 0;) {
        const struct inotify_event *event = (const void *)rest.ptr;
        has_changed |= matters(event);
        rest = str_skip(rest, sizeof(*event) + event->len);
    }
    if (has_changed)
        prepare();
    docker_socket_step();
}
