/* An audit log, to which a gateway that has been taken over can append anything. */
#include "fuzz.h"

#include "base/memfd.h"
#include "store/audit_log.h"

static void fuzz(Str input) {
    _cleanup_(audit_reader_close) AuditReader reader = {.fd = memfd_create_readonly("log", input)};

    json_int_t expected = 1;
    for (json_t *record; audit_reader_next(&reader, &record, NULL) > 0; json_decref(record), expected++)
        assert(json_integer_value(json_object_get(record, "seq")) == expected);
}
