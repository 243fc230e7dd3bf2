#include "launcher/server_requests.h"

#include <linux/capability.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/memfd.h"
#include "launcher/network.h"
#include "launcher/server_certificate.h"
#include "launcher/spawn.h"
#include "launcher/uids.h"
#include "launcher/vmm_process.h"
#include "protocol/rpc.h"
#include "vmm/private_pages.h"

#define REQUEST_TIMEOUT (30 * SEC)

enum {
    CONSOLE_SIZE = 64 * KIB
};

static const CgroupLimits gateway_limits = {.memory = 512 * MIB, .tasks = 4, .cpu_percent = 100};

typedef struct {
    const Launcher *launcher;
    int server;
    Jail jail;
} Worker;

/* Locks the jail, and then checks that the server is still waiting. If it gave up, it may already have had
 * the jail removed, and this request must not bring it back. */
static int lock_jail(Worker *worker, const Message *request, Error *err) {
    TRY(jail_name(worker->launcher, json_text(request->body, "id"), &worker->jail, err));
    TRY(jail_lock(&worker->jail, err));
    return fd_wait(worker->server, POLLIN, 0) == -ETIMEDOUT
               ? 0
               : fail(err, -ECANCELED, "the server cancelled the request");
}

/* Replies with the VMM's pidfd, the folder of its sockets, and its console. */
static int start_vmm(void *context, Message *request, Message *reply, Error *err) {
    Worker *worker = context;
    const VmmDriver *driver;
    VmLaunch launch;
    TRY(launch_from_request(request, &driver, &launch, err));
    TRY(lock_jail(worker, request, err));
    TRY(jail_create(&worker->jail, driver, err));
    launch.id = worker->jail.id;
    launch.uid = worker->jail.vmm_uid;
    _close_ int sockets = TRY(jail_open_sockets(&worker->jail, err));
    _close_ int console = TRY(memfd_create_bounded("console", CONSOLE_SIZE));
    message_add_fd(reply, TRY(vmm_process_start(&worker->jail, driver, &launch, request->fds, console, err)));
    message_add_fd(reply, fd_take(&sockets));
    message_add_fd(reply, fd_take(&console));
    return 0;
}

static int find_vmm(Worker *worker, const Message *request, Error *err) {
    TRY(lock_jail(worker, request, err));
    TRY(jail_find(&worker->jail, err));
    int process = cgroup_open_process(&worker->jail.vmm_cgroup);
    return process < 0 ? fail(err, -ESRCH, "its VMM is no longer running") : process;
}

/* Replies as start_vmm() does, for a VMM that is already running. */
static int open_vmm(void *context, Message *request, Message *reply, Error *err) {
    Worker *worker = context;
    int process = TRY(find_vmm(worker, request, err));
    message_add_fd(reply, process);
    message_add_fd(reply, TRY(jail_open_sockets(&worker->jail, err)));

    _close_ int console = pidfd_getfd(process, STDERR_FILENO, 0);
    if (console >= 0 && fcntl(console, F_GET_SEALS) > 0)
        message_add_fd(reply, fd_take(&console));
    return 0;
}

/* A pagemap opened with CAP_SYS_ADMIN would show the server the host's physical addresses. */
static int drop_admin_capability(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return negative_errno();
    sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    return syscall(SYS_capset, &header, sets) < 0 ? negative_errno() : 0;
}

/* The VMM decides what it has at that number, so anything else is left out. */
static int open_write_tracker(int process) {
    char name[32] = {};
    _close_ int fd = pidfd_getfd(process, VM_FD_WRITE_TRACKER, 0);
    bool is_tracker = fd >= 0 && readlink(fd_path(fd).text, name, sizeof(name) - 1) > 0 &&
                      streq(name, "anon_inode:[userfaultfd]");
    return is_tracker ? fd_take(&fd) : -ENOENT;
}

/* Replies with the descriptors of a VmProcFiles. They show the server nothing that a snapshot would not. */
static int open_vmm_proc_files(void *context, Message *request, Message *reply, Error *err) {
    static const char *const names[] = {"maps", "pagemap", "mem"};
    _close_ int process = TRY(find_vmm(context, request, err));
    _close_ int folder = open_process_folder(process);
    TRY(drop_admin_capability());
    FOR_EACH(name, names) {
        int fd = open_at(folder, *name, O_RDONLY, 0);
        if (fd < 0)
            return fail_code(err, fd, "cannot open the VMM's memory");
        message_add_fd(reply, fd);
    }
    int tracker = open_write_tracker(process);
    if (tracker >= 0)
        message_add_fd(reply, tracker);
    return 0;
}

/* Hard-links a template's image into a sandbox's folder, so that the sandbox keeps it when the template is
 * replaced. The kernel does not let the server link a file that root owns. */
static int link_image(void *context, Message *request, Message *reply, Error *err) {
    enum {
        IMAGE,
        FOLDER,
        N_FDS
    };
    const Worker *worker = context;
    struct stat image, folder;
    if (request->n_fds != N_FDS || fstat(request->fds[IMAGE], &image) < 0 ||
        fstat(request->fds[FOLDER], &folder) < 0 || image.st_mode != (S_IFREG | 0444) ||
        folder.st_uid != worker->launcher->uids + UID_SERVER)
        return fail(err, -EPERM, "the template's image has the wrong mode; run `chmod 444` on it");
    return linkat(request->fds[IMAGE], "", request->fds[FOLDER], vm_file_names[VM_IMAGE], AT_EMPTY_PATH) < 0
               ? fail_errno(err, "cannot link the template's image")
               : 0;
}

