#include "launcher/launcher.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/signals.h"
#include "launcher/api_port.h"
#include "launcher/aws_settings.h"
#include "launcher/cgroup_layout.h"
#include "launcher/fence.h"
#include "launcher/jail.h"
#include "launcher/join.h"
#include "launcher/mover_requests.h"
#include "launcher/prepare_home.h"
#include "launcher/server_requests.h"
#include "launcher/spawn.h"
#include "launcher/uids.h"
#include "launcher/vault_requests.h"
#include "launcher/work_fs.h"
#include "launcher/work_resizer.h"
#include "protocol/node_lease.h"
#include "protocol/startup.h"
#include "vmm/guest_cpu.h"
#include "vmm/vmm.h"

#define RESTART_INTERVAL (1 * SEC)
#define STOP_TIMEOUT (1 * MINUTE)
#define EARLY_EXIT (10 * SEC)
#define MAX_LOG (16 * MIB)

enum {
    MAX_WORKERS = 96,
    MAX_EARLY_EXITS = 3,
};

typedef struct {
    const char *name, *socket_path;
    uid_t uid_offset;
    int listener; /* we keep it open, so that callers wait in its backlog during a restart */
    pid_t pid;
    usec_t started, next_start; /* the next is NEVER if the home does not need it */
    unsigned early_exits;       /* in a row */
} Service;

typedef struct {
    Launcher launcher;
    const ServeOptions *options;
    const VmmDriver *driver;
    int lock, signals;
    int server_listener, vault_listener, mover_listener; /* for their requests to us */
    int master_keys, guest_cpu; /* read-only memfds, for the vault and for the server */
    ApiPort api;
    WorkFs work;
    bool store_is_bucket;
    char *store_endpoint; /* or NULL */
    int join_token;       /* a read-only memfd, for the uplink */
    bool is_node, has_just_joined;
    bool is_leaving; /* it is a pod that has been told to stop */
    Service services[7];
    pid_t workers[MAX_WORKERS];
    size_t n_workers;
    usec_t stop_deadline; /* NEVER until told to stop */
    bool stopped;
    int server_status;
} Supervisor;

static Service *server_of(Supervisor *supervisor) {
    return &supervisor->services[COUNT(supervisor->services) - 1];
}

static Service *resizer_of(Supervisor *supervisor) {
    return &supervisor->services[0];
}

static Service *mover_of(Supervisor *supervisor) {
    return &supervisor->services[1];
}

static Service *fence_of(Supervisor *supervisor) {
    return &supervisor->services[2];
}

static Service *uplink_of(Supervisor *supervisor) {
    return &supervisor->services[3];
}

static pid_t spawn_service(Supervisor *supervisor, const Service *service, Error *err) {
    if (service == fence_of(supervisor))
        return fence_start(supervisor->launcher.uids, err);
    if (service == resizer_of(supervisor))
        return resizer_start(&supervisor->work.space, supervisor->launcher.uids, service->listener,
                             supervisor->work.launcher[0], err);

    bool is_server = service == server_of(supervisor);
    _free_ char *port = xasprintf("%u", supervisor->launcher.api_port);
    const char *const *server_arguments =
        ARGV(supervisor->driver->name, supervisor->options->exports      ? "exporting"
                                       : supervisor->options->suspends   ? "suspending"
                                       : supervisor->options->background ? "background"
                                                                         : "foreground");

    /* If stderr is a terminal, it is reopened write-only, so that the process cannot read what root types
     * there. */
    _close_ int terminal =
        isatty(STDERR_FILENO) ? open_at(AT_FDCWD, fd_path(STDERR_FILENO).text, O_WRONLY, 0) : -1;
    const SpawnOptions start = {
        .name = service->name,
        .uid = supervisor->launcher.uids + service->uid_offset,
        .arguments = is_server ? server_arguments
                     : service == mover_of(supervisor)
                         ? ARGV(supervisor->store_is_bucket ? "bucket" : "folder")
                         : ARGV(port, supervisor->store_endpoint),
        .log = isatty(STDERR_FILENO) ? terminal : STDERR_FILENO,
        .fds = {service->listener, supervisor->launcher.config,
                is_server                          ? supervisor->api.socket
                : service == uplink_of(supervisor) ? supervisor->join_token
                                                   : supervisor->master_keys,
                supervisor->api.identity, supervisor->guest_cpu},
        .n_fds = is_server                                                              ? 5
                 : service->uid_offset == UID_VAULT || service == uplink_of(supervisor) ? 3
                                                                                        : 2,
    };
    return spawn_host_process(&start, err);
}

