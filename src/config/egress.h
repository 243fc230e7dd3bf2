/* The `egress` section of config.yaml. */
#pragma once

#include "config/config.h"
#include "config/yaml.h"

int egress_config_apply(YamlNode node, EgressConfig *egress, Error *err);
void egress_config_free(EgressConfig *egress);

/* From its URL. */
int company_proxy_parse(Str text, CompanyProxy *proxy);
