#include "cli/common/progress.h"

#include <inttypes.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"

#define QUIET_TIME (1 * SEC)
#define INTERVAL (250 * MSEC)

enum {
    LINE_WIDTH = 48 /* it is overwritten with spaces, which every terminal understands */
};

static void show(const char *text) {
    _free_ char *line = xasprintf("\r%-*s\r", LINE_WIDTH, text);
    write_all(STDERR_FILENO, str_from(line));
}

static void show_transfer(const json_t *transfer) {
    uint64_t total = (uint64_t)json_integer_value(json_object_get(transfer, "total_bytes")),
             done = (uint64_t)json_integer_value(json_object_get(transfer, "done_bytes"));
    _free_ char *text = xasprintf("%s: %" PRIu64 " of %" PRIu64 " MiB",
                                  streq(json_text(transfer, "direction"), "upload") ? "Saving" : "Restoring",
                                  done / MIB, total / MIB + (total % MIB > 0));
    show(text);
}

/* Any failure only ends the display. The call itself reports what is wrong. */
static void follow(void *sandbox) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    _free_ char *path = api_path("/v1/sandboxes/{}", (const char *)sandbox);
    Error ignored;
    bool is_shown = false;
    for (int r = fiber_sleep(QUIET_TIME) ?: client_connect_existing(&client, &ignored); r >= 0;) {
        json_auto_t *description = NULL;
        r = client_call(&client, "GET", path, NULL, &description, &ignored);
        const json_t *transfer = json_object_get(description, "transfer");
        if (json_is_object(transfer))
            show_transfer(transfer);
        else if (is_shown)
            show("");
        is_shown = json_is_object(transfer);
        r = r < 0 ? r : fiber_sleep(INTERVAL);
    }
    if (is_shown)
        show("");
}

/* A new sandbox has no id yet. All that start from one template wait for the same download, so any will do.
 */
static void follow_new(void *template) {
    json_auto_t *sandboxes = NULL;
    if (fiber_sleep(QUIET_TIME) < 0 ||
        api_list("/v1/sandboxes?limit=1000&", "sandboxes", &sandboxes, &(Error){}) < 0)
        return;
    for (size_t i = json_array_size(sandboxes); i-- > 0;) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        if (streq(json_text(sandbox, "state"), "starting") &&
            (!*(const char *)template || streq(json_text(sandbox, "template"), template))) {
            follow((void *)json_text(sandbox, "id"));
            return;
        }
    }
}

int create_with_progress(ApiClient *client, json_t *request, json_t **ret, Error *err) {
    _free_ char *template = xstrdup(json_text(request, "template"));
    _group_ FiberGroup display = {};
    if (isatty(STDERR_FILENO))
        fiber_spawn(&display, follow_new, template);
    return client_call(client, "POST", "/v1/sandboxes", request, ret, err);
}

int api_call_with_progress(const char *sandbox, const char *method, const char *path, json_t *body,
                           json_t **ret, Error *err) {
    _group_ FiberGroup display = {};
    if (isatty(STDERR_FILENO))
        fiber_spawn(&display, follow, (void *)sandbox);
    return api_call(method, path, body, ret, err);
}
