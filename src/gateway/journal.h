/* The gateway's end of the audit log. All that is recorded in one turn of the event loop goes in one write.
 */
#pragma once

#include "base/fiber.h"
#include "wire/audit.h"

typedef struct {
    int fd;
    Buf lines;
    LIST_HEAD(, Receipt) receipts;
    FiberGroup writer;
    Cond written;
} Journal;

/* Both consume `record`. The first returns once it is in the log, even if the caller is cancelled. */
int journal_write(Journal *journal, AuditRecord *record);
void journal_write_soon(Journal *journal, AuditRecord *record);
