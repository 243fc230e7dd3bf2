/* Pages of a list of JSON objects. The items are ordered by two of their members, and a cursor is the text of
 * those two. So a page is right whatever has been added or removed since the one before it. */
#pragma once

#include "api/request.h"

enum {
    PAGE_DEFAULT_LIMIT = 100
};

typedef struct {
    const char *first, *second; /* the members to order by */
    const char *after;          /* a cursor, or empty */
    uint64_t limit;
    bool is_backwards;
} Paging;

/* Reads the parameters `after` and `limit`. */
int page_from_query(const Request *request, Buf *after, uint64_t *limit, Error *err);

/* `*next` is the cursor for the following page, or NULL. */
int page_take(const json_t *items, const Paging *paging, json_t **page, json_t **next, Error *err);

/* Answers {name: [...], "next": ...} with the page that the query asks for. Consumes `items`. Yields. */
int respond_page(Request *request, const char *name, json_t *items, const char *first, const char *second,
                 Error *err);
