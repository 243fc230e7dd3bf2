/* Configuring an IPv4 interface of the current network namespace. */
#pragma once

#include <net/if.h>

/* Returns a socket for the calls below and for similar ioctls. The caller closes it. */
int interface_control(void);

/* `address` may be NULL. */
int interface_up(int control, const char *name, const char *address, const char *netmask);

struct ifreq interface_request(const char *name);
struct sockaddr interface_address(const char *dotted);
