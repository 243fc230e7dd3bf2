#include "gateway/audit_writer.h"

typedef struct WriteWaiter {
    int result;
    LIST_ENTRY(WriteWaiter) link;
} WriteWaiter;

/* Runs after every fiber that was ready when it was spawned, and so collects their records too. */
static void write_lines(void *argument) {
    AuditWriter *writer = argument;
    int r = audit_write(writer->fd, buf_str(&writer->lines));
    buf_free(&writer->lines);
    for (WriteWaiter *waiter = LIST_FIRST(&writer->waiters); waiter; waiter = LIST_NEXT(waiter, link))
        waiter->result = r;
    LIST_INIT(&writer->waiters);
    cond_broadcast(&writer->written);
}

void audit_writer_queue(AuditWriter *writer, AuditRecord *record) {
    if (buf_len(&writer->lines) == 0)
        fiber_spawn(&writer->flusher, write_lines, writer);
    audit_record_end(record, &writer->lines);
}

int audit_writer_write(AuditWriter *writer, AuditRecord *record) {
    WriteWaiter waiter = {.result = -EINPROGRESS};
    audit_writer_queue(writer, record);
    LIST_INSERT_HEAD(&writer->waiters, &waiter, link);
    cond_wait_shielded(&writer->written);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the writer has emptied the list */
    return waiter.result;
}
