/* The gateway's end of the audit log. All that is recorded in one turn of the event loop goes in one write.
 */
#pragma once

#include "async/fiber.h"
#include "protocol/audit_record.h"

typedef struct {
    int fd;
    Buf lines;
    LIST_HEAD(, Receipt) receipts;
    FiberGroup writer;
    Cond written;
} AuditWriter;

/* Both consume `record`. The first returns once it is in the log, even if the caller is cancelled. */
int audit_writer_write(AuditWriter *audit, AuditRecord *record);
void audit_writer_queue(AuditWriter *audit, AuditRecord *record);
