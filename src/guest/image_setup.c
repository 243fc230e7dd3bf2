#include "guest/image_setup.h"

#include <dirent.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/certificates.h"
#include "protocol/guest.h"

#define HOSTS "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
#define RESOLVER "nameserver " GATEWAY_ADDRESS "\n"

/* It sorts first, so that the image's own scripts can still put folders in front. */
#define LOGIN_SCRIPT_PATH "/etc/profile.d/00-airlock-path.sh"

static const char login_script[] =
    "# Written by Airlock. /etc/profile resets PATH; this puts the sandbox's own back in front.\n"
    "airlock_restore_path() {\n"
    "    case :$PATH: in *:\"$1\":*) return ;; esac\n"
    "    set -- \"$1\" \"$PATH:\"\n"
    "    while [ -n \"$2\" ]; do\n"
    "        case :$1: in\n"
    "        *:\"${2%%:*}\":*) set -- \"$1\" \"${2#*:}\" ;;\n"
    "        *) set -- \"$1:${2%%:*}\" \"${2#*:}\" ;;\n"
    "        esac\n"
    "    done\n"
    "    export PATH=\"$1\"\n"
    "}\n"
    "[ -z \"${" LOGIN_PATH_VARIABLE "-}\" ] || airlock_restore_path \"$" LOGIN_PATH_VARIABLE "\"\n"
    "unset -f airlock_restore_path\n";

#define SSH_SETTINGS_PATH "/etc/ssh/ssh_config.d/airlock.conf"

/* A line in known_hosts for every host would clash with the real keys of the hosts that are only relayed. */
static const char ssh_settings[] =
    "# Written by Airlock. The gateway answers for the hosts that the sandbox has an SSH key for. This "
    "trusts a\n"
    "# host's key if it is the one that the gateway shows at its own address.\n"
    "IgnoreUnknown KnownHostsCommand\n"
    "KnownHostsCommand /bin/sh -c 'test $0 = HOSTNAME && case $(ssh-keyscan -T 60 -t ed25519 " GATEWAY_ADDRESS
    " 2>/dev/null) in *\" ssh-ed25519 $2\"*) echo \"$1 ssh-ed25519 $2\"; esac; true' %I %H %K\n";

enum {
    MAX_FILE = 16 * MIB,
    MAX_DEPTH = 32,
};

DEFINE_CLEANUP(DIR *, closedir)

const char *const system_bundles[] = {GUEST_CA_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt",
                                      "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", NULL};

static bool file_contains(int dir, const char *path, Str text) {
    _buf_ Buf content = {};
    _close_ int file = open_at(dir, path, O_RDONLY | O_NONBLOCK, 0);
    return read_all(file, MAX_FILE, &content) == 0 &&
           memmem(buf_str(&content).ptr, buf_len(&content), text.ptr, text.len);
}

static int append(int dir, const char *path, Str text) {
    _close_ int file = TRY(open_at(dir, path, O_WRONLY | O_APPEND | O_NONBLOCK, 0));
    return (lseek(file, 0, SEEK_END) > 0 ? write_all(file, STR("\n")) : 0) ?: write_all(file, text);
}

static int append_once(int dir, const char *path, Str text) {
    return file_contains(dir, path, text) ? 0 : append(dir, path, text);
}

/* An image may have a link there that leads nowhere. */
static int replace(const char *path, Str text) {
    unlink(path);
    return write_file(AT_FDCWD, path, text, 0644);
}

static int set_up_name_lookup(void) {
    TRY(make_folder(AT_FDCWD, "/etc", 0755));
    if (!file_contains(AT_FDCWD, "/etc/resolv.conf", STR(RESOLVER)))
        TRY(replace("/etc/resolv.conf", STR(RESOLVER)));
    if (!file_contains(AT_FDCWD, "/etc/hosts", STR("localhost")) &&
        append(AT_FDCWD, "/etc/hosts", STR(HOSTS)) < 0)
        TRY(replace("/etc/hosts", STR(HOSTS)));
    if (readlink("/etc/hostname", &(char){0}, 1) > 0)
        return 0;
    unlink("/etc/hostname");
    return symlink("/proc/sys/kernel/hostname", "/etc/hostname") < 0 ? negative_errno() : 0;
}

/* An image with no /etc/profile has nothing that resets PATH. */
static int set_up_login_shells(void) {
    if (!path_exists("/etc/profile") || file_contains(AT_FDCWD, LOGIN_SCRIPT_PATH, str_from(login_script)))
        return 0;
    return make_folder(AT_FDCWD, "/etc/profile.d", 0755)
               ?: replace(LOGIN_SCRIPT_PATH, str_from(login_script));
}

/* It is written even if the image has no ssh, which may be installed later. */
static void set_up_ssh(void) {
    if (!file_contains(AT_FDCWD, SSH_SETTINGS_PATH, str_from(ssh_settings)) &&
        make_folders("/etc/ssh/ssh_config.d", 0755) == 0)
        replace(SSH_SETTINGS_PATH, str_from(ssh_settings));
}

static int trust_in_system(Str certificate) {
    _buf_ Buf roots = {};
    for (const char *const *bundle = system_bundles + 1; *bundle; bundle++)
        if (append_once(AT_FDCWD, *bundle, certificate) == 0 && buf_len(&roots) == 0)
            read_file(AT_FDCWD, *bundle, MAX_FILE, &roots);

    /* The distributions' tools rebuild their bundles from these files. */
    if (!file_contains(AT_FDCWD, GUEST_CA_FILE, certificate)) {
        write_file(AT_FDCWD, "/etc/pki/ca-trust/source/anchors/airlock.crt", certificate, 0644);
        TRY(make_folders("/usr/local/share/ca-certificates", 0755) ?: replace(GUEST_CA_FILE, certificate));
    }
    if (path_exists(GUEST_CA_BUNDLE))
        return append_once(AT_FDCWD, GUEST_CA_BUNDLE, certificate);
    return make_folders("/etc/ssl/certs", 0755)
               ?: replace(GUEST_CA_BUNDLE, buf_len(&roots) ? buf_str(&roots) : certificate);
}

/* Java reads jssecacerts in preference to the cacerts beside it, whose format depends on its version. */
static void search_below(int parent, const char *name, Str certificate, Str java_store, unsigned depth) {
    int folder = depth < MAX_DEPTH ? open_on_same_mount(parent, name, O_RDONLY | O_DIRECTORY) : -1;
    _cleanup_(closedirp) DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *found = entry->d_name;
        if (entry->d_type == DT_DIR && !streq(found, ".") && !streq(found, ".."))
            search_below(folder, found, certificate, java_store, depth + 1);
        else if (streq(found, "cacert.pem") && (streq(name, "certifi") || streq(name, "ssl")))
            append_once(folder, found, certificate);
        else if (streq(found, "cacerts") && streq(name, "security"))
            write_file(folder, "jssecacerts", java_store, 0644);
    }
}

int image_setup(Str certificate, bool search) {
    _buf_ Buf bundle = {}, java_store = {};
    TRY(set_up_name_lookup() ?: set_up_login_shells() ?: trust_in_system(certificate));
    set_up_ssh();
    if (search) {
        read_file(AT_FDCWD, GUEST_CA_BUNDLE, MAX_FILE, &bundle);
        java_store_make(buf_str(&bundle), &java_store);
        search_below(AT_FDCWD, "/", certificate, buf_str(&java_store), 0);
    }
    return 0;
}
