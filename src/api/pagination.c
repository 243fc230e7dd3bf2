#include "api/pagination.h"

#include "base/alloc.h"
#include "http/url.h"

enum {
    MAX_LIMIT = 1000
};

typedef struct {
    char *cursor;
    json_t *item;
} Entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const Entry *)a)->cursor, ((const Entry *)b)->cursor);
}

static int compare_backwards(const void *later, const void *earlier) {
    return compare_entries(earlier, later);
}

static int check_limit(uint64_t limit, Error *err) {
    return limit < 1 || limit > MAX_LIMIT
               ? fail(err, -EINVAL, "\"limit\" is out of range; give 1 to %d", MAX_LIMIT)
               : 0;
}

int page_from_query(const Request *request, Buf *after, uint64_t *limit, Error *err) {
    url_query_get(request->head.target, STR("after"), after);
    *limit = PAGE_DEFAULT_LIMIT;
    TRY(query_number(request, "limit", limit, err));
    return check_limit(*limit, err);
}

int page_take(const json_t *items, const Paging *paging, json_t **page, json_t **next, Error *err) {
    TRY(check_limit(paging->limit, err));
    size_t count = json_array_size(items);
    _free_ Entry *entries = xcalloc(count, sizeof(Entry));
    for (size_t i = 0; i < count; i++) {
        json_t *item = json_array_get(items, i);
        entries[i] = (Entry){
            xasprintf("%s,%s", json_text(item, paging->first), json_text(item, paging->second)), item};
    }
    qsort(entries, count, sizeof(Entry), paging->is_backwards ? compare_backwards : compare_entries);

    const Entry after = {(char *)paging->after};
    size_t end = 0;
    for (*page = json_array(); end < count && json_array_size(*page) < paging->limit; end++)
        if (!*after.cursor ||
            (paging->is_backwards ? compare_backwards : compare_entries)(&entries[end], &after) > 0)
            json_array_append(*page, entries[end].item);
    *next = end < count ? json_string(entries[end - 1].cursor) : NULL;
    for (size_t i = 0; i < count; i++)
        free(entries[i].cursor);
    return 0;
}

int respond_page(Request *request, const char *name, json_t *items, const char *first, const char *second,
                 Error *err) {
    json_auto_t *all = items;
    json_t *page, *next;
    _buf_ Buf after = {};
    Paging paging = {first, second};
    TRY(page_from_query(request, &after, &paging.limit, err));
    paging.after = buf_cstr(&after);
    TRY(page_take(all, &paging, &page, &next, err));
    return respond(request, 200, json_pack("{so, so?}", name, page, "next", next));
}