static int start_gateway(const Jail *jail, int vmm, const char *socket_path, Error *err) {
    _close_ int tcp = -1, dns = -1;
    TRY(cgroup_destroy(&jail->gateway_cgroup, err));
    TRY(cgroup_create(&jail->gateway_cgroup, &gateway_limits, err));
    TRY(network_intercept(vmm, &tcp, &dns, err));

    _close_ int listener = unix_listen(socket_path, 0);
    if (listener < 0)
        return fail_code(err, listener, "cannot make the gateway's socket");
    const SpawnOptions start = {
        .name = "gateway",
        .uid = jail->gateway_uid,
        .arguments = ARGV(jail->id),
        .log = -1,
        .fds = {listener, jail->launcher->roots, tcp, dns},
        .n_fds = 4,
        .cgroup = &jail->gateway_cgroup,
    };
    return spawn_host_process(&start, err);
}

static bool gateway_runs_another_build(const Jail *jail) {
    _close_ int process = cgroup_open_process(&jail->gateway_cgroup);
    _close_ int folder = process < 0 ? -1 : open_process_folder(process);
    struct stat theirs, ours;
    return folder >= 0 && fstatat(folder, "exe", &theirs, 0) == 0 && stat("/proc/self/exe", &ours) == 0 &&
           (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
}

/* Replies with a connection to the jail's gateway, and starts the gateway if it is not running. A gateway
 * from before an upgrade is replaced, so that it gets the upgrade's fixes. */
static int open_gateway(void *context, Message *request, Message *reply, Error *err) {
    Worker *worker = context;
    _close_ int vmm = TRY(find_vmm(worker, request, err));
    _free_ char *path = xasprintf("%s/gateway.sock", worker->jail.folder);
    int fd = gateway_runs_another_build(&worker->jail) ? -ESTALE : unix_connect(AT_FDCWD, path);
    if (fd < 0) {
        TRY(start_gateway(&worker->jail, vmm, path, err));
        fd = unix_connect(AT_FDCWD, path);
    }
    if (fd < 0)
        return fail_code(err, fd, "cannot reach the gateway");
    message_add_fd(reply, fd);
    return 0;
}

static int stop_gateway(void *context, Message *request, Message *reply, Error *err) {
    Worker *worker = context;
    TRY(lock_jail(worker, request, err));
    return cgroup_destroy(&worker->jail.gateway_cgroup, err);
}

/* The request carries two descriptors: the puller's socket to the server, and its grant from the dialer. */
static int start_puller(void *context, Message *request, Message *reply, Error *err) {
    const Launcher *launcher = ((Worker *)context)->launcher;
    const SpawnOptions start = {
        .name = "puller",
        .uid = launcher->uids + UID_PULLER,
        .arguments = (const char *const[]){NULL},
        .log = -1,
        .fds = {request->fds[0], launcher->roots, request->fds[1]},
        .n_fds = 3,
    };
    TRY(request->n_fds == 2 ? spawn_host_process(&start, err) : -EBADF);
    return 0;
}

/* Replies with the microseconds that the VMM took to exit, or 0 if there was none. */
static int remove_jail(void *context, Message *request, Message *reply, Error *err) {
    Worker *worker = context;
    TRY(jail_name(worker->launcher, json_text(request->body, "id"), &worker->jail, err));
    TRY(jail_lock(&worker->jail, err));
    reply->body = json_pack("{sI}", "vmm_exit", (json_int_t)jail_kill(&worker->jail));
    return jail_remove(&worker->jail, err);
}

static int list_jails(void *context, Message *request, Message *reply, Error *err) {
    _strv_ Strv ids = {};
    TRY(jails_list(&ids));
    reply->body = json_pack("{so}", "ids", json_from_strv(&ids));
    return 0;
}

/* Replies with the current TLS key and certificates, renewed if necessary. The server cannot choose the
 * names in them. */
static int renew_certificate(void *context, Message *request, Message *reply, Error *err) {
    _cleanup_(mapping_free) Str text = {};
    _config_ Config config = {};
    _buf_ Buf pem = {};
    TRY(memfd_map(((Worker *)context)->launcher->config, &text));
    TRY(config_parse(text, &config, err));
    TRY(server_certificate_get(&config, &pem, err));
    message_add_fd(reply, TRY(memfd_create_readonly("tls", buf_str(&pem))));
    return 0;
}

static int give_roots(void *context, Message *request, Message *reply, Error *err) {
    int roots = fcntl(((Worker *)context)->launcher->roots, F_DUPFD_CLOEXEC, 0);
    message_add_fd(reply, TRY(roots < 0 ? negative_errno() : roots));
    return 0;
}

static const RpcMethod methods[] = {
    {"vmm.start", start_vmm},          {"vmm.open", open_vmm},
    {"vmm.view", open_vmm_proc_files}, {"image.keep", link_image},
    {"gateway.open", open_gateway},    {"gateway.stop", stop_gateway},
    {"jail.remove", remove_jail},      {"jail.list", list_jails},
    {"puller.start", start_puller},    {"tls.identity", renew_certificate},
    {"tls.roots", give_roots},         {},
};

void launcher_answer_server(const Launcher *launcher, int fd) {
    Worker worker = {.launcher = launcher, .server = fd, .jail.lock = -1};
    uid_t peer;
    if (unix_peer_uid(fd, &peer) == 0 && peer == launcher->uids + UID_SERVER)
        rpc_serve_one(fd, &(RpcProtocol){.methods = methods, .limit = MESSAGE_SMALL}, &worker,
                      REQUEST_TIMEOUT);
    jail_unlock(&worker.jail);
}
