#include "launcher/api_port.h"

#include "async/socket.h"
#include "base/fd.h"
#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "launcher/server_certificate.h"

int api_port_choose(const Config *config, const char *override, bool is_private, ListenAddress *ret,
                    Error *err) {
    *ret = config->listen;
    if (override)
        TRY(listen_address_parse(str_from(override), ret, err));
    if (is_private || ret->port == 0) {
        *ret = (ListenAddress){};
        address_parse(STR("127.0.0.1"), &ret->address);
    }
    return 0;
}

bool api_port_has_tls(const Config *config, const ListenAddress *address) {
    return address->port && (config->tls == TLS_ON ||
                             (config->tls == TLS_BEYOND_LOOPBACK && !listen_address_is_loopback(address)));
}

int api_port_bind(ListenAddress wanted, Error *err) {
    struct sockaddr_storage address;
    _close_ int fd =
        tcp_bind((struct sockaddr *)&address, address_to_socket(&wanted.address, wanted.port, &address));
    if (fd < 0 || (wanted.port && listen(fd, SOMAXCONN) < 0))
        return fail(err, -EIO, "cannot listen on port %u of %s: %s; give another address", wanted.port,
                    address_format(&wanted.address).text, strerror(errno));
    return fd_take(&fd);
}

int api_port_open(const Config *config, ListenAddress wanted, ApiPort *ret, Error *err) {
    ret->socket = TRY(api_port_bind(wanted, err));
    _buf_ Buf pem = {};
    if (api_port_has_tls(config, &wanted)) {
        TRY(server_certificate_get(config, &pem, err));
        if (!config->tls_key)
            log_line("port %u speaks TLS; give its clients %s/" HOME_TLS_CA " to trust", wanted.port,
                     home_path());
    }
    ret->identity = memfd_create_readonly("tls", buf_str(&pem));
    return ret->identity < 0 ? fail_code(err, ret->identity, "cannot copy the TLS key into memory") : 0;
}
