#include "gateway/mysql/packets.h"

enum {
    PROTOCOL_VERSION = 10,
    NONCE_FIRST_PART = 8,
    MAX_BODY = 0xffffff,

    COM_INIT_DB = 0x02,
    COM_QUERY = 0x03,
    COM_CHANGE_USER = 0x11,
    COM_STMT_PREPARE = 0x16,
};

static uint64_t read_little(Reader *reader, size_t width) {
    Str bytes = read_bytes(reader, width);
    uint64_t value = 0;
    for (size_t i = bytes.len; i > 0; i--)
        value = value << 8 | (uint8_t)bytes.ptr[i - 1];
    return value;
}

static void put_little(Buf *out, uint64_t value, size_t width) {
    for (size_t i = 0; i < width; i++, value >>= 8)
        buf_put_uint(out, value, 1);
}

/* It ends with a NUL, or with the packet. */
static Str read_text(Reader *reader) {
    Str text;
    str_cut(reader->rest, '\0', &text, &reader->rest);
    return text;
}

static void put_text(Buf *out, Str text) {
    buf_append(out, text);
    put_little(out, 0, 1);
}

static uint64_t read_length(Reader *reader) {
    uint8_t first = read_u8(reader);
    return first == 0xfc   ? read_little(reader, 2)
           : first == 0xfd ? read_little(reader, 3)
           : first == 0xfe ? read_little(reader, 8)
                           : first;
}

/* MariaDB keeps its capabilities in four bytes that MySQL reserves. */
static uint64_t read_mariadb_capabilities(Reader *reader, uint64_t capabilities) {
    uint64_t more = read_little(reader, 4);
    return capabilities & MYSQL_IS_NOT_MARIADB ? 0 : more << 32;
}

int mysql_parse_greeting(Str body, MysqlGreeting *ret) {
    Reader reader = {.rest = body};
    bool is_known = read_u8(&reader) == PROTOCOL_VERSION;
    *ret = (MysqlGreeting){.version = read_text(&reader)};
    ret->connection_id = (uint32_t)read_little(&reader, 4);
    Str first = read_bytes(&reader, NONCE_FIRST_PART);
    read_u8(&reader);
    ret->capabilities = read_little(&reader, 2);
    ret->collation = read_u8(&reader);
    ret->status = (uint16_t)read_little(&reader, 2);
    ret->capabilities |= read_little(&reader, 2) << 16;
    size_t nonce_size = read_u8(&reader);
    read_bytes(&reader, 6);
    ret->capabilities |= read_mariadb_capabilities(&reader, ret->capabilities);
    Str second = read_bytes(&reader, MAX(nonce_size, MYSQL_NONCE_SIZE + 1) - NONCE_FIRST_PART);
    ret->method = read_text(&reader);

    uint64_t needed = MYSQL_PROTOCOL_41 | MYSQL_SECURE_CONNECTION;
    if (!is_known || reader.failed || (ret->capabilities & needed) != needed)
        return -EBADMSG;
    memcpy(ret->nonce, first.ptr, NONCE_FIRST_PART);
    memcpy(ret->nonce + NONCE_FIRST_PART, second.ptr, MYSQL_NONCE_SIZE - NONCE_FIRST_PART);
    return 0;
}

void mysql_put_greeting(Buf *out, const MysqlGreeting *greeting) {
    Str nonce = {greeting->nonce, MYSQL_NONCE_SIZE};
    put_little(out, PROTOCOL_VERSION, 1);
    put_text(out, greeting->version);
    put_little(out, greeting->connection_id, 4);
    put_text(out, str_head(nonce, NONCE_FIRST_PART));
    put_little(out, greeting->capabilities, 2);
    put_little(out, greeting->collation, 1);
    put_little(out, greeting->status, 2);
    put_little(out, greeting->capabilities >> 16, 2);
    put_little(out, MYSQL_NONCE_SIZE + 1, 1);
    put_little(out, 0, 6);
    put_little(out, greeting->capabilities >> 32, 4);
    put_text(out, str_skip(nonce, NONCE_FIRST_PART));
    put_text(out, greeting->method);
}

int mysql_parse_login(Str body, uint64_t offered, MysqlLogin *ret) {
    Reader reader = {.rest = body};
    uint64_t asked = read_little(&reader, 4);
    *ret = (MysqlLogin){.max_packet = (uint32_t)read_little(&reader, 4)};
    ret->collation = read_u8(&reader);
    read_bytes(&reader, 19);
    asked |= read_mariadb_capabilities(&reader, asked);

    /* That one bit is not offered. It is a statement about the client. */
    ret->capabilities = asked & (offered | MYSQL_IS_NOT_MARIADB);
    ret->user = read_text(&reader);
    if (body.len > MYSQL_SSL_REQUEST_SIZE)
        ret->proof = ret->capabilities & MYSQL_LONG_AUTH_DATA ? read_bytes(&reader, read_length(&reader))
                     : asked & MYSQL_SECURE_CONNECTION        ? read_bytes(&reader, read_u8(&reader))
                                                              : read_text(&reader);
    ret->database = asked & MYSQL_WITH_DATABASE ? read_text(&reader) : STR("");
    ret->method = asked & MYSQL_PLUGIN_AUTH ? read_text(&reader) : STR("");
    return reader.failed || !(asked & MYSQL_PROTOCOL_41) ? -EBADMSG : 0;
}

void mysql_put_ssl_request(Buf *out, const MysqlLogin *login) {
    put_little(out, login->capabilities, 4);
    put_little(out, login->max_packet, 4);
    put_little(out, login->collation, 1);
    put_little(out, 0, 19);
    put_little(out, login->capabilities >> 32, 4);
}

