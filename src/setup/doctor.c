#include "setup/doctor.h"

#include <inttypes.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "config/config.h"
#include "image/template.h"
#include "launcher/cgroup.h"
#include "launcher/confine.h"
#include "launcher/work_fs.h"
#include "setup/debian.h"
#include "setup/kernel.h"
#include "setup/suffix_list.h"
#include "store/sandboxes.h"
#include "vmm/guest_cpu.h"
#include "vmm/vmm.h"

#define WANTED_SPACE (2 * GIB)
#define VULNERABILITIES "/sys/devices/system/cpu/vulnerabilities"
#define KVM_PARAMETERS "/sys/module/kvm/parameters"

enum {
    MAX_NAMED = 20
};

/* A check returns one of these, or a negative number for a problem. It always leaves one line in `note`. */
enum {
    CHECK_OK,
    CHECK_WARNING
};

#define fine(note, ...) fail((note), CHECK_OK, __VA_ARGS__)
#define warning(note, ...) fail((note), CHECK_WARNING, __VA_ARGS__)

/* What earlier checks found out, for later ones. */
typedef struct {
    const ServerStatus *server;
    Config config;
    bool has_home;
} Findings;

static int check_user(Findings *findings, Error *note) {
    if (geteuid() != 0)
        return warning(note, "not root, so KVM may look unusable; run `sudo airlock doctor`");
    return fine(note, "root");
}

static int check_kernel(Findings *findings, Error *note) {
    struct utsname host;
    uname(&host);
    if (strverscmp(host.release, "5.11") < 0)
        return fail(note, -ENOSYS, "Linux %s is too old; upgrade to 5.11 or later", host.release);
    return fine(note, "Linux %s on %s", host.release, host.machine);
}

static int check_cgroups(Findings *findings, Error *note) {
    int version = TRY(cgroup_version(note));
    return fine(note, "version %d", version);
}

static int check_tun(Findings *findings, Error *note) {
    return path_exists("/dev/net/tun")
               ? fine(note, "/dev/net/tun is there")
               : fail(note, -ENODEV, "/dev/net/tun is missing; run `sudo modprobe tun`");
}

static int check_tools(Findings *findings, Error *note) {
    static const struct {
        const char *program, *package;
        bool is_for_server;
    } tools[] = {
        {"mkfs.ext4", "e2fsprogs", true},
        {"mmdebstrap", "mmdebstrap"},
        {"unshare", "util-linux"},
        {"xz", "xz-utils"},
        {"curl", "curl"},
        {"tar", "tar"},
        {"git", "git"},
        {"python3", "python3"},
    };
    _free_ char *own_cgroup = xasprintf("%s/" HOME_OWN_CGROUP, home_path());
    bool runs_setup = !path_exists(own_cgroup); /* a pod never does */
    _buf_ Buf missing = {};
    FOR_EACH(tool, tools) {
        _free_ char *path = program_find(tool->program);
        if (!path && (runs_setup || tool->is_for_server))
            buf_printf(&missing, " %s", tool->package);
    }
    if (runs_setup && !path_exists(DEBIAN_KEYRING))
        buf_printf(&missing, " debian-archive-keyring");
    if (buf_len(&missing))
        return fail(note, ERR_NOT_SET_UP, "some are missing; run `sudo apt-get install%s`",
                    buf_cstr(&missing));
    return fine(note, "all installed");
}

static int check_home(Findings *findings, Error *note) {
    struct statvfs filesystem;
    findings->has_home = chdir(home_path()) == 0;
    if (!findings->has_home || statvfs(".", &filesystem) < 0)
        return fail(note, -ENOENT, "cannot enter %s: %s; run `sudo airlock setup`", home_path(),
                    strerror(errno));
    if (filesystem.f_flag & (ST_NODEV | ST_NOEXEC))
        return warning(note,
                       "%s is mounted nodev or noexec, which Firecracker's jail cannot be; move the home",
                       home_path());
    uint64_t available = (uint64_t)filesystem.f_bavail * filesystem.f_frsize;
    if (available < WANTED_SPACE)
        return warning(note, "%s has only %" PRIu64 " MiB free; free some space", home_path(),
                       available / MIB);
    return fine(note, "%s, with %" PRIu64 " GiB free", home_path(), available / GIB);
}

static int check_reflinks(Findings *findings, Error *note) {
    if (!findings->has_home || geteuid() != 0)
        return fine(note, findings->has_home ? "only root can check them" : "there is no home yet");
    return TRY(work_fs_describe(note)) ? CHECK_OK : CHECK_WARNING;
}

