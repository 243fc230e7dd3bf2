#include "api/forward.h"

#include "async/relay.h"
#include "http/websocket.h"
#include "service/fleet.h"

#define SEND_TIMEOUT (30 * SEC)

int request_forward(Request *request, const char *key, Error *err) {
    _conn_ Conn replica = CONN_CLOSED;
    if (request->client->is_forwarded || !TRY(service_connect_to_pin(request->service, key, &replica, err)))
        return 0;

    _head_ HttpHead head = http_head_borrow(&request->head);
    _buf_ Buf body = {};
    http_remove_field(&head, STR("Expect"));
    if (!websocket_has_upgrade_fields(&head))
        http_set_field(&head, STR("Connection"), STR("close"));
    if (client_has_tls(request->client))
        http_set_field(&head, STR("X-Forwarded-Proto"), STR("https"));
    if (request->json && head.framing != HTTP_NO_BODY)
        json_append(&body, request->json);
    int r = buf_len(&body) > 0 ? http_send(&replica, &head, buf_str(&body), after(SEND_TIMEOUT))
                               : http_send_head(&replica, &head, after(SEND_TIMEOUT));
    if (r < 0)
        return fail(err, ERR_UNAVAILABLE, "cannot reach the control server that has this; try again");
    request_take_over(request);
    relay_both_ways(&request->client->conn, &replica, NULL);
    return 1;
}
