/* A node's use of the store. It has no credentials, so each of its requests is signed here.
 *
 * An object's name is 128 random bits, and its content is encrypted. So a node may read any object that it
 * can name. It may write only a new one, and can neither list nor delete. */
#include "store/objects.h"
#include "control/uplinks/uplink.h"
#include "store/mover_calls.h"

static int sign(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    const char *name = json_text(request->body, "name");
    json_auto_t *row = NULL;
    if (!object_id_parse(name, &(ObjectId){}))
        return fail(err, -EACCES, "a node may only read and write objects");
    if (!streq(json_text(request->body, "method"), "GET")) {
        TRY(QUERY_ROW(uplink->service, &row, err, "SELECT begin_upload($1, $2::text::uuid, $3) AS is_allowed",
                      "[I, s, s]", uplink_node_id(uplink), name, json_text(request->body, "checksum")));
        TRY(json_flag(row, "is_allowed") ? 0 : fail(err, -EACCES, "the object %s exists already", name));
    }
    json_auto_t *signed_part = json_object();
    FOR_EACH(key, ((const char *[]){"method", "name", "offset", "length", "checksum"}))
        json_object_set(signed_part, *key, json_object_get(request->body, *key));
    return mover_sign(&uplink->service->config->store, signed_part, &reply->body, err);
}

static int claim(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    int r = QUERY(uplink->service, NULL, err,
                  "INSERT INTO object_claims SELECT DISTINCT $1::bigint, unnest(texts($2))::uuid, $3::bigint "
                  "ON CONFLICT (node, object) DO UPDATE SET at = excluded.at",
                  "[I, O?, I]", uplink_node_id(uplink), json_object_get(request->body, "objects"),
                  as_integer(json_u64(request->body, "at")));
    return r == PG_CONFLICT
               ? fail(err, ERR_UNAVAILABLE, "a save has just been replaced or removed; try again")
               : r;
}

static int release(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Uplink *uplink = context;
    return QUERY(
        uplink->service, NULL, err,
        "DELETE FROM object_claims WHERE node = $1 AND object = ANY (texts($2)::uuid[]) AND at <= $3",
        "[I, O?, I]", uplink_node_id(uplink), json_object_get(request->body, "objects"),
        as_integer(json_u64(request->body, "at")));
}

const PeerMethod object_methods[] = {
    {"mover.sign", sign}, {"server.claim_objects", claim}, {"server.release_objects", release}, {}};
