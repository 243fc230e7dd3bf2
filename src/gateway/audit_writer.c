#include "gateway/audit_writer.h"

typedef struct Receipt {
    int result;
    LIST_ENTRY(Receipt) link;
} Receipt;

/* It runs after all the fibers that were ready when it was spawned. */
static void write_lines(void *argument) {
    AuditWriter *audit = argument;
    int r = audit_write(audit->fd, buf_str(&audit->lines));
    buf_free(&audit->lines);
    for (Receipt *receipt = LIST_FIRST(&audit->receipts); receipt; receipt = LIST_NEXT(receipt, link))
        receipt->result = r;
    LIST_INIT(&audit->receipts);
    cond_broadcast(&audit->written);
}

void audit_writer_queue(AuditWriter *audit, AuditRecord *record) {
    if (buf_len(&audit->lines) == 0)
        fiber_spawn(&audit->writer, write_lines, audit);
    audit_record_end(record, &audit->lines);
}

int audit_writer_write(AuditWriter *audit, AuditRecord *record) {
    Receipt receipt = {.result = -EINPROGRESS};
    audit_writer_queue(audit, record);
    LIST_INSERT_HEAD(&audit->receipts, &receipt, link);
    cond_wait_shielded(&audit->written);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the writer has emptied the list */
    return receipt.result;
}