static int start_service(Supervisor *supervisor, Service *service, Error *err) {
    service->next_start = after(RESTART_INTERVAL);
    service->pid = TRY(spawn_service(supervisor, service, err));
    service->started = clock_now();
    if (supervisor->is_leaving && service == server_of(supervisor))
        kill(service->pid, SIGNAL_LEAVE);
    return 0;
}

/* Clients wait in the backlog while the server restarts. If it cannot start, this tells them why. Root
 * never reads their requests. A client on TCP may be anyone, so it is disconnected without an explanation. */
static void refuse_waiting_clients(Supervisor *supervisor, const char *why) {
    _buf_ Buf body = {}, response = {};
    json_auto_t *error = json_pack("{s{ss, ss+, sb}}", "error", "code", "cannot_start", "message",
                                   "the server cannot start: ", why, "retryable", true);
    json_append(&body, error);
    buf_printf(&response,
               "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n"
               "Content-Length: %zu\r\n\r\n%s",
               buf_len(&body), buf_cstr(&body));
    for (int i = 0; i < SOMAXCONN; i++) {
        _close_ int local = socket_accept(server_of(supervisor)->listener, 0),
                    remote = socket_accept(supervisor->api.socket, 0);
        if (local < 0 && remote < 0)
            return;
        send(local, buf_str(&response).ptr, buf_len(&response), MSG_NOSIGNAL);
    }
}

static void restart_service(Supervisor *supervisor, Service *service) {
    Error err;
    if (start_service(supervisor, service, &err) == 0)
        return;
    log_line("%s", err.message);
    if (service == server_of(supervisor))
        refuse_waiting_clients(supervisor, err.message);
}

/* Returns the time of the next attempt, or NEVER if all are running. */
static usec_t restart_services(Supervisor *supervisor) {
    usec_t next = NEVER;
    FOR_EACH(service, supervisor->services) {
        if (!service->pid && clock_now() >= service->next_start)
            restart_service(supervisor, service);
        if (!service->pid)
            next = MIN(next, service->next_start);
    }
    return next;
}

static void on_service_died(Supervisor *supervisor, Service *service, int status) {
    const char *cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "an error";
    log_line("the %s ended (%s); starting it again", service->name, cause);
    service->early_exits = clock_now() - service->started < EARLY_EXIT ? service->early_exits + 1 : 0;

    /* SIGKILL comes from outside, and says nothing of whether the next server will last. */
    bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (service == server_of(supervisor) && service->early_exits >= MAX_EARLY_EXITS && !was_killed) {
        _free_ char *why = xasprintf("it keeps ending (%s); its log may say why", cause);
        refuse_waiting_clients(supervisor, why);
    }
}

static void on_child_exited(Supervisor *supervisor, pid_t pid, int status) {
    /* VMMs and gateways are reparented to us, so no other process can report their crashes. */
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        log_line("process %d has crashed: %s", pid, strsignal(WTERMSIG(status)));

    for (size_t i = 0; i < supervisor->n_workers; i++)
        if (supervisor->workers[i] == pid)
            supervisor->workers[i] = supervisor->workers[--supervisor->n_workers];
    FOR_EACH(service, supervisor->services) {
        if (service->pid != pid)
            continue;
        service->pid = 0;
        if (service == server_of(supervisor) &&
            (status == 0 || supervisor->stop_deadline != NEVER || supervisor->options->suspends)) {
            supervisor->stopped = true;
            supervisor->server_status = status;
        } else {
            on_service_died(supervisor, service, status);
        }
    }
}

/* A pod's guests end with it, so the server first has them moved, and then exits. The kubelet limits the
 * time.
 */
static void leave_fleet(Supervisor *supervisor) {
    supervisor->is_leaving = true;
    if (server_of(supervisor)->pid)
        kill(server_of(supervisor)->pid, SIGNAL_LEAVE);
}

static void handle_signals(Supervisor *supervisor) {
    for (int number, status; (number = signals_read(supervisor->signals)) > 0;) {
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            on_child_exited(supervisor, pid, status);
        /* A host that is going down sends its signals more than once. */
        if (number == SIGCHLD || supervisor->stop_deadline != NEVER ||
            (supervisor->options->suspends && number != SIGINT))
            continue;
        if (number == SIGTERM && supervisor->options->service_account) {
            leave_fleet(supervisor);
            continue;
        }
        supervisor->stop_deadline = after(STOP_TIMEOUT);
        if (server_of(supervisor)->pid)
            kill(server_of(supervisor)->pid, SIGTERM);
        else
            supervisor->stopped = true;
    }
}

