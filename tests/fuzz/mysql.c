/* MySQL's packets, from a guest and from a server. */
#include "fuzz.h"

#include "gateway/mysql/packets.h"

static void fuzz(Str input) {
    MysqlGreeting greeting, again;
    MysqlLogin login;
    _buf_ Buf out = {};
    if (mysql_parse_greeting(input, &greeting) == 0) {
        mysql_put_greeting(&out, &greeting);
        assert(mysql_parse_greeting(buf_str(&out), &again) == 0 &&
               again.capabilities == greeting.capabilities);
    }
    if (mysql_parse_login(input, MYSQL_PASSED_CAPABILITIES, &login) == 0)
        assert(!(login.capabilities & ~MYSQL_PASSED_CAPABILITIES) && !str_has(login.user, '\0'));
    mysql_parse_error(input, &(MysqlErrorKind){});

    /* Both sides send the same bytes, in turns. */
    MysqlScanner scanner = {};
    for (Str up = input, down = input; up.len > 0;) {
        MysqlCommand command;
        down = str_skip(down, (size_t)mysql_scan_server(&scanner, down));
        int count = mysql_scan_client(&scanner, up, &command);
        if (count <= 0)
            break;
        assert((size_t)count <= up.len && command.statement.text.len < STATEMENT_MAX_HELD);
        buf_append(&out, command.database);
        up = str_skip(up, (size_t)count);
    }
}
