/* The life of a replica, and its certificates. */
#include "service/service.h"

#include <ifaddrs.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "control/control.h"
#include "control/events.h"
#include "control/janitor.h"
#include "control/replicas.h"
#include "crypto/certificate.h"
#include "launcher/aws_settings.h"
#include "launcher/server_certificate.h"
#include "policy/host.h"
#include "sandbox/host_calls.h"
#include "control/callbacks.h"
#include "control/guest_link.h"

#define CERTIFICATE_RENEWAL (1 * DAY)
#define CERTIFICATE_RETRY (1 * MINUTE)

enum {
    MAX_CONNECTIONS = 16, /* to the database */
    RENEWAL_CONNECTIONS = 4,
    MAX_CALLBACKS = 4096, /* of one node at once */
};

static int renew_certificate(Service *service, Error *err) {
    _key_pair_ KeyPair own = {key_generate()};
    _buf_ Buf public_key = {}, identity = {};
    _message_ Message reply = {};
    public_key_append(&public_key, own.key);
    TRY(vault_call("fleet.machine",
                   &(Message){json_pack("{ss, ss}", "name", CONTROL_TLS_NAME, "key", buf_cstr(&public_key))},
                   &reply, err));
    Str pem = str_from(json_text(reply.body, "pem"));
    _cleanup_(X509_freep) X509 *ca = tls_parse_certificate(pem);
    own.certificate = tls_parse_certificate(str_from(json_text(reply.body, "certificate")));
    key_pair_append(&identity, &own);
    TRY(fleet_tls_context_new(buf_str(&identity), pem, &service->tls, err));
    service->ca_digest = public_key_digest(X509_get0_pubkey(ca));
    buf_clear(&service->ca);
    buf_append(&service->ca, pem);
    return 0;
}

static void keep_certificate_fresh(void *service) {
    for (usec_t wait = CERTIFICATE_RENEWAL; fiber_sleep(wait) == 0;)
        wait = renew_certificate(service, NULL) < 0 ? CERTIFICATE_RETRY : CERTIFICATE_RENEWAL;
}

static void add_own_addresses(const ListenAddress *listen, Strv *list) {
    struct ifaddrs *interfaces = NULL;
    Address address;
    if (!listen_address_is_wildcard(listen))
        fleet_address_add(list, &listen->address, listen->port);
    else if (getifaddrs(&interfaces) == 0)
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
            if (each->ifa_addr && address_from_socket(each->ifa_addr, &address) == 0)
                fleet_address_add(list, &address, listen->port);
    freeifaddrs(interfaces);
}

static void list_closed_addresses(Service *service) {
    const Config *config = service->config;
    _free_ char *endpoint = aws_endpoint_find(&config->store);
    WebUrl store;
    STRV_ADD(&service->closed_addresses, config->advertise);
    add_own_addresses(&config->listen, &service->closed_addresses);
    postgres_list_servers(service->database, &service->closed_addresses);
    if (endpoint && url_parse_web(str_from(endpoint), &store, NULL) >= 0)
        strv_addf(&service->closed_addresses, "%s:%u", store.host.name, store.port);
}

DEFINE_CLEANUP(Service *, service_close)

int service_open(const Config *config, const VmmDriver *driver, Service **ret, Error *err) {
    static const PeerProtocol from_nodes = {callbacks_answer, guest_links_take_note, MAX_CALLBACKS};
    _cleanup_(service_closep) Service *service = NEW(Service);
    *service = (Service){config, .replica = random_u64() >> 1 | 1, .in_touch_since = NEVER,
                         .events = {.first = 1, .next = 1}};
    service->nodes = (Nodes){.protocol = &from_nodes, .on_disconnect = guest_links_detach};
    TRY(postgres_new(config->database, MAX_CONNECTIONS, &service->database, err));
    TRY(postgres_new(config->database, RENEWAL_CONNECTIONS, &service->renewals, err));
    list_closed_addresses(service);
    TRY(renew_certificate(service, err));
    TRY(events_load(service, err));
    TRY(replicas_join(service, err));
    *ret = TAKE(service);
    return 0;
}

int service_start(Service *service, KeyExpiredHook key_expired, void *context, Error *err) {
    service->key_ended = key_expired;
    service->key_ended_context = context;
    fiber_spawn(&service->tasks, keep_certificate_fresh, service);
    replicas_start_heartbeat(service);
    events_start(service);
    janitor_start(service);
    return 0;
}

void service_stop(Service *service) {
    service->is_stopping = true;
    service_notify(service);
}

void service_close(Service *service) {
    if (!service)
        return;
    service_stop(service);
    fiber_group_stop(&service->tasks);
    replicas_leave(service);
    host_calls_close();
    nodes_free(&service->nodes);
    events_free(&service->events);
    postgres_free(service->database);
    postgres_free(service->renewals);
    SSL_CTX_free(service->tls);
    strv_free(&service->closed_addresses);
    buf_free(&service->ca);
    buf_free(&service->api_identity);
    free(service);
}

bool service_is_stopping(const Service *service) {
    return service->is_stopping;
}

const Config *service_config(const Service *service) {
    return service->config;
}

/* The next three are for a server that exits when it is idle, which a control server never does. */

bool service_is_idle(const Service *service) {
    return false;
}

bool service_has_suspended_sandboxes(const Service *service) {
    return false;
}

bool service_is_moving_saves(const Service *service) {
    return false;
}

int service_wait(Service *service, usec_t deadline) {
    return cond_wait(&service->changed, deadline);
}

void service_notify(Service *service) {
    cond_broadcast(&service->changed);
}

typedef struct {
    const Service *service;
    Buf out;
    Error *err;
} IdentityJob;

/* Gives the operator's key and certificates, or else the names for one from the fleet's CA. */
static int prepare_identity(void *argument) {
    IdentityJob *job = argument;
    const Config *config = job->service->config;
    if (config->tls_key)
        return server_certificate_get(config, &job->out, job->err);
    int r = make_folder(AT_FDCWD, HOME_TLS, 0755)
                ?: write_file_atomically(HOME_TLS_CA, buf_str(&job->service->ca), 0644);
    return r < 0 ? fail_code(job->err, r, "cannot write %s/" HOME_TLS_CA, home_path())
                 : server_certificate_list_names(config, &job->out, job->err);
}

static int renew_api_identity(Service *service, Error *err) {
    IdentityJob job = {service, .err = err};
    _message_ Message reply = {};
    int r = fiber_offload(prepare_identity, &job);
    _buf_ Buf prepared = job.out;
    TRY(r);
    if (!service->config->tls_key) {
        TRY(vault_call("fleet.api", &(Message){json_pack("{ss}", "names", buf_cstr(&prepared))}, &reply,
                       err));
        service->api_identity_renewal = clock_wall() + CERTIFICATE_RENEWAL;
    }
    buf_clear(&service->api_identity);
    buf_append(&service->api_identity,
               reply.body ? str_from(json_text(reply.body, "pem")) : buf_str(&prepared));
    return 0;
}

int service_open_tls_identity(Service *service, Error *err) {
    TRY(clock_wall() < service->api_identity_renewal ? 0 : renew_api_identity(service, err));
    int fd = memfd_create_readonly("tls", buf_str(&service->api_identity));
    return fd < 0 ? fail_code(err, fd, "cannot copy the TLS key into memory") : fd;
}
