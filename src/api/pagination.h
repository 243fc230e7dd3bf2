#pragma once

#include "api/request.h"

enum {
    PAGE_DEFAULT_LIMIT = 100
};

typedef struct {
    const char *first, *second;
    const char *after; /* a cursor, or empty */
    uint64_t limit;
    bool is_backwards;
} Paging;

/* From the query. */
int page_from_query(const Request *request, Buf *after, uint64_t *limit, Error *err);

/* `*next` is the cursor for the following page, or NULL. */
int page_take(const json_t *items, const Paging *paging, json_t **page, json_t **next, Error *err);

/* Answers {name: [...], "next": ...} with the part of `items` that `limit` and `after` ask for. They are
 * ordered by the text under `first` and then `second`, so a page is right whatever has come and gone since
 * the last. Consumes `items`. */
int respond_page(Request *request, const char *name, json_t *items, const char *first, const char *second,
                 Error *err);
