#include "api/page.h"

#include "base/alloc.h"
#include "http/url.h"

enum {
    DEFAULT_LIMIT = 100,
    MAX_LIMIT = 1000,
};

typedef struct {
    char *cursor;
    json_t *item;
} Entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const Entry *)a)->cursor, ((const Entry *)b)->cursor);
}

int respond_page(Request *request, const char *name, json_t *items, const char *first, const char *second,
                 Error *err) {
    json_auto_t *all = items;
    _buf_ Buf after = {};
    uint64_t limit = DEFAULT_LIMIT;
    url_query_get(request->head.target, STR("after"), &after);
    TRY(query_number(request, "limit", &limit, err));
    if (limit < 1 || limit > MAX_LIMIT)
        return fail(err, -EINVAL, "\"limit\" is out of range; give 1 to %d", MAX_LIMIT);

    size_t count = json_array_size(all);
    _free_ Entry *entries = xcalloc(count, sizeof(Entry));
    for (size_t i = 0; i < count; i++) {
        json_t *item = json_array_get(all, i);
        entries[i] = (Entry){xasprintf("%s,%s", json_text(item, first), json_text(item, second)), item};
    }
    qsort(entries, count, sizeof(Entry), compare_entries);

    json_t *page = json_array();
    size_t end = 0;
    for (; end < count && json_array_size(page) < limit; end++)
        if (strcmp(entries[end].cursor, buf_cstr(&after)) > 0)
            json_array_append(page, entries[end].item);
    json_t *body = json_pack("{so, ss?}", name, page, "next", end < count ? entries[end - 1].cursor : NULL);
    for (size_t i = 0; i < count; i++)
        free(entries[i].cursor);
    return respond(request, 200, body);
}
