#include "control/import/seal.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"

int seal_prepare(PgSession *session, const char *id, Error *err) {
    return pg_session_query(
        session, "INSERT INTO files (folder, name, content) VALUES ('" IMPORTS_FOLDER "', $1, 'begun')",
        json_pack("[s]", id), NULL, err);
}

int seal_close(PgSession *session, const char *id, Error *err) {
    _free_ char *seal = xasprintf(HOME_SEAL "%s\n", id);
    TRY(pg_session_query(
        session, "UPDATE files SET content = 'done' WHERE folder = '" IMPORTS_FOLDER "' AND name = $1",
        json_pack("[s]", id), NULL, err));
    int r = write_file_atomically(HOME_FORMAT, str_from(seal), 0644);
    return r < 0 ? fail_code(err, r, "cannot write %s/" HOME_FORMAT, home_path()) : 0;
}

int seal_resolve(PgSession *session, Error *err) {
    _buf_ Buf seal = {};
    json_auto_t *rows = NULL;
    int r = read_file(AT_FDCWD, HOME_FORMAT, 256, &seal);
    if (r < 0)
        return fail_code(err, r, "cannot read %s/" HOME_FORMAT, home_path());
    Str id = str_skip(buf_str(&seal), strlen(HOME_SEAL));
    str_strip_suffix(&id, STR("\n"));
    TRY(pg_session_query(session,
                         "SELECT content = 'done' AS is_done FROM files WHERE folder = '" IMPORTS_FOLDER
                         "' AND name = $1",
                         json_pack("[o]", json_sanitized(id)), &rows, err));
    if (json_array_size(rows) == 0)
        return fail(
            err, -EEXIST,
            "%s has been moved into a fleet with another database; set AIRLOCK_HOME to the home of that "
            "fleet's control server",
            home_path());
    return json_flag(json_array_get(rows, 0), "is_done") ? 1 : home_unseal(err);
}
