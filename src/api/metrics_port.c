#include "api/metrics_port.h"

#include <sys/socket.h>

#include "api/v1/v1.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "http/http1_io.h"
#include "http/url.h"
#include "launcher/api_port.h"

#define TIMEOUT (10 * SEC)

enum {
    MAX_CLIENTS = 4 /* so that they cannot take the connections to the database */
};

typedef struct {
    Server *server;
    int socket;
} MetricsPort;

static void answer(void *server, int fd) {
    _conn_ Conn conn = {.fd = fd};
    _head_ HttpHead request = {}, response = {.status = 200};
    _buf_ Buf body = {};
    if (http_read_request(&conn, &request, after(TIMEOUT), NULL) < 0)
        return;
    if (str_equal(request.method, STR("GET")) && str_equal(url_path(request.target), STR("/metrics")))
        v1_put_fleet_metrics(&body, server);
    else
        response.status = 404;
    http_add_field(&response, STR("Content-Type"), STR(METRICS_TYPE));
    http_add_field(&response, STR("Connection"), STR("close"));
    http_send(&conn, &response, buf_str(&body), after(TIMEOUT));
}

static void accept_clients(void *argument) {
    _free_ MetricsPort *port = argument;
    _close_ int socket = port->socket;
    _group_ FiberGroup clients = {};
    socket_serve(socket, &clients, MAX_CLIENTS, answer, port->server);
}

int metrics_port_open(Server *server, ListenAddress address, Error *err) {
    if (address.port == 0)
        return 0;
    _close_ int socket = TRY(api_port_bind(address, err));
    if (listen(socket, SOMAXCONN) < 0)
        return fail_errno(err, "cannot listen on the port of metrics_listen");
    MetricsPort *port = NEW(MetricsPort);
    *port = (MetricsPort){server, fd_take(&socket)};
    fiber_spawn(&server->tasks, accept_clients, port);
    return 0;
}
