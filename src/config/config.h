/* config.yaml: the operator's settings. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

typedef struct {
    Host host;
    Address address;
} FixedHost;

typedef struct {
    FixedHost *hosts;
    size_t n_hosts;
    char resolver[64]; /* "address:port", or empty for the host's */
    AddressRange *opened;
    size_t n_opened;
    char *ca_file;
} EgressConfig;

typedef struct {
    char vmm[16]; /* a driver's name, or "auto" */
    EgressConfig egress;
} Config;

/* The file's text, from the current folder. It need not exist. */
int config_read(Buf *out, Error *err);

int config_parse(Str text, Config *ret, Error *err);

void config_free(Config *config);
#define _config_ _cleanup_(config_free)
