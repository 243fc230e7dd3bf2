#include "service/service.h"

#include "base/alloc.h"
#include "base/log.h"
#include "member/hooks.h"
#include "node/adoption.h"
#include "sandbox/host_calls.h"
#include "service/local/instance.h"
#include "service/local/store_tasks.h"
#include "store/api_keys.h"
#include "store/objects.h"

#define EXPIRY_RETRY (10 * SEC)

/* An expired key is refused from that moment because of its row alone. This has its open connections closed,
 * and then deletes the row. The connections go first, since deleting may fail on a full disk. */
static int end_expired_keys(Service *service, usec_t now, usec_t *next, Error *err) {
    json_auto_t *keys = NULL;
    TRY(store_list_expired_keys(service->node.database, now, &keys, err));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        service->key_expired(service->key_expired_context, json_text(json_array_get(keys, i), "id"));
        TRY(fiber_maybe_yield());
    }
    if (json_array_size(keys) > 0)
        TRY(store_remove_expired_keys(service->node.database, now, err));
    return store_next_key_expiry(service->node.database, next, err);
}

static usec_t expire_keys(void *context, usec_t now) {
    Service *service = context;
    Error err = {};
    usec_t next;
    if (end_expired_keys(service, now, &next, &err) >= 0)
        return next;
    if (!service->node.stopping)
        log_line("cannot delete the expired keys: %s", err.message);
    return clock_wall() + EXPIRY_RETRY;
}

int service_open(const Config *config, const VmmDriver *driver, Service **ret, Error *err) {
    _free_ Service *service = NEW(Service);
    TRY(node_open(&service->node, config, driver, err));
    TRY(config->store.is_fleets ? member_open(&service->node, err) : 0);
    *ret = TAKE(service);
    return 0;
}

int service_start(Service *service, KeyExpiredHook key_expired, void *context, Error *err) {
    if (service->node.member) {
        member_start(service->node.member);
        return 0;
    }
    TRY(node_adopt(&service->node, err));
    adoption_await_states(&service->node);
    service->key_expired = key_expired;
    service->key_expired_context = context;
    expiry_timer_start(&service->key_expiry, &service->tasks, expire_keys, service);
    store_tasks_start(service);
    return 0;
}

void service_stop(Service *service) {
    node_stop(&service->node);
}

void service_close(Service *service) {
    if (!service)
        return;
    fiber_group_stop(&service->tasks);
    member_stop(service->node.member);
    node_close(&service->node);
    member_free(service->node.member);
    free(service);
}

bool service_is_stopping(const Service *service) {
    return service->node.stopping;
}

const Config *service_config(const Service *service) {
    return service->node.config;
}

bool service_is_idle(const Service *service) {
    return !service->node.member && service->busy_tasks == 0 && node_is_at_rest(&service->node);
}

bool service_has_suspended_sandboxes(const Service *service) {
    return service->node.accounts.host.suspensions > 0;
}

bool service_is_moving_saves(const Service *service) {
    return objects_are_moving();
}

int service_wait(Service *service, usec_t deadline) {
    return cond_wait(&service->node.changed, deadline);
}

void service_notify(Service *service) {
    cond_broadcast(&service->node.changed);
}

int service_open_tls_identity(Service *service, Error *err) {
    _message_ Message request = {.body = json_object()}, reply = {};
    TRY(launcher_call("tls.identity", &request, &reply, err));
    return message_take_fd(&reply, 0);
}
