/* `airlock doctor`: checks that this host can run Airlock, and that it follows Firecracker's advice for
 * production. It changes nothing. */
#pragma once

#include "base/json.h"

/* What the caller learned by asking the home's server. */
typedef struct {
    int connection;   /* 0, -ENOENT if no server is running, or another failure */
    json_t *recovery; /* its reply to GET /v1/recovery, or NULL */
    Error error;      /* why either failed */
} ServerStatus;

/* Gives [{"check", "result", "detail"}], where a result is "ok", "warning" or "problem". Returns 1 if there
 * is any problem. It changes the working folder to the home, and it blocks. */
int doctor_run(const ServerStatus *server, json_t **ret);
