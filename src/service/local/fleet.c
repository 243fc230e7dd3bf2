/* service/fleet.h, for one machine and for a node. Only control servers connect to a node's port. */
#include "service/fleet.h"

#include "member/renewal.h"
#include "protocol/fleet_tls.h"
#include "service/local/control_calls.h"
#include "service/local/instance.h"

static int refuse(const Service *service, Error *err) {
    if (service->node.member)
        return fail(err, -EOPNOTSUPP, "this home is a node; run that in a control server's home");
    return fail(
        err, -EOPNOTSUPP,
        "this server is one machine, and has no nodes; docs/operations/fleet.md says how to make a fleet");
}

int service_list_nodes(const Caller *caller, json_t **descriptions, Error *err) {
    return refuse(caller->service, err);
}

int service_issue_join_token(const Caller *caller, usec_t ttl, json_t **ret, Error *err) {
    return refuse(caller->service, err);
}

int service_undrain_node(const Caller *caller, const char *name, Error *err) {
    return refuse(caller->service, err);
}

int service_remove_node(const Caller *caller, const char *name, bool force, Error *err) {
    return refuse(caller->service, err);
}

int service_drain_node(const Caller *caller, const char *name, int (*report)(void *context, json_t *event),
                       void *context, Error *err) {
    return refuse(caller->service, err);
}

int service_measure_fleet(const Caller *caller, json_t **ret, Error *err) {
    return refuse(caller->service, err);
}

void service_leave_fleet(Service *service) {
    if (service->node.member)
        renewal_leave(service->node.member);
}

int service_move_sandbox(const Caller *caller, const char *id, const char *node, json_t **description,
                         Error *err) {
    return refuse(caller->service, err);
}

int service_describe_fleet(Service *service, const char *ca_digest, json_t **ret, Error *err) {
    return refuse(service, err);
}

int service_identify(Service *service, Conn *conn) {
    const Member *member = service->node.member;
    if (!member)
        return FROM_CLIENT;
    TRY(fleet_accept(&member->tls, conn));
    return fleet_peer_identity(conn).is_control ? FROM_MACHINE : -EACCES;
}

void service_serve_machine(Service *service, Conn *conn) {
    control_calls_serve(service, conn);
}

int service_pin(Service *service, const char *key, usec_t ttl, Error *err) {
    return 0;
}

int service_connect_to_pin(Service *service, const char *key, Conn *ret, Error *err) {
    return 0;
}
