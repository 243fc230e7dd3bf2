#include "gateway/protocols.h"

#include "gateway/http/proxy.h"
#include "gateway/mysql/proxy.h"
#include "gateway/postgres/proxy.h"
#include "gateway/ssh/proxy.h"

const ProtocolHandler protocol_handlers[] = {
    [PROTOCOL_HTTP] = {proxy_serve, proxy_refuse},
    [PROTOCOL_SSH] = {ssh_proxy_serve, proxy_refuse},
    [PROTOCOL_POSTGRES] = {postgres_proxy_serve, postgres_proxy_refuse},
    [PROTOCOL_MYSQL] = {mysql_proxy_serve, mysql_proxy_refuse},
};
