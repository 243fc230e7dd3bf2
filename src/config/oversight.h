/* The sections `otlp` and `sso` of config.yaml. */
#pragma once

#include "base/clock.h"
#include "config/yaml.h"

typedef struct {
    char *endpoint; /* with no final slash; NULL if there is no collector */
    json_t *headers;
} OtlpConfig;

typedef struct {
    char *name, *tenant, *role;
    json_t *policy; /* of an agent's key, or NULL */
} SsoGroup;

typedef struct {
    char *issuer; /* with no final slash; NULL if there is no single sign-on */
    char *client_id;
    char *client_secret, *scope, *groups_claim; /* NULL unless they are given */
    usec_t ttl;
    SsoGroup *groups;
    size_t n_groups;
} SsoConfig;

/* Whether a secret may be sent there: it has TLS, or is on loopback. */
bool sso_url_is_safe(const char *url);

/* A URL to which paths are added. It loses its final slash. The caller frees `*ret`. */
int config_take_base_url(YamlNode node, char **ret, Error *err);

int otlp_config_apply(YamlNode node, OtlpConfig *config, Error *err);
int sso_config_apply(YamlNode node, SsoConfig *config, Error *err);
void otlp_config_free(OtlpConfig *config);
void sso_config_free(SsoConfig *config);
