#include "api/server_url.h"

#include "async/socket.h"
#include "async/tls.h"
#include "protocol/startup.h"

/* The first name in the certificate that is no wildcard. */
static bool put_certified_name(Buf *out, const SSL_CTX *tls) {
    GENERAL_NAMES *names = X509_get_ext_d2i(SSL_CTX_get0_certificate(tls), NID_subject_alt_name, NULL, NULL);
    bool found = false;
    for (int i = 0; i < sk_GENERAL_NAME_num(names) && !found; i++) {
        const GENERAL_NAME *entry = sk_GENERAL_NAME_value(names, i);
        if (entry->type != GEN_DNS)
            continue;
        Str name = {(const char *)entry->d.dNSName->data, (size_t)entry->d.dNSName->length};
        if ((found = str_is_word(name, "-.")))
            buf_append(out, name);
    }
    GENERAL_NAMES_free(names);
    return found;
}

static void put_name_or_address(Buf *out, const char *text) {
    buf_printf(out, strchr(text, ':') ? "[%s]" : "%s", text);
}

static void put_bound_address(Buf *out) {
    struct sockaddr_storage bound = {};
    Address address = {};
    getsockname(STARTUP_FD_TCP, (struct sockaddr *)&bound, &(socklen_t){sizeof(bound)});
    address_from_socket((struct sockaddr *)&bound, &address);
    AddressText written = address_format(&address);
    bool is_any = streq(written.text, "0.0.0.0") || streq(written.text, "::");
    put_name_or_address(out, is_any ? "127.0.0.1" : written.text);
}

void server_put_url(Buf *out, const Server *server) {
    const Config *config = server->node.config;
    buf_append(out, server->tls ? STR("https://") : STR("http://"));
    if (server->tls && config->tls_names.count > 0)
        put_name_or_address(out, config->tls_names.items[0]);
    else if (!server->tls || !config->tls_key || !put_certified_name(out, server->tls))
        put_bound_address(out);
    buf_printf(out, ":%u", tcp_local_port(STARTUP_FD_TCP));
}

const char *server_port_domain(const Server *server) {
    const Config *config = server->node.config;
    return server->tls && !config->tls_key ? config_certified_port_domain(config) : config->port_domain.name;
}
