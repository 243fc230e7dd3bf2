#include "protocol/home_export.h"

#include "base/fs.h"

int home_export_write(int file, const char *kind, json_t *fields, Str bytes, Error *err) {
    json_auto_t *owned = fields;
    _buf_ Buf text = {}, record = {};
    if (json_object_set_new(owned, "kind", json_string(kind)) < 0)
        return fail(err, ERR_DAMAGED, "a %s cannot be described; restore the home from a backup", kind);
    json_append(&text, owned);
    buf_put_blob(&record, buf_str(&text));
    buf_put_blob(&record, bytes);
    int r = write_all(file, buf_str(&record));
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_EXPORT, home_path()) : 0;
}

int home_export_next(Str *rest, json_t **fields, Str *bytes, Error *err) {
    Reader reader = {*rest};
    if (rest->len == 0)
        return 0;
    Str text = read_blob(&reader);
    *bytes = read_blob(&reader);
    if (reader.failed || json_parse_object(text, fields, NULL) < 0)
        return fail(err, -EBADMSG, "%s/" HOME_EXPORT " is damaged; try again", home_path());
    *rest = reader.rest;
    return 1;
}
