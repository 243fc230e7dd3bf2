/* Renews a node's lease, and keeps its caches and the stock templates in step; member/renewal.c has the other
 * end. */
#include "control/events.h"
#include "control/templates.h"
#include "control/uplinks/uplink.h"
#include "image/stock.h"

#define MIN_FENCE_MARGIN (3 * SEC)

enum {
    MAX_REPORT = 256 * KIB /* as every replica keeps one for each node */
};

/* A node that listens on every address is reached at the one that it calls from. */
static int choose_address(const Uplink *uplink, const PeerMessage *request, Strv *ret, Error *err) {
    ListenAddress listen;
    TRY(listen_address_parse(str_from(json_text(request->body, "listen")), &listen, err));
    const Address *address = listen_address_is_wildcard(&listen) ? &uplink->source : &listen.address;
    const char *kind;

    /* Otherwise a node could have any site closed to the whole fleet's guests. */
    if (memcmp(address, &uplink->source, sizeof(*address)) != 0 && address_classify(address, &(AddressContext){}, &kind) == ADDRESS_OPEN)
        return fail(err, -EINVAL, "the node listens on a public address, and calls from another; give --listen 0.0.0.0:%u", listen.port);
    fleet_address_add(ret, address, listen.port);
    return 0;
}

static int make_report(const PeerMessage *request, json_t **ret, Error *err) {
    json_t *caches = json_object_get(request->body, "caches"),
           *templates = json_object_get(caches, "templates"), *digests = json_object();
    *ret = json_pack("{so, sO*}", "templates", digests, "own_stock", json_object_get(caches, "own_stock"));
    json_object_update_missing(*ret, json_object_get(request->body, "report"));
    for (size_t i = 0; i < MIN(json_array_size(templates), 1000); i++)
        json_object_set_new(digests, json_text(json_array_get(templates, i), "digest"), json_true());
    return json_dumpb(*ret, NULL, 0, JSON_COMPACT) > MAX_REPORT
               ? fail(err, -E2BIG, "the node's report is too large")
               : 0;
}

/* A node renews eight times in a lease. So for an outage of just under `node_lease` to do no harm, the lease
 * has to be longer by the time between two renewals, and by some for the first one afterwards.
 *
 * The node counts from before it asked, and the database from later. The margin is for the node to pause its
 * guests, and for the two clocks to run at different rates. */
static int renew(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    Service *service = uplink->service;
    usec_t lease = service->config->node_lease, duration = lease + lease / 4,
           margin = MAX(lease / 8, MIN_FENCE_MARGIN);
    json_auto_t *report = NULL, *row = NULL;
    json_t *missing = json_object_get(request->body, "missing");
    _strv_ Strv address = {};
    TRY(choose_address(uplink, request, &address, err));
    TRY(make_report(request, &report, err));
    TRY(pg_query_row(service->renewals,
                  "SELECT renew_node($1, $2, $3, $4, $5) AS renewal, find_stale($6) AS stale, (SELECT "
                  "coalesce(json_agg(t), '[]') FROM "
                  "(SELECT owner, name, tag, digest FROM templates WHERE owner = '" INSTALLATION_KEY
                  "') t) AS stock",
                  json_pack("[I, s, O, I, O?, O?]", uplink_node_id(uplink), address.items[0], report, as_integer(duration + margin), missing, json_object_get(request->body, "caches")), &row, err));
    if (!json_object_get(row, "renewal"))
        return fail(err, ERR_UNAVAILABLE, "the node has just been removed");
    if (json_object_size(missing) > 0 || uplink->node->is_lost)
        events_publish_soon(service);
    TRY(uplink->node->is_lost || !streq(uplink->node->address, address.items[0]) ? nodes_refresh(service, err)
                                                                                 : 0);

    json_t *addresses = service->nodes.addresses;
    reply->body = json_pack(
        "{sI, sI, sO*, sO*, sO*}", "lease", as_integer(lease), "duration", as_integer(duration), "stale",
        json_object_get(row, "stale"), "stock", json_object_get(row, "stock"), "addresses",
        streq(json_text(addresses, "digest"), json_text(request->body, "addresses")) ? NULL : addresses);
    return json_object_update(reply->body, json_object_get(row, "renewal"));
}

static int give_stock(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    return streq(json_text(request->body, "owner"), INSTALLATION_KEY)
               ? templates_read(uplink->service, request->body, reply, err)
               : -EACCES;
}

static int take_stock(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    const char *name = json_text(request->body, "name");
    TemplateName label;
    if (!stock_find(name))
        return fail(err, -EINVAL, "this control server knows no stock template \"%.64s\"; upgrade it", name);
    return template_name_parse(name, &label, err)
               ?: templates_put(uplink->service, INSTALLATION_KEY, &label, request, err);
}

const PeerMethod renewal_methods[] = {
    {"server.renew", renew}, {"server.stock", give_stock}, {"server.offer_stock", take_stock}, {}};