static int check_config(Findings *findings, Error *note) {
    _buf_ Buf text = {};
    if (findings->has_home)
        TRY(config_read(&text, note));
    TRY(config_parse(buf_str(&text), &findings->config, note));
    return fine(note, "%s", buf_len(&text) ? "valid" : "none, so the defaults apply");
}

static int check_vmm(Findings *findings, Error *note) {
    const VmmDriver *driver;
    _free_ char *program = NULL;
    _buf_ Buf cpu = {};
    const ListenAddress *listen = &findings->config.listen;
    TRY(vmm_choose(findings->config.vmm, listen->port && !listen_address_is_loopback(listen), &driver, note));
    Error why = *note;
    TRY(driver->locate(&program, note));
    TRY(guest_cpu_describe(driver, findings->config.cpu_template, &cpu, note));
    return fail(note, driver->uses_kvm ? CHECK_OK : CHECK_WARNING, "%s (%s): %s%s", driver->name, why.message,
                driver->isolation, driver->uses_kvm ? "" : "; run hostile code only on a host with KVM");
}

static int check_images(Findings *findings, Error *note) {
    _template_ Template base = TEMPLATE_CLOSED;
    if (!findings->has_home || !kernel_is_installed() || !path_exists(HOME_INITRD))
        return fail(note, -ENOENT, "the guest kernel is not installed; run `sudo airlock setup`");
    TRY(template_open(NULL, "base", &base, note));
    if (!suffix_list_is_installed())
        return fail(note, -ENOENT, "the public suffix list is missing; run `sudo airlock setup`");
    return fine(note, "the kernel and the template \"base\" are installed");
}

static int check_server(Findings *findings, Error *note) {
    const ServerStatus *server = findings->server;
    if (server->connection == -ENOENT)
        return fine(note, "not running; root's next command starts it");
    return server->connection < 0 ? fail(note, server->connection, "%s", server->error.message)
                                  : fine(note, "running");
}

static int report_records(const json_t *problems, Error *note) {
    _buf_ Buf names = {};
    size_t count = 0;
    static const char *const kinds[] = {"unknown", "unreadable"};
    FOR_EACH(kind, kinds) {
        const json_t *ids = json_object_get(problems, *kind);
        for (size_t i = 0; i < json_array_size(ids) && count + i < MAX_NAMED; i++)
            buf_printf(&names, " %.20s", json_string_value(json_array_get(ids, i)));
        count += json_array_size(ids);
    }
    if (count == 0)
        return fine(note, "every sandbox's folder has a database record");
    return fail(note, ERR_DAMAGED,
                DATABASE_PATH " has no usable record for %zu of the sandbox folders"
                              ":%s%s; put the right database back, or run `sudo airlock recover`",
                count, buf_cstr(&names), count > MAX_NAMED ? " and more" : "");
}

static int check_records_offline(uid_t owner, Error *note) {
    json_auto_t *problems = NULL;
    TRY(confine_as(owner, note));
    if (database_was_left_open())
        return warning(note,
                       "the last server did not stop cleanly; run `sudo airlock ls`, and then this again");
    TRY(store_find_unknown(&problems, note));
    return report_records(problems, note);
}

