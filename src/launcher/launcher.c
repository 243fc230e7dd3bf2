#include "launcher/launcher.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/sealed.h"
#include "base/signals.h"
#include "base/socket.h"
#include "base/tool.h"
#include "launcher/api_port.h"
#include "launcher/prepare.h"
#include "launcher/role.h"
#include "launcher/uids.h"
#include "vmm/vmm.h"
#include "wire/role.h"

#define RESTART_INTERVAL (1 * SEC)
#define STOP_TIMEOUT (1 * MINUTE)
#define MAX_LOG (16 * MIB)

enum {
    MAX_WORKERS = 96
};

typedef struct {
    const char *name, *socket_path;
    uid_t uid_offset;
    int listener; /* kept here, so that callers wait in its backlog while the role restarts */
    pid_t pid;
    usec_t next_start;
} Service;

typedef struct {
    Launcher launcher;
    const ServeOptions *options;
    const VmmDriver *driver;
    int lock, signals, listener, errands;
    int master_keys;
    ApiPort api;
    Service services[3];
    pid_t workers[MAX_WORKERS];
    size_t n_workers;
    usec_t stop_by; /* NEVER until told to stop */
    bool stopped;
} Supervisor;

static Service *server_of(Supervisor *supervisor) {
    return &supervisor->services[COUNT(supervisor->services) - 1];
}

static int start_service(Supervisor *supervisor, Service *service, Error *err) {
    bool is_server = service == server_of(supervisor);
    _free_ char *port = xasprintf("%u", supervisor->launcher.api_port);
    const char *const *server_arguments =
        ARGV(supervisor->driver->name, supervisor->options->background ? "background" : "foreground");

    /* A terminal is opened anew, so that the role cannot read what root types there. */
    _close_ int terminal =
        isatty(STDERR_FILENO) ? open_at(AT_FDCWD, fd_path(STDERR_FILENO).text, O_WRONLY, 0) : -1;
    const RoleStart start = {
        .name = service->name,
        .uid = supervisor->launcher.uids + service->uid_offset,
        .arguments = is_server ? server_arguments : ARGV(port),
        .log = isatty(STDERR_FILENO) ? terminal : STDERR_FILENO,
        .fds = {service->listener, supervisor->launcher.config,
                is_server ? supervisor->api.socket : supervisor->master_keys, supervisor->api.identity},
        .n_fds = is_server                          ? 4
                 : service->uid_offset == UID_VAULT ? 3
                                                    : 2,
    };
    service->next_start = after(RESTART_INTERVAL);
    service->pid = TRY(role_start(&start, err));
    return 0;
}

/* Returns when the next one is due. */
static usec_t restart_services(Supervisor *supervisor) {
    usec_t next = NEVER;
    FOR_EACH(service, supervisor->services) {
        Error err;
        if (!service->pid && clock_now() >= service->next_start &&
            start_service(supervisor, service, &err) < 0)
            log_line("%s", err.message);
        if (!service->pid)
            next = MIN(next, service->next_start);
    }
    return next;
}

static void on_exit_of(Supervisor *supervisor, pid_t pid, int status) {
    /* VMMs and gateways end up as our children, so nobody else learns this. */
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        log_line("process %d has crashed: %s", pid, strsignal(WTERMSIG(status)));

    for (size_t i = 0; i < supervisor->n_workers; i++)
        if (supervisor->workers[i] == pid)
            supervisor->workers[i] = supervisor->workers[--supervisor->n_workers];
    FOR_EACH(service, supervisor->services) {
        if (service->pid != pid)
            continue;
        service->pid = 0;
        if (service == server_of(supervisor) && (status == 0 || supervisor->stop_by != NEVER))
            supervisor->stopped = true;
        else
            log_line("the %s ended (%s); starting it again", service->name,
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "an error");
    }
}

static void handle_signals(Supervisor *supervisor) {
    for (int number, status; (number = signals_read(supervisor->signals)) > 0;) {
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            on_exit_of(supervisor, pid, status);
        if (number == SIGCHLD || supervisor->stop_by != NEVER)
            continue;
        supervisor->stop_by = after(STOP_TIMEOUT);
        if (server_of(supervisor)->pid)
            kill(server_of(supervisor)->pid, SIGTERM);
        else
            supervisor->stopped = true;
    }
}

static void close_all(Supervisor *supervisor) {
    fd_close(&supervisor->listener);
    fd_close(&supervisor->errands);
    fd_close(&supervisor->master_keys);
    FOR_EACH(service, supervisor->services)
        fd_close(&service->listener);
    fd_close(&supervisor->api.socket);
    fd_close(&supervisor->api.identity);
    fd_close(&supervisor->lock);
}

/* Each request gets a process, which is free to block and to change namespaces. */
static void start_worker(Supervisor *supervisor, int listener, void (*answer)(const Launcher *, int fd)) {
    _close_ int fd = socket_accept(listener, 0);
    pid_t pid = fd < 0 ? -1 : fork();
    if (pid == 0) {
        close_all(supervisor);
        answer(&supervisor->launcher, fd);
        _exit(0);
    }
    if (pid > 0)
        supervisor->workers[supervisor->n_workers++] = pid;
}

