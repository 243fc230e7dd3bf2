/* `airlock doctor`. It changes nothing.  */
#include <inttypes.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/recover.h"
#include "client/client.h"
#include "config/config.h"
#include "image/template.h"
#include "launcher/cgroup.h"
#include "setup/host_checks.h"
#include "setup/kernel.h"
#include "setup/suffix_list.h"
#include "vmm/vmm.h"

#define WANTED_SPACE (2 * GIB)

typedef struct {
    Config config;
    const VmmDriver *driver;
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
    } tools[] = {
        {"nft", "nftables"},
        {"mkfs.ext4", "e2fsprogs"},
        {"mmdebstrap", "mmdebstrap"},
        {"unshare", "util-linux"},
        {"xz", "xz-utils"},
        {"curl", "curl"},
        {"tar", "tar"},
        {"git", "git"},
    };
    _buf_ Buf missing = {};
    FOR_EACH(tool, tools) {
        _free_ char *path = program_find(tool->program);
        if (!path)
            buf_printf(&missing, " %s", tool->package);
    }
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

static int check_config(Findings *findings, Error *note) {
    _buf_ Buf text = {};
    if (findings->has_home)
        TRY(config_read(&text, note));
    TRY(config_parse(buf_str(&text), &findings->config, note));
    return fine(note, "%s", buf_len(&text) ? "valid" : "none, so the defaults hold");
}

static int check_vmm(Findings *findings, Error *note) {
    _free_ char *program = NULL;
    const ListenAddress *listen = &findings->config.listen;
    TRY(vmm_choose(findings->config.vmm, listen->port && !listen_address_is_loopback(listen),
                   &findings->driver, note));
    Error why = *note;
    const VmmDriver *driver = findings->driver;
    TRY(driver->locate(&program, note));
    return fail(note, driver->has_jailer ? CHECK_OK : CHECK_WARNING, "%s (%s): %s%s", driver->name,
                why.message, driver->isolation,
                driver->has_jailer ? "" : "; run hostile code only on a host with KVM");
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
    _client_ ApiClient client = API_CLIENT_CLOSED;
    int r = client_connect_existing(&client, note);
    if (r == -ENOENT)
        return fine(note, "not running; root's next command starts it");
    return r < 0 ? r : fine(note, "running");
}

static int check_state(Findings *findings, Error *note) {
    return findings->has_home ? check_records(note) : fine(note, "none yet");
}

static const struct {
    const char *name;
    int (*check)(Findings *findings, Error *note);
} checks[] = {
    {"user", check_user},   {"host", check_kernel},   {"cgroups", check_cgroups}, {"network", check_tun},
    {"tools", check_tools}, {"server", check_server}, {"home", check_home},       {"config", check_config},
    {"vmm", check_vmm},     {"images", check_images}, {"records", check_state},
};

static void add_row(json_t *rows, const char *name, int result, const Error *note) {
    const char *word = result < 0 ? "problem" : result == CHECK_WARNING ? "warning" : "ok";
    json_array_append_new(rows,
                          json_pack("{ss, ss, ss}", "check", name, "result", word, "detail", note->message));
}

static int doctor(const Args *args, Error *err) {
    Findings findings = {.config.vmm = "auto"};
    json_auto_t *rows = json_array();
    int status = 0;
    FOR_EACH(entry, checks) {
        Error note = {};
        int r = entry->check(&findings, &note);
        status |= r < 0;
        add_row(rows, entry->name, r, &note);
    }
    for (const HostCheck *entry = production_checks; entry->name; entry++) {
        Error note = {};
        add_row(rows, entry->name, entry->check(&note), &note);
    }
    config_free(&findings.config);
    print_list(args, rows, ARGV("check", "result", "detail"));
    return status;
}

const CliCommand doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Check this host, name the VMM it would use, and give the cure for each problem",
    .example = "sudo airlock doctor",
    .options = {json_options},
    .run = doctor,
};
