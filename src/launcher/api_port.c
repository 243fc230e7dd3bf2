#include "launcher/api_port.h"

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/sealed.h"
#include "base/socket.h"

static int read_identity(const Config *config, Buf *pem, Error *err) {
    const char *const paths[] = {config->tls_certificate, config->tls_key};
    FOR_EACH(path, paths) {
        int r = read_file(AT_FDCWD, *path, MIB, pem);
        if (r < 0)
            return fail(err, r, "cannot read %s: %s; correct tls in %s/" HOME_CONFIG, *path, strerror(-r),
                        home_path());
        buf_append(pem, STR("\n"));
    }
    return 0;
}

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
    if (wanted.port && config->tls_key)
        TRY(read_identity(config, &pem, err));
    else if (memcmp(&wanted.address, &loopback.address, sizeof(Address)) != 0)
        log_line("warning: with no tls in config.yaml, keys and secrets cross the network unencrypted");
    ret->identity = sealed_create("tls", buf_str(&pem));
    return ret->identity < 0 ? fail_code(err, ret->identity, "cannot keep the TLS key") : 0;
}
