/* A client of QEMU's machine protocol: one JSON object to a line. */
#pragma once

#include "async/conn.h"
#include "base/json.h"
#include "vmm/vmm.h"

#define QMP_SOCKET "monitor"

typedef struct {
    Conn conn;
    usec_t deadline;
    char migration[32]; /* the status in the last MIGRATION event */
    char status[32];    /* and that in the last answer */
} Qmp;

int qmp_open(const Vm *vm, Qmp *ret, Error *err);
void qmp_close(Qmp *qmp);
#define _qmp_ _cleanup_(qmp_close)

/* Consumes `arguments`, which may be NULL. `fd` goes with the command, unless it is -1. */
int qmp_call(Qmp *qmp, const char *command, json_t *arguments, int fd, Error *err);

int qmp_await_migration(Qmp *qmp, Error *err);