static void close_all(Supervisor *supervisor) {
    fd_close(&supervisor->server_listener);
    fd_close(&supervisor->vault_listener);
    fd_close(&supervisor->mover_listener);
    fd_close(&supervisor->master_keys);
    fd_close(&supervisor->guest_cpu);
    fd_close(&supervisor->join_token);
    FOR_EACH(service, supervisor->services)
        fd_close(&service->listener);
    fd_close(&supervisor->api.socket);
    fd_close(&supervisor->api.identity);
    work_fs_close(&supervisor->work);
    fd_close(&supervisor->lock);
}

/* Each request gets a process of its own, which may block and change namespaces. */
static void start_worker(Supervisor *supervisor, int listener, void (*answer)(const Launcher *, int fd)) {
    _close_ int fd = socket_accept(listener, 0);
    pid_t pid = fd < 0 ? -1 : fork();
    if (pid == 0) {
        if (supervisor->store_is_bucket && answer != launcher_answer_mover)
            aws_variables_erase();
        close_all(supervisor);
        answer(&supervisor->launcher, fd);
        _exit(0);
    }
    if (pid > 0)
        supervisor->workers[supervisor->n_workers++] = pid;
}

static void supervise(Supervisor *supervisor) {
    while (!supervisor->stopped && clock_now() < supervisor->stop_deadline) {
        struct pollfd fds[] = {{supervisor->signals, POLLIN, 0},
                               {supervisor->server_listener, POLLIN, 0},
                               {supervisor->vault_listener, POLLIN, 0},
                               {supervisor->mover_listener, POLLIN, 0}};
        usec_t deadline = restart_services(supervisor);
        fds_wait(fds, supervisor->n_workers < MAX_WORKERS ? COUNT(fds) : 1,
                 MIN(deadline, supervisor->stop_deadline));
        if (fds[1].revents)
            start_worker(supervisor, supervisor->server_listener, launcher_answer_server);
        if (fds[2].revents && supervisor->n_workers < MAX_WORKERS)
            start_worker(supervisor, supervisor->vault_listener, launcher_answer_vault);
        if (fds[3].revents && supervisor->n_workers < MAX_WORKERS)
            start_worker(supervisor, supervisor->mover_listener, launcher_answer_mover);
        handle_signals(supervisor);
    }

    /* Guests need these two after we have gone. */
    if (supervisor->is_node && !fence_of(supervisor)->pid)
        restart_service(supervisor, fence_of(supervisor));
    if (supervisor->work.is_mounted && !resizer_of(supervisor)->pid)
        restart_service(supervisor, resizer_of(supervisor));
}

/* The vault gets time to store an OAuth refresh token that it is about to receive. */
static void stop_service(const Service *service) {
    _close_ int process = service->uid_offset == UID_VAULT ? pidfd_open(service->pid, 0) : -1;
    if (process >= 0 && kill(service->pid, SIGTERM) == 0)
        fd_wait(process, POLLIN, after(STOP_TIMEOUT));
    if (kill(service->pid, SIGKILL) == 0)
        waitpid(service->pid, NULL, 0);
}

static void stop(Supervisor *supervisor) {
    if (supervisor->server_listener >= 0)
        unlink(HOME_LAUNCHER_SOCKET);
    if (supervisor->vault_listener >= 0)
        unlink(HOME_HELPER_SOCKET);
    if (supervisor->mover_listener >= 0)
        unlink(HOME_MOVER_REQUESTS_SOCKET);
    free(supervisor->store_endpoint);
    fd_close(&supervisor->vault_listener);
    FOR_EACH(service, supervisor->services)
        if (service->listener >= 0)
            unlink(service->socket_path);
    FOR_EACH(service, supervisor->services)
        if (service->pid && service != resizer_of(supervisor) && service != fence_of(supervisor))
            stop_service(service);
    if (fence_of(supervisor)->pid)
        fence_stop(supervisor->launcher.uids);
    if (supervisor->has_just_joined && !uplink_of(supervisor)->started)
        join_undo();
    work_fs_stop(&supervisor->work, supervisor->launcher.uids, resizer_of(supervisor)->pid);
    if (supervisor->stopped && supervisor->options->service_account && node_lease_read().has_left)
        join_forget_fleet();
    close_all(supervisor);
}

static int listen_at(const char *path, gid_t group, Error *err) {
    int fd = unix_listen(path, group);
    return fd < 0 ? fail_code(err, fd, "cannot listen on %s/%s", home_path(), path) : fd;
}

