/* One HTTP request at a time to a registry or a web server. It follows redirects, and tries again when the
 * server is busy or failing. Every call but download_close() yields. */
#pragma once

#include "base/json.h"
#include "http/http1_io.h"
#include "http/stream.h"
#include "image/oci/access.h"

typedef struct {
    const char *url;
    Str accept, authorization; /* either may be empty */
    Str form;                  /* if it is not empty, it is sent with POST, and no redirect is followed */
    uint64_t offset;           /* asks for the content from here on, which the server may ignore */
    bool allows_plain;         /* otherwise every URL must have TLS */
} DownloadRequest;

typedef struct {
    HttpSource content; /* the response's body; must be first */
    HttpHead response;
    bool is_other_origin; /* the response came after a redirect to another origin */
    Host host;            /* the one that answered */
    Conn conn;
    HttpBody body;
} Download;

#define DOWNLOAD_CLOSED ((Download){.conn.fd = -1})

/* Ends the previous exchange, and reads the head of a response, whatever its status. The authorization
 * follows no redirect to another origin. */
int download_start(Download *download, const RegistryAccess *access, const DownloadRequest *request,
                   Error *err);

/* The body as a JSON object, or NULL if it is anything else. */
json_t *download_read_json(Download *download);

void download_close(Download *download);
