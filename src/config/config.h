/* Parses config.yaml, the operator's settings. A Config owns all that it points to. Nothing here yields. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "config/oversight.h"
#include "policy/host.h"

typedef struct {
    Host host;
    Address address;
} FixedHost;

typedef struct {
    Host host;
    uint16_t port;       /* 0 if there is none */
    char *authorization; /* for Proxy-Authorization, or NULL */
} CompanyProxy;

/* The `egress` section. */
typedef struct {
    FixedHost *hosts;
    size_t n_hosts;
    char resolver[64]; /* "address:port", or empty for the host's */
    AddressRange *opened;
    size_t n_opened;
    AddressRange *closed; /* even where `opened` covers them */
    size_t n_closed;
    char *ca_file;
    CompanyProxy proxy;
    json_t *groups;
} EgressConfig;

typedef enum {
    RESOURCE_SANDBOXES,
    RESOURCE_CPUS,
    RESOURCE_MEMORY,
    RESOURCE_DISK,
    RESOURCE_COUNT,
} Resource;

extern const char *const resource_names[RESOURCE_COUNT];

#define UNLIMITED UINT64_MAX

typedef struct {
    uint64_t of[RESOURCE_COUNT];
} ResourceLimits;

#define DEFAULT_TENANT "default"

enum {
    TENANT_MAX = 63
};

typedef struct {
    char name[TENANT_MAX + 1];
    ResourceLimits quota;
} TenantConfig;

typedef struct {
    char tenant[TENANT_MAX + 1], template[128];
    uint64_t count;
} PoolConfig;

typedef struct {
    Address address;
    uint16_t port; /* 0 if there is to be no listener */
} ListenAddress;

typedef enum {
    TLS_BEYOND_LOOPBACK,
    TLS_ON,
    TLS_OFF,
} TlsMode;

/* The keys `store` and `s3`. */
typedef struct {
    char *location; /* a folder or s3://BUCKET/PREFIX, with no final slash; NULL for the home */
    char *bucket;   /* NULL unless it is in S3 */
    char *prefix;   /* empty, or ends with a slash */
    bool is_fleets; /* on a node: the control servers sign each request */
    char *endpoint, *region, *addressing_style; /* NULL where AWS's variables and files decide */
} StoreConfig;

/* The `kubernetes` section. The names are in the control server's own namespace, and NULL without it. */
typedef struct {
    char *node_service_account, *ca_config_map;
    char *credentials; /* a folder, or NULL for the one that every pod has */
} KubernetesConfig;

typedef struct {
    char vmm[16]; /* a driver's name, or "auto" */
    EgressConfig egress;
    ListenAddress listen;
    TlsMode tls;
    char *tls_certificate, *tls_key; /* NULL if Airlock issues the certificate */
    Strv tls_names;                  /* more names and addresses for the certificate that Airlock issues */
    Host port_domain;
    usec_t watchdog, approval_timeout;
    usec_t audit_retention; /* NEVER to keep all */
    char *master_key;       /* a file's path */
    char *cpu_template;     /* the path of a Firecracker CPU template, or NULL */
    bool encrypt_saves;
    StoreConfig store;
    uint64_t cache_size;  /* for the unpacked saves and images in the home */
    bool public_ports;    /* of sandboxes made through E2B's API */
    uint64_t build_cache; /* for each tenant */
    char *registry;       /* for images that the server pulls, if their names have none */
    ResourceLimits capacity, quota;
    TenantConfig *tenants;
    size_t n_tenants;
    PoolConfig *pools;
    size_t n_pools;
    bool pool_follows_demand; /* and then there are no `pools` */
    char *url;                /* at which people reach the server, or NULL */
    OtlpConfig otlp;
    SsoConfig sso;

    /* The rest are for a control server. */
    char *database;  /* a URL for libpq, or NULL */
    char *advertise; /* HOST:PORT at which nodes and other control servers reach this one, or NULL */
    usec_t node_lease;
    ListenAddress metrics_listen;
    KubernetesConfig kubernetes;
} Config;

/* Parses http://[USER:PASSWORD@]HOST[:PORT]. The caller frees `authorization`. */
int company_proxy_parse(Str text, CompanyProxy *proxy);

/* These check what names an S3 server and a region, whether it comes from config.yaml or from AWS's files. */
int s3_endpoint_check(Str text, Error *err);
int s3_region_check(Str text, Error *err);

int listen_address_parse(Str text, ListenAddress *ret, Error *err);
bool listen_address_is_loopback(const ListenAddress *listen);
bool listen_address_is_wildcard(const ListenAddress *listen);
int tenant_name_check(Str name, Error *err);

/* The domain of exposed ports, as it goes into the certificate that Airlock issues. Clients reject a
 * wildcard directly above "localhost". */
const char *config_certified_port_domain(const Config *config);

/* The tenant's own limits, and the default quota where it has none. */
ResourceLimits config_quota(const Config *config, const char *tenant);

/* Appends the text of config.yaml in the current directory. A missing file counts as empty. */
int config_read(Buf *out, Error *err);

int config_parse(Str text, Config *ret, Error *err);

/* For a node, whose own `store` and `s3` do not apply. */
void config_use_fleets_store(Config *config);

void config_free(Config *config);
#define _config_ _cleanup_(config_free)
