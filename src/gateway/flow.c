#include "gateway/flow.h"

AuditRecord flow_begin_record(const Flow *flow, const char *kind) {
    AuditRecord record = audit_record_begin(kind);
    audit_record_text(&record, "host", str_from(flow->host.name));
    audit_record_number(&record, "port", flow->port);
    return record;
}

int flow_write_record(const Flow *flow, AuditRecord *record, Error *err) {
    int r = audit_writer_write(&flow->gateway->audit, record);
    return r < 0 ? fail(err, -EIO, "nothing leaves while the audit log cannot be written: %s", error_text(r))
                 : fiber_maybe_yield();
}

int flow_record(const Flow *flow, const char *kind, json_t *fields, Error *err) {
    AuditRecord record = flow_begin_record(flow, kind);
    audit_record_fields(&record, fields);
    return flow_write_record(flow, &record, err);
}

json_t *refusal_fields(const Error *why, Str missing_rule) {
    return json_pack("{ss, ss, so*}", "verdict", "deny", "reason", why->message, "allow",
                     missing_rule.len ? json_sanitized(missing_rule) : NULL);
}
