#include "api/main.h"

#include <malloc.h>
#include <signal.h>
#include <sys/socket.h>

#include "api/dispatch.h"
#include "api/metrics_port.h"
#include "api/server_tls.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/signals.h"
#include "protocol/node_lease.h"
#include "protocol/startup.h"
#include "service/fleet.h"

#define IDLE_EXIT (30 * SEC)
#define CERTIFICATE_REFRESH (1 * MINUTE)
#define REQUEST_LOG_LIMIT RATE_LIMIT(20, 1000)

typedef struct {
    Server server;
    int signals;
} ServerProcess;

static int load_certificate(Server *server, Error *err) {
    _close_ int identity = TRY(service_open_tls_identity(server->service, err));
    return server_tls_load(&server->tls, identity, err);
}

static void refresh_certificate(Server *server) {
    Error err = {};
    int r = load_certificate(server, &err);
    if (r < 0 && r != -ECANCELED)
        log_line("keeping the present TLS certificate: %s", error_message(r, &err));
}

/* So that a renewal needs no restart. */
static void keep_certificate_fresh(void *server) {
    while (fiber_sleep(CERTIFICATE_REFRESH) == 0)
        refresh_certificate(server);
}

static void leave_fleet(void *service) {
    service_leave_fleet(service);
}

static void handle_signals(void *argument) {
    ServerProcess *process = argument;
    _group_ FiberGroup leaving = {};
    while (fd_wait(process->signals, POLLIN, NEVER) == 0) {
        int number = signals_read(process->signals);
        if (number == SIGTERM)
            service_stop(process->server.service);
        else if (number == SIGNAL_LEAVE && leaving.count == 0)
            fiber_spawn(&leaving, leave_fleet, process->server.service);
    }
}

static void disconnect_expired_key(void *server, const char *key_id) {
    server_disconnect_key(server, key_id, NULL);
}

static bool is_idle(const Server *server) {
    bool port_link_may_wake_one = server->listens_on_tcp && service_has_suspended_sandboxes(server->service);
    return LIST_EMPTY(&server->clients) && !server->url_is_published && !port_link_may_wake_one &&
           service_is_idle(server->service);
}

/* A link to the console that has yet to be opened keeps the server running. */
static usec_t idle_exit_time(const Server *server) {
    usec_t now = clock_wall(),
           link_expiry = console_tokens_last_expiry(&server->console_tokens, CONSOLE_LINK);
    return server->is_background && is_idle(server) ? after(MAX(now + IDLE_EXIT, link_expiry) - now) : NEVER;
}

static bool tcp_socket_is_listening(void) {
    int listening = false;
    getsockopt(STARTUP_FD_TCP, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(listening)});
    return listening;
}

static int run(ServerProcess *process, Error *err) {
    Server *server = &process->server;
    TRY(service_start(server->service, disconnect_expired_key, server, err));
    if (server->tls) {
        /* A restarted server inherits the certificate that the launcher began with, which may be old. */
        refresh_certificate(server);
        fiber_spawn(&server->tasks, keep_certificate_fresh, server);
    }
    if (tcp_socket_is_listening())
        TRY(server_listen_on_tcp(server, err));
    fiber_spawn(&server->tasks, handle_signals, process);
    server_listen_on_socket(server);

    while (!service_is_stopping(server->service))
        if (service_wait(server->service, idle_exit_time(server)) < 0 &&
            !service_is_moving_saves(server->service))
            service_stop(server->service);
    return 0;
}

/* glibc raises these thresholds to the largest block that it has seen freed. Each thread's arena would then
 * keep the megabytes with which it last packed a save, and by default there are eight arenas to a core. */
static void fix_malloc_thresholds(void) {
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, 512 * KIB);
}

int server_main(const ServerOptions *options, Error *err) {
    fix_malloc_thresholds();
    _close_ int signals = TRY(SIGNALS_OPEN(SIGTERM, SIGNAL_LEAVE));
    ServerProcess process = {
        {.serve = dispatch_requests, .is_background = options->background, .request_log = REQUEST_LOG_LIMIT},
        signals};
    Server *server = &process.server;
    TRY(server_tls_load(&server->tls, STARTUP_FD_TLS, err));
    TRY(service_open(options->config, options->driver, &server->service, err));
    TRY(options->asks_for_tls ? load_certificate(server, err) : 0);
    TRY(metrics_port_open(server, options->config->metrics_listen, err));

    /* Starting the service needs the launcher, which is waiting for this. */
    startup_ready();
    int r = run(&process, err);
    fiber_group_stop(&server->tasks);
    console_tokens_expire(&server->console_tokens, NEVER);
    service_close(server->service);
    SSL_CTX_free(server->tls);
    return r;
}