static int open_listeners(Supervisor *supervisor, Error *err) {
    const struct group *users = getgrnam("airlock");
    gid_t api_group = users ? users->gr_gid : 0, server_group = supervisor->launcher.uids + UID_SERVER;
    supervisor->server_listener = TRY(listen_at(HOME_LAUNCHER_SOCKET, server_group, err));
    supervisor->vault_listener =
        TRY(listen_at(HOME_HELPER_SOCKET, supervisor->launcher.uids + UID_VAULT, err));
    if (mover_of(supervisor)->next_start != NEVER)
        supervisor->mover_listener =
            TRY(listen_at(HOME_MOVER_REQUESTS_SOCKET, supervisor->launcher.uids + UID_MOVER, err));
    FOR_EACH(service, supervisor->services) {
        gid_t group = service == server_of(supervisor) ? api_group : server_group;
        if (!service->socket_path)
            continue;
        if (service->next_start == NEVER)
            unlink(service->socket_path);
        else
            service->listener = TRY(listen_at(service->socket_path, group, err));
    }

    /* Three uids call the uplink, which checks each caller itself. */
    if (supervisor->is_node && chmod(HOME_UPLINK_SOCKET, 0666) < 0)
        return fail_errno(err, "cannot listen on %s/" HOME_UPLINK_SOCKET, home_path());
    return 0;
}

static int describe_guest_cpu(const VmmDriver *driver, const Config *config, Error *err) {
    _buf_ Buf description = {};
    TRY(guest_cpu_describe(driver, config->cpu_template, &description, err));
    int fd = memfd_create_readonly("cpu", buf_str(&description));
    return fd < 0 ? fail_code(err, fd, "cannot copy the description of the processor into memory") : fd;
}

/* A node listens for its control servers however it was started, and speaks only the fleet's TLS. */
static int choose_address(Supervisor *supervisor, Config *config, ListenAddress *ret, Error *err) {
    const ServeOptions *options = supervisor->options;
    Membership membership;
    if ((options->join || home_is_node()) && (config->master_key || config->database))
        return fail(err, -EINVAL,
                    "a node must have neither master_key nor database; remove them from %s/" HOME_CONFIG,
                    home_path());
    supervisor->join_token = TRY(join_take_token(options, supervisor->signals, err));
    supervisor->has_just_joined = TRY(join_prepare(options, config, supervisor->join_token, err));
    supervisor->is_node = home_is_node();
    if (config->database || config->metrics_listen.port || config->kubernetes.ca_config_map)
        return fail(err, -EINVAL,
                    "%s/" HOME_CONFIG " has `%s`, which is for a control server; run `airlock control`",
                    home_path(),
                    config->database              ? "database"
                    : config->metrics_listen.port ? "metrics_listen"
                                                  : "kubernetes");
    if (!supervisor->is_node) {
        fence_of(supervisor)->next_start = uplink_of(supervisor)->next_start = NEVER;
        return api_port_choose(config, options->listen, options->background || options->suspends, ret, err);
    }
    config_use_fleets_store(config);
    config->tls = TLS_OFF;
    TRY(membership_read(&membership, err));
    return listen_address_parse(str_from(membership.listen), ret, err);
}

static int configure(Supervisor *supervisor, Error *err) {
    _buf_ Buf text = {};
    _config_ Config config = {};
    TRY(config_read(&text, err));
    TRY(config_parse(buf_str(&text), &config, err));
    ListenAddress address;
    TRY(choose_address(supervisor, &config, &address, err));
    TRY(vmm_choose(config.vmm, !listen_address_is_loopback(&address), &supervisor->driver, err));
    supervisor->guest_cpu = TRY(describe_guest_cpu(supervisor->driver, &config, err));
    TRY(home_prepare(&config, &supervisor->launcher, &supervisor->work, err));
    if (!supervisor->work.is_mounted)
        resizer_of(supervisor)->next_start = NEVER;
    if (!config.store.location)
        mover_of(supervisor)->next_start = NEVER;
    supervisor->store_is_bucket = config.store.bucket;
    supervisor->store_endpoint = supervisor->is_node ? NULL : aws_endpoint_find(&config.store);
    TRY(api_port_open(&config, address, &supervisor->api, err));
    supervisor->launcher.api_port = tcp_local_port(supervisor->api.socket);
    supervisor->master_keys = TRY(master_keys_read(&config, err));

    /* A process that is restarted must see the same settings as the others, even if the file has changed. */
    int fd = supervisor->launcher.config = memfd_create_readonly("config", buf_str(&text));
    return fd < 0 ? fail_code(err, fd, "cannot copy the configuration into memory") : 0;
}

