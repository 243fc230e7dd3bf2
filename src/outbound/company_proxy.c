#include "outbound/company_proxy.h"

#include <sys/socket.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "http/http1_io.h"

#define ANSWER_TIMEOUT (1 * MINUTE)

/* Peeks before it reads, so as to take only the response's head: whatever follows is the upstream's. */
static int read_answer(int fd, HttpHead *ret, usec_t deadline) {
    _buf_ Buf seen = {};
    for (;;) {
        char piece[1 * KIB];
        TRY(fd_wait(fd, POLLIN, deadline));
        ssize_t n = recv(fd, piece, sizeof(piece), MSG_PEEK);
        if (n <= 0)
            return n < 0 ? negative_errno() : -ECONNRESET;
        size_t before = buf_len(&seen);
        buf_append(&seen, (Str){piece, (size_t)n});
        size_t length = (size_t)TRY(http_parse_response(buf_str(&seen), STR("HEAD"), ret, NULL));
        if (recv(fd, piece, length ? length - before : (size_t)n, 0) < 0)
            return negative_errno();
        if (length > 0)
            return 0;
    }
}

int company_proxy_connect(const CompanyProxy *proxy, int fd, const Host *host, uint16_t port, Error *err) {
    _free_ char *target = xasprintf("%s:%u", host->name, port);
    _head_ HttpHead request = {.method = STR("CONNECT"), .target = str_from(target)}, answer = {};
    http_add_field(&request, STR("Host"), str_from(target));
    if (proxy->authorization)
        http_add_field(&request, STR("Proxy-Authorization"), str_from(proxy->authorization));

    usec_t deadline = after(ANSWER_TIMEOUT);
    int r = http_send_head(&(Conn){.fd = fd}, &request, deadline) ?: read_answer(fd, &answer, deadline);
    if (r < 0)
        return fail(err, -EHOSTUNREACH, "the company proxy did not answer for %s: %s", target, error_text(r));
    if (answer.status / 100 != 2)
        return fail(err, -EHOSTUNREACH, "the company proxy answered CONNECT %s with %u; ask whoever runs it",
                    target, answer.status);
    return 0;
}

bool company_proxy_is_bypassed(const char *no_proxy, const Host *host) {
    for (Str list = str_from(no_proxy), item; str_next(&list, ',', &item);) {
        Str name = str_from(host->name);
        item = str_trim(item);
        str_strip_prefix(&item, STR("."));
        if (str_equal(item, STR("*")) || (item.len > 0 && str_strip_suffix(&name, item) &&
                                          (name.len == 0 || name.ptr[name.len - 1] == '.')))
            return true;
    }
    Str name = str_from(host->name);
    return str_equal(name, STR("localhost")) || str_strip_prefix(&name, STR("127."));
}