/* A proof here is a hash, so one byte holds its length in either encoding. */
void mysql_put_login(Buf *out, const MysqlLogin *login) {
    assert(login->proof.len < 0xfb);
    mysql_put_ssl_request(out, login);
    put_text(out, login->user);
    put_little(out, login->proof.len, 1);
    buf_append(out, login->proof);
    if (login->capabilities & MYSQL_WITH_DATABASE)
        put_text(out, login->database);
    if (login->capabilities & MYSQL_PLUGIN_AUTH)
        put_text(out, login->method);
}

Str mysql_parse_error(Str body, MysqlErrorKind *ret) {
    Reader reader = {.rest = str_skip(body, 1)};
    *ret = (MysqlErrorKind){.code = (uint16_t)read_little(&reader, 2)};
    Str sqlstate = str_strip_prefix(&reader.rest, STR("#")) ? read_bytes(&reader, 5) : STR("");
    STR_COPY(ret->sqlstate, str_is_word(sqlstate, "") ? sqlstate : STR(""));
    return reader.rest;
}

void mysql_put_error(Buf *out, const MysqlErrorKind *kind, const char *message) {
    put_little(out, MYSQL_ERROR, 1);
    put_little(out, kind->code, 2);
    buf_printf(out, "%s%sairlock: %.500s", kind->sqlstate[0] ? "#" : "", kind->sqlstate, message);
}

void mysql_put_packet(Buf *out, uint8_t sequence, Str body) {
    put_little(out, body.len, 3);
    put_little(out, sequence, 1);
    buf_append(out, body);
}

size_t mysql_body_size(Str header) {
    return read_little(&(Reader){.rest = header}, 3);
}

static bool is_space(char c) {
    return is_blank(c) || c == '\r' || c == '\n';
}

/* Only the plain form, which drivers send in place of COM_INIT_DB. */
static Str database_in_use(Str statement) {
    while (statement.len > 0 && is_space(statement.ptr[0]))
        statement = str_skip(statement, 1);
    Str name = str_skip(statement, 3), rest;
    if (!str_equal_nocase(str_head(statement, 3), STR("use")) || name.len == 0 ||
        !(is_space(name.ptr[0]) || name.ptr[0] == '`'))
        return (Str){};
    while (name.len > 0 && is_space(name.ptr[0]))
        name = str_skip(name, 1);
    if (str_strip_prefix(&name, STR("`"))) {
        str_cut(name, '`', &name, &rest);
        return name;
    }
    size_t length = 0;
    while (length < name.len && !is_space(name.ptr[length]) && name.ptr[length] != ';')
        length++;
    return str_head(name, length);
}

static MysqlCommand describe(Str start, bool is_cut) {
    uint8_t code = read_u8(&(Reader){.rest = start});
    Str text = str_skip(start, 1);
    return (MysqlCommand){
        .statement = {text, code == COM_QUERY || code == COM_STMT_PREPARE, is_cut},
        .database = code == COM_INIT_DB ? text
                    : code == COM_QUERY ? database_in_use(text)
                                        : (Str){},
        .changes_user = code == COM_CHANGE_USER,
    };
}

/* A server takes a packet for a command only if its number is 0, and drops a client whose numbers are out of
 * order. A row that begins with NULL looks like a request for a file, but a client that then sends one is
 * dropped so. */
static int follow_file(MysqlScanner *scanner, size_t size, uint8_t sequence) {
    if (scanner->is_sending_file ? sequence != scanner->next_sequence : !scanner->asks_for_file)
        return -EBADMSG;
    scanner->asks_for_file = false;
    scanner->is_sending_file = size > 0;
    return 0;
}

static int take(size_t *left, Str bytes) {
    size_t count = MIN(*left, bytes.len);
    *left -= count;
    return (int)count;
}

int mysql_scan_client(MysqlScanner *scanner, Str bytes, MysqlCommand *ret) {
    *ret = (MysqlCommand){};
    if (scanner->client.left > 0)
        return take(&scanner->client.left, bytes);
    if (bytes.len < MYSQL_HEADER_SIZE)
        return 0;

    size_t size = mysql_body_size(bytes), held = MIN(size, STATEMENT_MAX_HELD);
    uint8_t sequence = (uint8_t)bytes.ptr[3];
    if (scanner->client.continues)
        TRY(sequence == scanner->next_sequence ? 0 : -EBADMSG);
    else if (scanner->is_sending_file || sequence != 0)
        TRY(follow_file(scanner, size, sequence));
    else if (bytes.len < MYSQL_HEADER_SIZE + held)
        return 0;
    else
        *ret = describe(str_head(str_skip(bytes, MYSQL_HEADER_SIZE), held), held < size);

    scanner->next_sequence = (uint8_t)(sequence + 1);
    scanner->client.continues = size == MAX_BODY;
    scanner->client.left = MYSQL_HEADER_SIZE + size;
    return take(&scanner->client.left, bytes);
}

int mysql_scan_server(MysqlScanner *scanner, Str bytes) {
    if (scanner->server.left == 0) {
        if (bytes.len < MYSQL_HEADER_SIZE || (bytes.len == MYSQL_HEADER_SIZE && mysql_body_size(bytes) > 0))
            return 0;
        size_t size = mysql_body_size(bytes);
        scanner->asks_for_file = !scanner->server.continues && size > 0 &&
                                 (uint8_t)bytes.ptr[MYSQL_HEADER_SIZE] == MYSQL_SEND_FILE;
        scanner->server.continues = size == MAX_BODY;
        scanner->server.left = MYSQL_HEADER_SIZE + size;
    }
    return take(&scanner->server.left, bytes);
}