/* The server wrote the database, so root must not parse it. A child process with the server's uid does. */
static int check_records_in_child(uid_t owner, Error *note) {
    _close_pair_ int result[2] = {-1, -1};
    pid_t pid = pipe2(result, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(note, "cannot read " DATABASE_PATH);
    if (pid == 0) {
        int r = check_records_offline(owner, note);
        write_all(result[1], str_from(note->message));
        _exit(r == CHECK_OK ? 0 : r == CHECK_WARNING ? 1 : 2);
    }
    _buf_ Buf text = {};
    int status = -1;
    fd_close(&result[1]);
    read_all(result[0], sizeof(note->message), &text);
    waitpid(pid, &status, 0);
    return fail(note,
                status == 0                  ? CHECK_OK
                : status == W_EXITCODE(1, 0) ? CHECK_WARNING
                                             : ERR_DAMAGED,
                "%s", buf_cstr(&text));
}

static int check_records(Findings *findings, Error *note) {
    const ServerStatus *server = findings->server;
    struct stat state;
    if (findings->has_home && geteuid() != 0)
        return fine(note, "only root can check them");
    if (!findings->has_home || stat(HOME_STATE, &state) < 0)
        return fine(note, "none yet");
    if (server->connection < 0)
        return check_records_in_child(state.st_uid, note);
    return server->recovery ? report_records(server->recovery, note)
                            : warning(note, "%s", server->error.message);
}

/* The checks from here on are what Firecracker's guide to production asks of a host. Airlock cannot set those
 * things itself, and works without them, so they only warn. */

static bool file_has(const char *path, const char *text) {
    _buf_ Buf content = {};
    return read_file(AT_FDCWD, path, MIB, &content) == 0 && strstr(buf_cstr(&content), text);
}

static int check_smt(Findings *findings, Error *note) {
    return file_has("/sys/devices/system/cpu/smt/active", "1")
               ? warning(note, "guests share cores, and may spy on each other; boot with nosmt")
               : fine(note, "off");
}

static int check_ksm(Findings *findings, Error *note) {
    return file_has("/sys/kernel/mm/ksm/run", "1")
               ? warning(note, "merged pages let guests spy on each other; write 0 to /sys/kernel/mm/ksm/run")
               : fine(note, "off");
}

static int check_swap(Findings *findings, Error *note) {
    return file_has("/proc/swaps", "\n/")
               ? warning(note,
                         "guests' memory and secrets may reach a disk; run `sudo swapoff -a`, or encrypt it")
               : fine(note, "none");
}

static int check_processor(Findings *findings, Error *note) {
    _strv_ Strv names = {};
    _buf_ Buf open = {};
    if (list_folder(AT_FDCWD, VULNERABILITIES, &names) < 0)
        return warning(note, "the kernel does not say which vulnerabilities it has; mount /sys");
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf(VULNERABILITIES "/%s", names.items[i]);
        if (file_has(path, "Vulnerable"))
            buf_printf(&open, "%s%s", buf_len(&open) ? ", " : "", names.items[i]);
    }
    return buf_len(&open)
               ? warning(note,
                         "vulnerable to %s; update the microcode and the kernel, and leave mitigations on",
                         buf_cstr(&open))
               : fine(note, "no known vulnerability");
}

static int check_ecc(Findings *findings, Error *note) {
    return path_exists("/sys/devices/system/edac/mc/mc0")
               ? fine(note, "the memory corrects errors")
               : warning(note,
                         "no error correction is reported; against Rowhammer, use memory with ECC and TRR");
}

static int check_timers(Findings *findings, Error *note) {
    _buf_ Buf period = {};
    if (read_file(AT_FDCWD, KVM_PARAMETERS "/min_timer_period_us", KIB, &period) < 0)
        return fine(note, "KVM emulates no timer here");
    unsigned least = (unsigned)str_number_after(buf_str(&period), STR(""));
    return least < 200 ? warning(note,
                                 "a guest's timer may fire every %u microseconds, outside its cgroup; give "
                                 "kvm min_timer_period_us=200 or more",
                                 least)
                       : fine(note, "at most one each %u microseconds", least);
}

static int check_startup_speed(Findings *findings, Error *note) {
    struct utsname host;
    uname(&host);
    if (cgroup_version(NULL) == 1)
        return warning(note, "cgroup v1 makes restores slow; boot with systemd.unified_cgroup_hierarchy=1");
    if (strncmp(host.release, "6.1.", 4) == 0 && path_exists(KVM_PARAMETERS "/nx_huge_pages") &&
        !file_has(KVM_PARAMETERS "/nx_huge_pages", "never") && !file_has("/proc/mounts", "favordynmods"))
        return warning(
            note, "Linux 6.1 starts VMs slowly; run `sudo mount -o remount,favordynmods /sys/fs/cgroup`");
    return fine(note, "no known cause of slow starts");
}

static const struct {
    const char *name;
    int (*run)(Findings *findings, Error *note);
} checks[] = {
    {"user", check_user},
    {"host", check_kernel},
    {"cgroups", check_cgroups},
    {"network", check_tun},
    {"tools", check_tools},
    {"server", check_server},
    {"home", check_home},
    {"reflinks", check_reflinks},
    {"config", check_config},
    {"vmm", check_vmm},
    {"images", check_images},
    {"records", check_records},
    {"smt", check_smt},
    {"ksm", check_ksm},
    {"swap", check_swap},
    {"processor", check_processor},
    {"ecc", check_ecc},
    {"timers", check_timers},
    {"start-up", check_startup_speed},
};

int doctor_run(const ServerStatus *server, json_t **ret) {
    Findings findings = {.server = server, .config.vmm = "auto"};
    bool has_problem = false;
    *ret = json_array();
    FOR_EACH(check, checks) {
        Error note = {};
        int r = check->run(&findings, &note);
        const char *result = r < 0 ? "problem" : r == CHECK_WARNING ? "warning" : "ok";
        json_array_append_new(
            *ret, json_pack("{ss, ss, ss}", "check", check->name, "result", result, "detail", note.message));
        has_problem |= r < 0;
    }
    config_free(&findings.config);
    return has_problem;
}
