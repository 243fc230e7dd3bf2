#include "launcher/api_port.h"

#include "base/home.h"
#include "base/log.h"
#include "base/sealed.h"
#include "base/socket.h"
#include "launcher/server_identity.h"

int api_port_open(const Config *config, const ServeOptions *options, ApiPort *ret, Error *err) {
    ListenAddress loopback = {}, wanted = config->listen;
    address_parse(STR("127.0.0.1"), &loopback.address);
    if (options->listen)
        TRY(listen_address_parse(str_from(options->listen), &wanted, err));
    if (options->background || wanted.port == 0)
        wanted = loopback;

    struct sockaddr_storage address;
    ret->socket =
        tcp_bind((struct sockaddr *)&address, address_to_socket(&wanted.address, wanted.port, &address));
    if (ret->socket < 0 || (wanted.port && listen(ret->socket, SOMAXCONN) < 0))
        return fail(err, -EIO, "cannot listen on port %u of %s: %s; give another address", wanted.port,
                    address_format(&wanted.address).text, strerror(errno));

    _buf_ Buf pem = {};
    ret->is_beyond_loopback = !listen_address_is_loopback(&wanted);
    if (wanted.port &&
        (config->tls == TLS_ON || (config->tls == TLS_BEYOND_LOOPBACK && ret->is_beyond_loopback))) {
        TRY(server_identity_get(config, &pem, err));
        if (!config->tls_key)
            log_line("port %u speaks TLS; give its clients %s/" HOME_TLS_CA " to trust", wanted.port,
                     home_path());
    }
    ret->identity = sealed_create("tls", buf_str(&pem));
    return ret->identity < 0 ? fail_code(err, ret->identity, "cannot keep the TLS key") : 0;
}
