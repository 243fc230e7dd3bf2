#include "gateway/journal.h"

typedef struct Receipt {
    int result;
    LIST_ENTRY(Receipt) link;
} Receipt;

/* It runs after all the fibers that were ready when it was spawned. */
static void write_lines(void *argument) {
    Journal *journal = argument;
    int r = audit_write(journal->fd, buf_str(&journal->lines));
    buf_free(&journal->lines);
    for (Receipt *receipt = LIST_FIRST(&journal->receipts); receipt; receipt = LIST_NEXT(receipt, link))
        receipt->result = r;
    LIST_INIT(&journal->receipts);
    cond_broadcast(&journal->written);
}

void journal_write_soon(Journal *journal, AuditRecord *record) {
    if (buf_len(&journal->lines) == 0)
        fiber_spawn(&journal->writer, write_lines, journal);
    audit_record_end(record, &journal->lines);
}

int journal_write(Journal *journal, AuditRecord *record) {
    Receipt receipt = {.result = -EINPROGRESS};
    journal_write_soon(journal, record);
    LIST_INSERT_HEAD(&journal->receipts, &receipt, link);
    cond_wait_shielded(&journal->written);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the writer has emptied the list */
    return receipt.result;
}
