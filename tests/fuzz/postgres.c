/* PostgreSQL's messages, from a guest and from a server. */
#include "fuzz.h"

#include "gateway/postgres/messages.h"
#include "gateway/postgres/scram.h"

static void fuzz(Str input) {
    PgStartup startup;
    if (pg_parse_startup(input, &startup, NULL) == 0)
        assert(strlen(startup.user.ptr) == startup.user.len &&
               strlen(startup.database.ptr) == startup.database.len);

    PgScanner scanner = {};
    Statement statement;
    int count;
    for (Str rest = input; rest.len > 0 && (count = pg_scan(&scanner, rest, &statement)) > 0;
         rest = str_skip(rest, (size_t)count))
        assert((size_t)count <= rest.len && statement.text.len <= STATEMENT_MAX_HELD &&
               !str_has(statement.text, '\0'));

    assert(!str_has(pg_error_field(input, 'M'), '\0'));
    Scram scram = {SCRAM_UNBOUND, STR(""), "", "nonce", {1, 2, 3, 4, 5, 6, 7, 8}};
    ScramChallenge challenge = {};
    _buf_ Buf answer = {};
    if (scram_parse_challenge(&scram, input, &challenge) == 0 && challenge.iterations < 4)
        assert(scram_answer(&scram, &challenge, buf_str(&challenge.salt), &answer) == 0);
    scram_verify(&scram, input);
    buf_free(&challenge.salt);
}
