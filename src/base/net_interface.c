#include "base/net_interface.h"

#include <arpa/inet.h>
#include <sys/ioctl.h>

#include "base/str.h"

int interface_control(void) {
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return fd < 0 ? negative_errno() : fd;
}

struct ifreq interface_request(const char *name) {
    struct ifreq request = {};
    STR_COPY(request.ifr_name, str_from(name));
    return request;
}

struct sockaddr interface_address(const char *dotted) {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
    } address = {.v4.sin_family = AF_INET};
    inet_pton(AF_INET, dotted, &address.v4.sin_addr);
    return address.any;
}

static int set_address(int control, const char *name, unsigned long which, const char *dotted) {
    struct ifreq request = interface_request(name);
    request.ifr_addr = interface_address(dotted);
    return ioctl(control, which, &request) < 0 ? negative_errno() : 0;
}

int interface_up(int control, const char *name, const char *address, const char *netmask) {
    if (address) {
        TRY(set_address(control, name, SIOCSIFADDR, address));
        TRY(set_address(control, name, SIOCSIFNETMASK, netmask));
    }
    struct ifreq request = interface_request(name);
    if (ioctl(control, SIOCGIFFLAGS, &request) < 0)
        return negative_errno();
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) < 0 ? negative_errno() : 0;
}
