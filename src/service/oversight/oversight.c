#include "service/oversight/oversight.h"

#include "base/alloc.h"
#include "service/oversight/otlp.h"
#include "service/oversight/state.h"
#include "service/oversight/subscriptions.h"

#define DISCOVERY_RATE RATE_LIMIT(1, 20)

void oversight_start(Service *service, const char *url) {
    Oversight *oversight = *backend_oversight(service) = NEW(Oversight);
    *oversight = (Oversight){url ? xstrdup(url) : NULL, url ? xasprintf("%s/console/", url) : NULL,
                             .discoveries = DISCOVERY_RATE};

    /* A node's records go to its control servers, which send them on. */
    if (service_config(service)->store.is_fleets)
        return;
    subscriptions_start(service);
    otlp_start(service);
}

void oversight_stop(Service *service) {
    Oversight *oversight = oversight_of(service);
    if (!oversight)
        return;
    fiber_group_stop(&oversight->tasks);
    otlp_queue_spans(service);
    SSL_CTX_free(oversight->tls);
    json_decref(oversight->growth.latest);
    json_decref(oversight->provider);
    buf_free(&oversight->spans);
    free(oversight->url);
    free(oversight->console_url);
    free(TAKE(*backend_oversight(service)));
}
