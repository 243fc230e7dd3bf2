#include "api/uploads.h"

#include "node/admission.h"
#include "store/build_cache.h"

#define UPLOAD_STALL (10 * MINUTE)

int request_upload(Request *request, const char *tenant, const Folder *entry, Error *err) {
    _upload_ Upload upload = UPLOAD_CLOSED;
    TRY(admission_to_store(request->node, tenant, err));
    upload.room = admission_disk_left(request->node, tenant);
    TRY(upload_begin(&upload, err));
    for (Str piece;
         TRY(http_read_piece(&request->client->conn, &request->body, &piece, after(UPLOAD_STALL), err));)
        TRY(upload_add(&upload, piece, err));
    return upload_commit(&upload, entry, err);
}
