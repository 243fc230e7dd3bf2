/* Appends the gateway's records to the sandbox's audit log. All the records made in one turn of the event
 * loop go out in one write. */
#pragma once

#include "async/fiber.h"
#include "protocol/audit_record.h"

typedef struct {
    int fd;
    Buf lines;
    LIST_HEAD(, WriteWaiter) waiters;
    FiberGroup flusher;
    Cond written;
} AuditWriter;

/* Consumes `record`, and returns once it is in the log. Yields, and waits even if the caller is cancelled. */
int audit_writer_write(AuditWriter *writer, AuditRecord *record);

/* Consumes `record`, and does not wait for the write or report its failure. */
void audit_writer_queue(AuditWriter *writer, AuditRecord *record);
