/* The client/server protocol of MySQL and MariaDB, as far as the gateway reads and writes it. Its integers
 * are little-endian. What is parsed points into the packet. No I/O. */
#pragma once

#include "gateway/statement.h"

enum {
    MYSQL_HEADER_SIZE = 4, /* three bytes of length, and a sequence number */
    MYSQL_NONCE_SIZE = 20,
    MYSQL_SSL_REQUEST_SIZE = 32,
};

/* The first byte of a server's packet. */
enum {
    MYSQL_OK = 0x00,
    MYSQL_MORE_DATA = 0x01,
    MYSQL_SEND_FILE = 0xfb,
    MYSQL_SWITCH_METHOD = 0xfe,
    MYSQL_ERROR = 0xff,
};

/* Capabilities. MariaDB's own are in the upper half. */
#define MYSQL_IS_NOT_MARIADB (UINT64_C(1) << 0)
#define MYSQL_WITH_DATABASE (UINT64_C(1) << 3)
#define MYSQL_PROTOCOL_41 (UINT64_C(1) << 9)
#define MYSQL_SSL (UINT64_C(1) << 11)
#define MYSQL_SECURE_CONNECTION (UINT64_C(1) << 15)
#define MYSQL_PLUGIN_AUTH (UINT64_C(1) << 19)
#define MYSQL_LONG_AUTH_DATA (UINT64_C(1) << 21)

/* Those that a guest may have: the ones that change neither the framing nor how a command begins. So there is
 * no compression (bits 5 and 26), no query attributes (27), and none that is newer than this code. Nor are
 * there connection attributes (20), or MariaDB's progress reports and batches of commands (32 and 33). */
#define MYSQL_PASSED_CAPABILITIES (UINT64_C(0x3c03ffffff) & ~(UINT64_C(1) << 5 | UINT64_C(1) << 20))

/* The server's first packet. */
typedef struct {
    Str version, method;
    uint32_t connection_id;
    uint64_t capabilities;
    uint8_t collation;
    uint16_t status;
    char nonce[MYSQL_NONCE_SIZE];
} MysqlGreeting;

/* The client's answer. A request for TLS is just the first three fields. */
typedef struct {
    uint64_t capabilities;
    uint32_t max_packet;
    uint8_t collation;
    Str user, proof, database, method;
} MysqlLogin;

/* Both fail with -EBADMSG. `offered` are the capabilities of the greeting that it answers, and it gets no
 * others. */
int mysql_parse_greeting(Str body, MysqlGreeting *ret);
int mysql_parse_login(Str body, uint64_t offered, MysqlLogin *ret);

/* These append a packet's body. */
void mysql_put_greeting(Buf *out, const MysqlGreeting *greeting);
void mysql_put_ssl_request(Buf *out, const MysqlLogin *login);
void mysql_put_login(Buf *out, const MysqlLogin *login);

typedef struct {
    uint16_t code;
    char sqlstate[6]; /* empty before the client has said that it takes one */
} MysqlErrorKind;

/* Returns the message. */
Str mysql_parse_error(Str body, MysqlErrorKind *ret);
void mysql_put_error(Buf *out, const MysqlErrorKind *kind, const char *message);

void mysql_put_packet(Buf *out, uint8_t sequence, Str body);

/* `header` has at least MYSQL_HEADER_SIZE bytes. */
size_t mysql_body_size(Str header);

/* Follows both sides of a connection that has signed in. Zero is the initial state. */
typedef struct {
    struct {
        size_t left;    /* of the current packet */
        bool continues; /* the next packet is more of the same message */
    } client, server;
    bool asks_for_file, is_sending_file; /* for LOAD DATA LOCAL */
    uint8_t next_sequence;               /* of the file's packets */
} MysqlScanner;

typedef struct {
    Statement statement; /* to run or to prepare; parameters are in other commands */
    Str database;        /* if `ptr` is set, the one that it changes to */
    bool changes_user;
} MysqlCommand;

/* Each takes bytes of at most one packet, and returns how many, or 0 if it needs more. The client's may be
 * -EBADMSG. If they begin a command, `*ret` describes it. */
int mysql_scan_client(MysqlScanner *scanner, Str bytes, MysqlCommand *ret);
int mysql_scan_server(MysqlScanner *scanner, Str bytes);
