/* The protocols of PostgreSQL and MySQL, and SCRAM. */
#include "test.h"

#include "gateway/mysql/packets.h"
#include "gateway/postgres/messages.h"
#include "gateway/postgres/scram.h"

TEST(scram_gives_the_example_of_rfc_7677) {
    Scram scram = {SCRAM_UNBOUND, STR(""), "user", "rOprNGfwEbeRWgbNEkqO"};
    ScramChallenge challenge = {};
    _buf_ Buf answer = {};
    assert_ok(scram_parse_challenge(
        &scram, STR("r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"),
        &challenge));
    assert_ok(scram_answer(&scram, &challenge,
                           STR("pen\xc2\xad"
                               "cil"),
                           &answer)); /* SASLprep drops a soft hyphen */
    assert_str(buf_str(&answer), "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p="
                                 "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
    assert_true(scram_verify(&scram, STR("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")));
    assert_false(scram_verify(&scram, STR("v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")) ||
                 scram_verify(&scram, STR("v=")));
    buf_free(&challenge.salt);

    FOR_EACH(text, ((const char *[]){"r=other,s=c2FsdA==,i=4096", "r=rOprNGfwEbeRWgbNEkqO,s=c2FsdA==,i=4096",
                                     "r=rOprNGfwEbeRWgbNEkqOx,s=c2FsdA==,i=0",
                                     "r=rOprNGfwEbeRWgbNEkqOx,s=c2FsdA==,i=10000001"})) {
        assert_fails(scram_parse_challenge(&scram, str_from(*text), &challenge), -EBADMSG);
        buf_free(&challenge.salt);
    }
}

#define STARTUP(parameters) STR("\0\3\0\0" parameters "\0")

TEST(a_startup_message_that_servers_could_read_differently_is_refused) {
    PgStartup startup;
    assert_ok(pg_parse_startup(STARTUP("user\0app\0database\0\0replication\0off\0"), &startup, NULL));
    assert_true(str_equal(startup.database, STR("app")) && !startup.reads_all);
    assert_ok(pg_parse_startup(STARTUP("user\0app\0replication\0database\0"), &startup, NULL));
    assert_true(startup.reads_all);
    assert_ok(pg_parse_startup(STARTUP("database\0x\0user\0app\0replication\0Y\0"), &startup, NULL));
    assert_true(str_equal(startup.database, STR("x")) && startup.reads_all);

    const Str refused[] = {STARTUP("user\0app\0user\0root\0"),
                           STARTUP("user\0app\0USER\0root\0"),
                           STARTUP("Database\0x\0user\0app\0"),
                           STARTUP("user\0app\0\0user\0root\0"),
                           STARTUP("database\0x\0"),
                           STARTUP("user\0app"),
                           STR("\0\2\0\0user\0app\0\0")};
    FOR_EACH(body, refused)
        assert_fails(pg_parse_startup(*body, &startup, NULL), -EACCES);
}

typedef int Scan(void *scanner, Str bytes, Statement *ret);

/* Shows the scanner the stream in pieces of any size, and appends a line for each statement. */
static void scan_in_pieces(Scan *scan, void *scanner, Str stream, Buf *found) {
    for (size_t passed = 0, arrived = 0; passed < stream.len;) {
        Statement statement;
        int count =
            passed < arrived ? scan(scanner, str_skip(str_head(stream, arrived), passed), &statement) : 0;
        assert_ok(count);
        assert_true(count > 0 || (arrived < stream.len && arrived - passed < STATEMENT_MAX_HELD + 5));
        if (count == 0)
            arrived += 1 + any_below(any_below(2) ? 8 : 20000);
        else if (statement.is_present)
            buf_printf(found, "%.*s%s\n", STR_ARG(statement.text), statement.is_cut ? "..." : "");
        passed += (size_t)count;
    }
}

static int scan_postgres(void *scanner, Str bytes, Statement *ret) {
    return pg_scan(scanner, bytes, ret);
}

TEST(postgres_statements_are_found_however_the_stream_is_cut) {
    FOR_EACH_CASE(300) {
        _buf_ Buf stream = {}, expected = {}, found = {};
        for (size_t count = any_below(12); count > 0; count--) {
            _buf_ Buf text = {}, body = {};
            char type = ANY_OF(((char[]){'Q', 'P', 'B', 'd'}));
            bool is_statement = type == 'Q' || type == 'P', is_long = any_below(4) == 0;
            any_text(&text, is_long ? STATEMENT_MAX_HELD : 0, is_long ? 30000 : 40,
                     is_statement ? "QP ab" : NULL);
            buf_append(&body, type == 'P' ? STR("name\0") : STR(""));
            buf_append(&body, buf_str(&text));
            buf_put_uint(&body, 0, type == 'P' ? 3 : 1);
            pg_put_message(&stream, type, buf_str(&body));
            if (is_statement)
                buf_printf(&expected, "%.*s%s\n", STR_ARG(buf_str(&text)), is_long ? "..." : "");
        }
        scan_in_pieces(scan_postgres, &(PgScanner){}, buf_str(&stream), &found);
        assert_string_equal(buf_cstr(&found), buf_cstr(&expected));
    }
    assert_fails(pg_scan(&(PgScanner){}, STR("Q\0\0\0\3"), &(Statement){}), -EBADMSG);
}

static int scan_mysql(void *scanner, Str bytes, Statement *ret) {
    MysqlCommand command;
    int count = mysql_scan_client(scanner, bytes, &command);
    *ret = command.changes_user ? (Statement){STR("change"), true} : command.statement;
    return count;
}

TEST(mysql_commands_are_found_however_the_stream_is_cut_and_never_in_a_file) {
    FOR_EACH_CASE(200) {
        _buf_ Buf stream = {}, expected = {}, found = {};
        MysqlScanner scanner = {};
        assert_int_equal(mysql_scan_server(&scanner, STR("\2\0\0\1\xfbx")), 6);
        size_t n_packets = any_below(600);
        for (size_t i = 0; i <= n_packets; i++)
            mysql_put_packet(&stream, (uint8_t)(2 + i),
                             i == n_packets ? STR("")
                             : any_below(2) ? STR("\x11root")
                                            : STR("\3x"));
        for (size_t count = any_below(12); count > 0; count--) {
            _buf_ Buf body = {};
            uint8_t code = ANY_OF(((uint8_t[]){0x03, 0x11, 0x16, 0x17}));
            bool is_long = any_below(4) == 0;
            buf_put_uint(&body, code, 1);
            any_text(&body, is_long ? STATEMENT_MAX_HELD : 0, is_long ? 30000 : 40, "\x11\x03 ab");
            mysql_put_packet(&stream, 0, buf_str(&body));
            if (code == 0x11)
                buf_append(&expected, STR("change\n"));
            else if (code != 0x17)
                buf_printf(&expected, "%.*s%s\n", STR_ARG(str_skip(buf_str(&body), 1)), is_long ? "..." : "");
        }
        scan_in_pieces(scan_mysql, &scanner, buf_str(&stream), &found);
        assert_string_equal(buf_cstr(&found), buf_cstr(&expected));
    }
}

TEST(a_mysql_command_cannot_hide_behind_its_sequence_number) {
    MysqlCommand command;
    assert_fails(mysql_scan_client(&(MysqlScanner){}, STR("\1\0\0\1\x11"), &command), -EBADMSG);

    MysqlScanner scanner = {.asks_for_file = true};
    assert_true(mysql_scan_client(&scanner, STR("\1\0\0\0\x11"), &command) == 5 && command.changes_user);
    assert_int_equal(mysql_scan_client(&scanner, STR("\1\0\0\2x"), &command), 5);
    assert_fails(mysql_scan_client(&scanner, STR("\1\0\0\0\x11"), &command), -EBADMSG);

    FOR_EACH(body, ((const char *[]){"\2app", "\3 USE\napp;", "\3use`app` ", "\3users"})) {
        _buf_ Buf packet = {};
        mysql_put_packet(&packet, 0, str_from(*body));
        assert_ok(mysql_scan_client(&(MysqlScanner){}, buf_str(&packet), &command));
        assert_str(command.database, strstr(*body, "app") ? "app" : "");
    }
}

TEST(mysql_handshakes_read_back_as_written_and_survive_damage) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf user = {}, first = {}, second = {};
        uint64_t capabilities = MYSQL_PROTOCOL_41 | MYSQL_SECURE_CONNECTION | MYSQL_WITH_DATABASE |
                                MYSQL_PLUGIN_AUTH |
                                (any_below(2) ? MYSQL_IS_NOT_MARIADB : UINT64_C(4) << 32) |
                                (any_below(2) ? MYSQL_LONG_AUTH_DATA : 0);
        any_text(&user, 0, 40, "abc@");
        MysqlGreeting greeting = {STR("8.4.0"),
                                  STR("method"),
                                  (uint32_t)any_below(1 << 30),
                                  capabilities,
                                  45,
                                  2,
                                  "0123456789abcdefghi"},
                      heard;
        MysqlLogin login = {capabilities, 1 << 24,    45,           buf_str(&user),
                            STR("a\0b"),  STR("app"), STR("method")},
                   read;
        mysql_put_greeting(&first, &greeting);
        mysql_put_login(&second, &login);
        assert_ok(mysql_parse_greeting(buf_str(&first), &heard));
        assert_ok(mysql_parse_login(buf_str(&second), MYSQL_PASSED_CAPABILITIES, &read));
        assert_true(heard.connection_id == greeting.connection_id && heard.capabilities == capabilities);
        assert_memory_equal(heard.nonce, greeting.nonce, MYSQL_NONCE_SIZE);
        assert_true(read.capabilities == capabilities && str_equal(read.user, login.user) &&
                    str_equal(read.database, STR("app")));

        mutate(&first);
        mutate(&second);
        mysql_parse_greeting(buf_str(&first), &heard);
        if (mysql_parse_login(buf_str(&second), MYSQL_PASSED_CAPABILITIES, &read) == 0)
            assert_int_equal(read.capabilities & ~MYSQL_PASSED_CAPABILITIES, 0);
    }
}
