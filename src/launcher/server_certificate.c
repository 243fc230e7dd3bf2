#include "launcher/server_certificate.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/certificate.h"

/* Each holds a key and its certificate, so that one rename replaces both. */
#define AUTHORITY_FILE HOME_TLS "/ca.key"
#define SERVER_FILE HOME_TLS "/server.key"

#define MAX_FILE (1 * MIB)
#define RENEWAL_MARGIN (30 * DAY)

enum {
    LIFE_DAYS = 90,
    MAX_NAMES = 500, /* clients refuse a much larger certificate */
};

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)
DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)

static int read_configured(const Config *config, Buf *out, Error *err) {
    const char *const paths[] = {config->tls_certificate, config->tls_key};
    FOR_EACH(path, paths) {
        int r = text_read_file(*path, MAX_FILE, out, err);
        if (r == -EILSEQ)
            return fail_context(err, r, "cannot read %s", *path);
        if (r < 0)
            return fail(err, r, "cannot read %s: %s; correct tls in %s/" HOME_CONFIG, *path, error_text(r),
                        home_path());
        buf_append(out, STR("\n"));
    }
    return 0;
}

static void add_name(Strv *names, const char *name) {
    if (names->count < MAX_NAMES && !strv_contains(names, name))
        strv_add(names, str_from(name));
}

/* A host name may contain characters that no URL can. */
static void add_if_valid(Strv *names, const char *text) {
    Host host;
    if (host_parse(str_from(text), &host, NULL) == 0)
        add_name(names, host.name);
}

/* What `hostname` and `hostname --fqdn` print. */
static void add_host_names(Strv *names) {
    char name[HOST_MAX + 1] = "";
    _cleanup_(freeaddrinfop) struct addrinfo *found = NULL;
    gethostname(name, sizeof(name) - 1);
    add_if_valid(names, name);
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_flags = AI_CANONNAME}, &found) == 0)
        add_if_valid(names, found->ai_canonname);
}

/* Link-local IPv6 addresses come and go with each container on the host, and clients do not take them in
 * URLs. */
static int add_addresses(Strv *names, Error *err) {
    static const AddressRange link_local = {{{0xfe, 0x80}}, 10};
    _cleanup_(freeifaddrsp) struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) < 0)
        return fail_errno(err, "cannot list this host's addresses");
    for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
        Address address;
        if (address_from_socket(entry->ifa_addr, &address) == 0 && !range_contains(&link_local, &address))
            add_name(names, address_format(&address).text);
    }
    return 0;
}

static int list_names(const Config *config, Strv *names, Error *err) {
    FOR_EACH_OF(name, config->tls_names.items, config->tls_names.count)
        add_name(names, *name);
    add_host_names(names);
    add_name(names, "localhost");
    strv_addf(names, "*.%s", config_certified_port_domain(config));
    return add_addresses(names, err);
}

static bool is_address(const char *name) {
    return address_parse(str_from(name), &(Address){}) == 0;
}

static bool is_still_usable(X509 *certificate, const KeyPair *authority, const Strv *names) {
    FOR_EACH_OF(name, names->items, names->count)
        if ((is_address(*name) ? X509_check_ip_asc(certificate, *name, 0)
                               : X509_check_host(certificate, *name, 0, 0, NULL)) != 1)
            return false;
    time_t renewal = (time_t)((clock_wall() + RENEWAL_MARGIN) / SEC);
    return X509_verify(certificate, authority->key) == 1 &&
           X509_cmp_current_time(X509_get0_notBefore(certificate)) < 0 &&
           X509_cmp_time(X509_get0_notAfter(certificate), &renewal) > 0;
}

static int load(const char *path, KeyPair *ret) {
    _buf_ Buf pem = {};
    TRY(read_file(AT_FDCWD, path, MAX_FILE, &pem));
    return key_pair_parse(buf_str(&pem), ret) ? 0 : -EBADMSG;
}

static int save(const char *path, const Buf *pem, mode_t mode, Error *err) {
    int r = make_folder(AT_FDCWD, HOME_TLS, 0755) ?: write_file_atomically(path, buf_str(pem), mode);
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), path) : 0;
}

static int save_pair(const char *path, const KeyPair *pair, Error *err) {
    _buf_ Buf pem = {};
    key_pair_append(&pem, pair);
    return save(path, &pem, 0600, err);
}

/* An existing CA is never replaced automatically, since every client that trusts it would be locked out. */
static int get_authority(KeyPair *ret, Error *err) {
    int r = load(AUTHORITY_FILE, ret);
    if (r == -ENOENT && !path_exists(HOME_TLS_CA)) {
        TRY(certificate_create_ca("Airlock server CA", false, ret, err));
        TRY(save_pair(AUTHORITY_FILE, ret, err));
    } else if (r < 0) {
        return fail(err, r,
                    "cannot use %s/" AUTHORITY_FILE ": %s; put it back, or remove the folder " HOME_TLS
                    " and give clients the new " HOME_TLS_CA,
                    home_path(), r == -EBADMSG ? "it is damaged" : error_text(r));
    }

    _buf_ Buf wanted = {}, present = {};
    certificate_append(&wanted, ret->certificate);
    read_file(AT_FDCWD, HOME_TLS_CA, MAX_FILE, &present);
    return str_equal(buf_str(&present), buf_str(&wanted)) ? 0 : save(HOME_TLS_CA, &wanted, 0644, err);
}

static void put_alt_names(const Strv *names, Buf *out) {
    FOR_EACH_OF(name, names->items, names->count)
        buf_printf(out, "%s%s:%s", buf_len(out) ? "," : "", is_address(*name) ? "IP" : "DNS", *name);
}

int server_certificate_list_names(const Config *config, Buf *out, Error *err) {
    _strv_ Strv names = {};
    TRY(list_names(config, &names, err));
    put_alt_names(&names, out);
    return 0;
}

static int issue(const KeyPair *authority, const Strv *names, KeyPair *ret, Error *err) {
    _buf_ Buf list = {};
    put_alt_names(names, &list);
    TRY(certificate_issue(authority, "Airlock server", buf_cstr(&list), LIFE_DAYS, ret, err));

    /* A failure to save is only logged: the server must start on a full disk too, and clients will trust
     * the next certificate just as well. */
    Error why;
    if (save_pair(SERVER_FILE, ret, &why) < 0)
        log_line("%s", why.message);
    return 0;
}

int server_certificate_get(const Config *config, Buf *out, Error *err) {
    if (config->tls_key)
        return read_configured(config, out, err);

    _key_pair_ KeyPair authority = {}, server = {};
    _strv_ Strv names = {};
    TRY(get_authority(&authority, err));
    TRY(list_names(config, &names, err));
    if (load(SERVER_FILE, &server) < 0 || !is_still_usable(server.certificate, &authority, &names)) {
        key_pair_free(&server);
        TRY(issue(&authority, &names, &server, err));
    }
    key_pair_append(out, &server);
    return 0;
}
