#include "control/process/supervisor.h"

#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/main.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/signals.h"
#include "config/public_suffix_file.h"
#include "control/migrations.h"
#include "control/process/vault_files.h"
#include "launcher/api_port.h"
#include "launcher/mover_requests.h"
#include "launcher/prepare_home.h"
#include "launcher/vault_requests.h"
#include "mover/main.h"
#include "protocol/fleet_tls.h"
#include "protocol/startup.h"
#include "vault/main.h"

#define STOP_TIMEOUT (1 * MINUTE)

enum {
    MAX_WORKERS = 96,
    VAULT_CONNECTIONS = 4, /* to the database */
};

typedef enum {
    VAULT,
    MOVER,
    SERVER,
    CHILD_COUNT
} Child;

typedef struct {
    Config config;
    Launcher launcher;
    int signals, vault_requests, mover_requests;
    pid_t children[CHILD_COUNT];
    size_t n_workers;
    const char *ended; /* the child that has ended by itself, or NULL */
    bool is_stopping;
    Error err; /* in a child */
} Supervisor;

/* The vault starts first, so it brings the schema up to date. */
static int run_vault(void *argument) {
    Supervisor *supervisor = argument;
    Postgres *database;
    TRY(postgres_new(supervisor->config.database, VAULT_CONNECTIONS, &database, &supervisor->err));
    vault_files_use_database(database);
    return migrations_apply(database, &supervisor->err) ?: vault_main(&supervisor->err);
}

static int run_mover(void *argument) {
    Supervisor *supervisor = argument;
    return mover_main(&supervisor->config, &supervisor->err);
}

static int run_server(void *argument) {
    Supervisor *supervisor = argument;
    const Config *config = &supervisor->config;
    return server_main(&(ServerOptions){config, .asks_for_tls = api_port_has_tls(config, &config->listen)},
                       &supervisor->err);
}

static const struct {
    const char *name, *title, *socket;
    int (*run)(void *supervisor);
} children[CHILD_COUNT] = {
    [VAULT] = {"vault", "airlock-vault", HOME_VAULT_SOCKET, run_vault},
    [MOVER] = {"mover", "airlock-mover", HOME_MOVER_SOCKET, run_mover},
    [SERVER] = {"server", "airlock-server", HOME_API_SOCKET, run_server},
};

static int listen_at(const char *path, Error *err) {
    int fd = unix_listen(path, getegid());
    return fd < 0 ? fail_code(err, fd, "cannot listen on %s/%s", home_path(), path) : fd;
}

/* It leaves the terminal's process group, so that Ctrl-C stops the children in order. */
static _Noreturn void run_child(Supervisor *supervisor, Child child, const int *fds, size_t count) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (fd_arrange(fds, count) < 0 || close_range((unsigned)count, UINT_MAX, 0) < 0)
        _exit(1);
    prctl(PR_SET_NAME, children[child].title);
    log_set_process(children[child].name);
    suffix_file_open();
    int r = fiber_main(children[child].run, supervisor);
    if (r < 0)
        startup_failed(&supervisor->err);
    exit(r < 0);
}

/* Consumes `own`, which is the child's STARTUP_FD_TCP or STARTUP_FD_KEYS. */
static int start_child(Supervisor *supervisor, Child child, int own, Error *err) {
    _close_ int given = own, listener = TRY(listen_at(children[child].socket, err)),
                no_identity = memfd_create_readonly("tls", STR(""));
    _close_pair_ int ready[2] = {-1, -1};
    pid_t pid = pipe2(ready, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(err, "cannot start the %s", children[child].name);
    if (pid == 0) {
        const int fds[] = {-1,       -1, STDERR_FILENO, ready[1],
                           listener, -1, given,         [STARTUP_FD_TLS] = no_identity};
        run_child(supervisor, child, fds, COUNT(fds));
    }
    supervisor->children[child] = pid;
    fd_close(&ready[1]);
    return startup_await(ready[0], children[child].name, err);
}

static void start_worker(Supervisor *supervisor, int listener, void (*answer)(const Launcher *, int fd)) {
    _close_ int fd = socket_accept(listener, 0);
    pid_t pid = fd < 0 ? -1 : fork();
    if (pid == 0) {
        answer(&supervisor->launcher, fd);
        _exit(0);
    }
    supervisor->n_workers += pid > 0;
}

static void reap(Supervisor *supervisor) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        Child child = 0;
        while (child < CHILD_COUNT && supervisor->children[child] != pid)
            child++;
        if (child == CHILD_COUNT) {
            supervisor->n_workers--;
            continue;
        }
        supervisor->children[child] = 0;
        if (!supervisor->is_stopping && (child != SERVER || status != 0))
            supervisor->ended = children[child].name;
        supervisor->is_stopping = true;
    }
}

static void handle_events(Supervisor *supervisor, usec_t deadline) {
    struct pollfd fds[] = {{supervisor->signals, POLLIN},
                           {supervisor->vault_requests, POLLIN},
                           {supervisor->mover_requests, POLLIN}};
    fds_wait(fds, supervisor->n_workers < MAX_WORKERS ? COUNT(fds) : 1, deadline);
    if (fds[1].revents)
        start_worker(supervisor, supervisor->vault_requests, launcher_answer_vault);
    if (fds[2].revents)
        start_worker(supervisor, supervisor->mover_requests, launcher_answer_mover);
    for (int number; (number = signals_read(supervisor->signals)) > 0;)
        supervisor->is_stopping |= number != SIGCHLD;
    reap(supervisor);
}

