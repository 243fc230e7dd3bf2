/* The `egress` section of config.yaml. */
#pragma once

#include "config/config.h"
#include "config/yaml.h"

int egress_config_apply(YamlNode node, EgressConfig *egress, Error *err);
void egress_config_free(EgressConfig *egress);
