/* A client of the QEMU Machine Protocol, which sends one JSON object per line. All calls but qmp_close()
 * yield, and share the deadline that qmp_open() sets. */
#pragma once

#include "async/conn.h"
#include "base/json.h"
#include "vmm/driver.h"

#define QMP_SOCKET "monitor"

typedef struct {
    Conn conn;
    usec_t deadline;
    char migration[32]; /* the status in the last MIGRATION event */
    char status[32];    /* the status in the last reply */
} Qmp;

int qmp_open(const Vm *vm, Qmp *ret, Error *err);
void qmp_close(Qmp *qmp);
#define _qmp_ _cleanup_(qmp_close)

/* Runs a command. Frees `arguments`, which may be NULL. Unless `fd` is -1, a copy of it is sent with the
 * command. */
int qmp_call(Qmp *qmp, const char *command, json_t *arguments, int fd, Error *err);

int qmp_await_migration(Qmp *qmp, Error *err);
