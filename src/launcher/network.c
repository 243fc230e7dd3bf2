#include "launcher/network.h"

#include <arpa/inet.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/net_interface.h"
#include "launcher/redirect.h"
#include "protocol/guest.h"
#include "vmm/vmm.h"

#include <linux/if_tun.h>

enum {
    GATEWAY_PORT = 15001
};

/* This must never change, because a restored guest has it in its ARP cache. */
static const char gateway_mac[] = "\x06\x00\xc6\x13\xff\xfd";

static int make_tap(uid_t owner) {
    _close_ int control = TRY(interface_control());
    _close_ int tap = TRY(open_at(AT_FDCWD, "/dev/net/tun", O_RDWR, 0));
    struct ifreq kind = interface_request(VM_TAP), address = kind;
    kind.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    address.ifr_hwaddr.sa_family = ARPHRD_ETHER;
    memcpy(address.ifr_hwaddr.sa_data, gateway_mac, sizeof(gateway_mac) - 1);
    if (ioctl(tap, TUNSETIFF, &kind) < 0 || ioctl(tap, TUNSETOWNER, (unsigned long)owner) < 0 ||
        ioctl(tap, TUNSETPERSIST, 1UL) < 0 || ioctl(control, SIOCSIFHWADDR, &address) < 0)
        return negative_errno();
    TRY(interface_up(control, VM_TAP, GATEWAY_ADDRESS, GUEST_NETMASK));
    return fd_take(&tap);
}

int network_create(uid_t owner, Error *err) {
    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot make a network namespace");
    /* Both settings belong to the new namespace alone. */
    write_setting(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    write_setting(AT_FDCWD, "/proc/sys/net/ipv4/icmp_ratemask", "0");

    int tap = make_tap(owner);
    return tap < 0 ? fail(err, -EIO, "cannot make a TAP device: %s; run `modprobe tun`", error_text(tap))
                   : tap;
}

static int listen_on(int type, uint16_t port) {
    struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(GATEWAY_ADDRESS)}, {}};
    _close_ int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return negative_errno();
    return fd_take(&fd);
}

int network_intercept(int vmm, int *tcp, int *dns, Error *err) {
    if (setns(vmm, CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot enter the sandbox's network");

    /* These can only bind where the TAP's address exists, so the rules below can never be loaded into the
     * host's namespace. */
    _close_ int stream = listen_on(SOCK_STREAM, GATEWAY_PORT), datagram = listen_on(SOCK_DGRAM, 53);
    if (stream < 0 || datagram < 0)
        return fail_code(err, MIN(stream, datagram), "cannot listen in the sandbox's network");
    TRY(redirect_install(GATEWAY_PORT, err));
    *tcp = fd_take(&stream);
    *dns = fd_take(&datagram);
    return 0;
}