static void supervise(Supervisor *supervisor) {
    while (!supervisor->stopped && clock_now() < supervisor->stop_by) {
        struct pollfd fds[] = {{supervisor->signals, POLLIN, 0},
                               {supervisor->listener, POLLIN, 0},
                               {supervisor->errands, POLLIN, 0}};
        usec_t deadline = restart_services(supervisor);
        fds_wait(fds, supervisor->n_workers < MAX_WORKERS ? COUNT(fds) : 1,
                 MIN(deadline, supervisor->stop_by));
        if (fds[1].revents)
            start_worker(supervisor, supervisor->listener, launcher_answer);
        if (fds[2].revents && supervisor->n_workers < MAX_WORKERS)
            start_worker(supervisor, supervisor->errands, launcher_run_errand);
        handle_signals(supervisor);
    }
}

/* The vault gets time to store a refresh token that is on its way. */
static void stop_service(const Service *service) {
    _close_ int process = service->uid_offset == UID_VAULT ? pidfd_open(service->pid, 0) : -1;
    if (process >= 0 && kill(service->pid, SIGTERM) == 0)
        fd_wait(process, POLLIN, after(STOP_TIMEOUT));
    if (kill(service->pid, SIGKILL) == 0)
        waitpid(service->pid, NULL, 0);
}

static void stop(Supervisor *supervisor) {
    if (supervisor->listener >= 0)
        unlink(HOME_LAUNCHER_SOCKET);
    if (supervisor->errands >= 0)
        unlink(HOME_ERRAND_SOCKET);
    fd_close(&supervisor->errands);
    FOR_EACH(service, supervisor->services)
        if (service->listener >= 0)
            unlink(service->socket_path);
    FOR_EACH(service, supervisor->services)
        if (service->pid)
            stop_service(service);
    close_all(supervisor);
}

static int listen_at(const char *path, gid_t group, Error *err) {
    int fd = unix_listen(path, group);
    return fd < 0 ? fail_code(err, fd, "cannot listen on %s/%s", home_path(), path) : fd;
}

static int open_listeners(Supervisor *supervisor, Error *err) {
    const struct group *users = getgrnam("airlock");
    gid_t api_group = users ? users->gr_gid : 0, server_group = supervisor->launcher.uids + UID_SERVER;
    supervisor->listener = TRY(listen_at(HOME_LAUNCHER_SOCKET, server_group, err));
    supervisor->errands = TRY(listen_at(HOME_ERRAND_SOCKET, supervisor->launcher.uids + UID_VAULT, err));
    FOR_EACH(service, supervisor->services)
        service->listener = TRY(listen_at(service->socket_path,
                                          service == server_of(supervisor) ? api_group : server_group, err));
    return 0;
}

static int configure(Supervisor *supervisor, Error *err) {
    _buf_ Buf text = {};
    _config_ Config config = {};
    TRY(config_read(&text, err));
    TRY(config_parse(buf_str(&text), &config, err));
    TRY(vmm_choose(config.vmm, &supervisor->driver, err));
    TRY(home_prepare(&config, &supervisor->launcher, err));
    TRY(api_port_open(&config, supervisor->options, &supervisor->api, err));
    supervisor->launcher.api_port = tcp_local_port(supervisor->api.socket);
    supervisor->master_keys = TRY(master_keys_read(&config, err));

    /* A role that restarts sees the settings that the others have. */
    int fd = supervisor->launcher.config = sealed_create("config", buf_str(&text));
    return fd < 0 ? fail_code(err, fd, "cannot keep the configuration") : 0;
}

static void log_to_file(void) {
    struct stat status;
    if (stat(HOME_LOG, &status) == 0 && (uint64_t)status.st_size > MAX_LOG)
        rename(HOME_LOG, HOME_LOG ".old");
    _close_ int log = open_at(AT_FDCWD, HOME_LOG, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (log >= 0)
        dup2(log, STDERR_FILENO);
}

static int start(Supervisor *supervisor, Error *err) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    TRY(require_root("`airlock serve`", err));
    TRY(home_enter(err));
    supervisor->lock = TRY(home_lock(err));
    if (supervisor->options->background)
        log_to_file();
    TRY(configure(supervisor, err));
    supervisor->signals = TRY(SIGNALS_OPEN(SIGCHLD, SIGTERM, SIGINT, SIGHUP));
    TRY(open_listeners(supervisor, err));
    FOR_EACH(service, supervisor->services)
        TRY(start_service(supervisor, service, err));
    return 0;
}

int launcher_serve(const ServeOptions *options, Error *err) {
    _cleanup_(stop) Supervisor supervisor = {
        .options = options,
        .lock = -1,
        .errands = -1,
        .master_keys = -1,
        .listener = -1,
        .api = {-1, -1},
        .stop_by = NEVER,
        .services =
            {
                {.name = "vault", .socket_path = HOME_VAULT_SOCKET, .uid_offset = UID_VAULT, .listener = -1},
                {.name = "dialer",
                 .socket_path = HOME_DIALER_SOCKET,
                 .uid_offset = UID_DIALER,
                 .listener = -1},
                {.name = "server", .socket_path = HOME_API_SOCKET, .uid_offset = UID_SERVER, .listener = -1},
            },
    };
    TRY(start(&supervisor, err));
    log_set_role("launcher");
    log_line("serving %s/" HOME_API_SOCKET " with %s: %s", home_path(), supervisor.driver->name,
             supervisor.driver->isolation);
    if (options->background)
        role_ready();
    supervise(&supervisor);
    return 0;
}
