/* Reaches hosts through the HTTP proxy in egress.proxy. */
#pragma once

#include "config/config.h"

/* Turns `fd`, which leads to the proxy, into a tunnel to `host`. Plain HTTP is tunnelled too: a gateway that
 * could speak to the proxy could ask it for any host. Yields. */
int company_proxy_connect(const CompanyProxy *proxy, int fd, const Host *host, uint16_t port, Error *err);

/* Whether `host` is this one, or is listed in `no_proxy`, which is NULL or the value of that variable. */
bool company_proxy_is_bypassed(const char *no_proxy, const Host *host);