static void log_to_file(void) {
    struct stat status;
    if (stat(HOME_LOG, &status) == 0 && (uint64_t)status.st_size > MAX_LOG)
        rename(HOME_LOG, HOME_LOG ".old");
    _close_ int log = open_at(AT_FDCWD, HOME_LOG, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (log >= 0)
        dup2(log, STDERR_FILENO);
}

static int open_signals(void) {
    return SIGNALS_OPEN(SIGCHLD, SIGTERM, SIGINT, SIGHUP);
}

static int start(Supervisor *supervisor, Error *err) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    TRY(require_root("`airlock serve`", err));
    TRY(home_enter(err));
    supervisor->lock = supervisor->options->exports ? -1 : TRY(home_lock(err));
    TRY(home_upgrade(err));
    if (supervisor->options->background || supervisor->options->exports)
        log_to_file();
    TRY(cgroup_choose_layout(supervisor->options->service_account, err));

    /* A pod's first process would lose a signal that came before this, and it may wait long to join. */
    supervisor->signals = supervisor->options->service_account ? TRY(open_signals()) : -1;
    TRY(configure(supervisor, err));
    if (supervisor->signals < 0)
        supervisor->signals = TRY(open_signals());
    TRY(open_listeners(supervisor, err));
    FOR_EACH(service, supervisor->services)
        if (service->next_start != NEVER)
            TRY(start_service(supervisor, service, err));
    return 0;
}

static int run(const ServeOptions *options, Error *err) {
    _cleanup_(stop) Supervisor supervisor = {
        .options = options,
        .lock = -1,
        .vault_listener = -1,
        .mover_listener = -1,
        .master_keys = -1,
        .server_listener = -1,
        .guest_cpu = -1,
        .join_token = -1,
        .api = {-1, -1},
        .work = WORK_FS_CLOSED,
        .stop_deadline = NEVER,
        .services =
            {
                {.name = RESIZER, .socket_path = HOME_RESIZER_SOCKET, .listener = -1},
                {.name = "mover", .socket_path = HOME_MOVER_SOCKET, .uid_offset = UID_MOVER, .listener = -1},
                {.name = FENCE, .listener = -1},
                {.name = "uplink",
                 .socket_path = HOME_UPLINK_SOCKET,
                 .uid_offset = UID_UPLINK,
                 .listener = -1},
                {.name = "vault", .socket_path = HOME_VAULT_SOCKET, .uid_offset = UID_VAULT, .listener = -1},
                {.name = "dialer",
                 .socket_path = HOME_DIALER_SOCKET,
                 .uid_offset = UID_DIALER,
                 .listener = -1},
                {.name = "server", .socket_path = HOME_API_SOCKET, .uid_offset = UID_SERVER, .listener = -1},
            },
    };
    TRY(start(&supervisor, err));
    log_set_process("launcher");
    if (!options->suspends)
        log_line("serving %s/" HOME_API_SOCKET " with %s: %s", home_path(), supervisor.driver->name,
                 supervisor.driver->isolation);
    if (options->background)
        startup_ready();
    supervise(&supervisor);
    if (options->exports && supervisor.server_status != 0)
        return fail(err, -EIO, "its server has failed; %s/" HOME_LOG " says why", home_path());
    if (options->suspends && supervisor.server_status != 0)
        return fail(err, -EIO, "not every sandbox was suspended; the lines above say why");
    return 0;
}

int launcher_suspend_all(Error *err) {
    _strv_ Strv jails = {};
    TRY(home_enter(err));
    jails_list(&jails);
    return jails.count > 0 ? run(&(ServeOptions){.suspends = true}, err) : 0;
}

int launcher_export(Error *err) {
    return run(&(ServeOptions){.suspends = true, .exports = true}, err);
}

/* systemd stops a service with the same signal whether or not the host is going down, so it has to be asked.
 */
static bool host_is_going_down(void) {
    _buf_ Buf state = {};
    if (path_exists("/run/systemd/system"))
        subprocess_run(&(Subprocess){.argv = ARGV("systemctl", "show", "--property=SystemState", "--value"),
                                     .output = &state,
                                     .timeout = STOP_TIMEOUT},
                       NULL);
    return str_equal(buf_str(&state), STR("stopping\n"));
}

/* The host processes are started again to do the suspending, since the shutdown may have signalled them
 * too. */
int launcher_serve(const ServeOptions *options, Error *err) {
    TRY(run(options, err));
    if (!host_is_going_down())
        return 0;
    log_line("the host is going down, so its sandboxes are being suspended");
    return launcher_suspend_all(err);
}