/* The vault gets time to store an OAuth refresh token that it is about to receive. */
static void stop(Supervisor *supervisor) {
    supervisor->is_stopping = true;
    FOR_EACH(child, ((const Child[]){SERVER, VAULT, MOVER})) {
        pid_t *pid = &supervisor->children[*child];
        if (*pid)
            kill(*pid, *child == MOVER ? SIGKILL : SIGTERM);
        for (usec_t deadline = after(STOP_TIMEOUT); *pid && clock_now() < deadline;)
            handle_events(supervisor, deadline);
        unlink(children[*child].socket);
    }
}

static int check_config(const Config *config, Error *err) {
    const char *missing = !config->database       ? "database"
                          : !config->store.bucket ? "store, as s3://BUCKET/PREFIX,"
                                                  : NULL;
    if (missing)
        return fail(err, -EINVAL,
                    "a control server needs %s in %s/" HOME_CONFIG
                    "; docs/operations/fleet.md has an example",
                    missing, home_path());
    if (config->advertise &&
        fleet_address_parse(str_from(config->advertise), &(Str){}, &(uint16_t){0}, err) < 0)
        return fail_context(err, -EINVAL, "cannot use `advertise` in %s/" HOME_CONFIG, home_path());
    if (config->listen.port == 0)
        return fail(err, -EINVAL,
                    "a control server needs an address for its nodes; give --listen, such as 0.0.0.0:7447");
    return 0;
}

static void choose_advertised(Config *config) {
    char host[HOST_NAME_MAX + 1] = "";
    _strv_ Strv address = {};
    gethostname(host, sizeof(host) - 1);
    if (listen_address_is_wildcard(&config->listen))
        strv_addf(&address, "%s:%u", host, config->listen.port);
    else
        fleet_address_add(&address, &config->listen.address, config->listen.port);
    config->advertise = config->advertise ?: xstrdup(address.items[0]);
}

static int configure(Supervisor *supervisor, const char *listen, const char *advertise, Error *err) {
    Config *config = &supervisor->config;
    _buf_ Buf text = {};
    TRY(config_read(&text, err));
    TRY(config_parse(buf_str(&text), config, err));
    TRY(listen ? listen_address_parse(str_from(listen), &config->listen, err) : 0);
    if (advertise) {
        TRY(fleet_address_parse(str_from(advertise), &(Str){}, &(uint16_t){0}, err));
        free(config->advertise);
        config->advertise = xstrdup(advertise);
    }
    TRY(check_config(config, err));
    choose_advertised(config);
    supervisor->launcher = (Launcher){.roots = TRY(trusted_roots_load(&config->egress, NULL, err)),
                                      .config = memfd_create_readonly("config", buf_str(&text)),
                                      .api_port = config->listen.port,
                                      .has_one_uid = true};
    return 0;
}

static int read_master_keys(const Config *config, Error *err) {
    _close_ int keys = TRY(master_keys_read(config, err));
    struct stat status;
    if (fstat(keys, &status) < 0 || status.st_size == 0)
        return fail(err, -ENOKEY,
                    "a control server needs master_key in %s/" HOME_CONFIG
                    "; docs/operations/fleet.md says how to make one",
                    home_path());
    return fd_take(&keys);
}

static int start(Supervisor *supervisor, Error *err) {
    const Config *config = &supervisor->config;
    _close_ int port = TRY(api_port_bind(config->listen, err));
    if (make_folder(AT_FDCWD, HOME_RUN, 0700) < 0)
        return fail_errno(err, "cannot make %s/" HOME_RUN, home_path());
    supervisor->signals = TRY(SIGNALS_OPEN(SIGCHLD, SIGTERM, SIGINT, SIGHUP));
    supervisor->vault_requests = TRY(listen_at(HOME_HELPER_SOCKET, err));
    supervisor->mover_requests = TRY(listen_at(HOME_MOVER_REQUESTS_SOCKET, err));
    int keys = TRY(read_master_keys(config, err));
    TRY(start_child(supervisor, VAULT, keys, err));
    TRY(start_child(supervisor, MOVER, -1, err));
    return start_child(supervisor, SERVER, fd_take(&port), err);
}

int control_serve(const char *listen, const char *advertise, Error *err) {
    static Supervisor supervisor = {.signals = -1};
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    prctl(PR_SET_DUMPABLE, 0);
    TRY(home_enter(err));
    _close_ int lock = TRY(home_lock(err));
    TRY(configure(&supervisor, listen, advertise, err));

    int r = start(&supervisor, err);
    if (r == 0) {
        log_set_process("control");
        log_line("serving %s/" HOME_API_SOCKET " and %s for a fleet", home_path(),
                 supervisor.config.advertise);
    }
    while (r == 0 && !supervisor.is_stopping)
        handle_events(&supervisor, NEVER);
    stop(&supervisor);
    return r == 0 && supervisor.ended
               ? fail(err, -EIO, "the %s has ended; start the control server again", supervisor.ended)
               : r;
}
