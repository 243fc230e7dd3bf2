#include "guest/identity.h"

#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/account.h"
#include "guest/containers.h"
#include "guest/image_setup.h"
#include "guest/process.h"
#include "guest/tcp.h"

/* Former names stay in /etc/hosts, for the programs that remember them. */
static void set_host_name(Str name) {
    struct utsname system;
    if (uname(&system) < 0 || str_equal(name, str_from(system.nodename)) ||
        sethostname(name.ptr, name.len) < 0)
        return;
    _close_ int hosts = open_at(AT_FDCWD, "/etc/hosts", O_WRONLY | O_APPEND | O_NONBLOCK, 0);
    dprintf(hosts, "127.0.1.1 %.*s\n", STR_ARG(name));
}

static int set_clock(const Request *request, Error *err) {
    usec_t now = field_uint(request->fields, TAG_TIME);
    if (clock_settime(CLOCK_REALTIME, &(struct timespec){(time_t)(now / SEC), (long)(now % SEC * 1000)}) < 0)
        return fail_errno(err, "cannot set the clock");
    return 0;
}

static int start_trust(Request *request, Error *err) {
    TRY(set_clock(request, err));
    int r = image_setup(field_get(request->fields, TAG_TEXT),
                        field_uint(request->fields, TAG_FLAGS) & FLAG_RECURSIVE);
    sync();
    return r < 0 ? fail_code(err, r, "cannot prepare the template's files") : REQUEST_DONE;
}

/* Clones share the generator's state until this has run. */
static int reseed(Str seed, Error *err) {
    struct {
        int entropy_bits, size;
        char bytes[GUEST_SEED_SIZE];
    } pool = {GUEST_SEED_SIZE * 8, GUEST_SEED_SIZE, {}};
    if (seed.len != GUEST_SEED_SIZE)
        return fail(err, -EINVAL, "the seed must have %d bytes", GUEST_SEED_SIZE);
    memcpy(pool.bytes, seed.ptr, GUEST_SEED_SIZE);

    _close_ int fd = open_at(AT_FDCWD, "/dev/urandom", O_WRONLY, 0);
    if (fd < 0 || ioctl(fd, RNDADDENTROPY, &pool) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        return fail_errno(err, "cannot reseed the random generator");
    return 0;
}

static int start_identity(Request *request, Error *err) {
    uint64_t flags = field_uint(request->fields, TAG_FLAGS);
    TRY(set_clock(request, err));
    TRY(reseed(field_get(request->fields, TAG_SEED), err));
    set_host_name(field_get(request->fields, TAG_NAME));
    account_set_folder(field_get(request->fields, TAG_PATH));
    if (flags & FLAG_NEW_GATEWAY)
        tcp_reset_outbound();
    if (flags & FLAG_NEW_GATEWAY && containers_may_exist())
        tcp_reset_outbound_of_containers();
    if (flags & FLAG_DISOWN)
        processes_disown();

    struct utsname system;
    uname(&system);
    field_put(&request->result, TAG_TEXT, str_from(system.release));
    return REQUEST_DONE;
}

static int flush_disk(Str fields, Buf *result, Error *err) {
    _close_ int root = open_folder(AT_FDCWD, "/");
    sync();
    return syncfs(root) < 0 ? fail_errno(err, "cannot write to the sandbox's disk") : 0;
}

const Worker sync_worker = WORKER(REQ_SYNC, flush_disk);
const Handler trust_handler = {.kind = REQ_TRUST, .start = start_trust};
const Handler identity_handler = {.kind = REQ_IDENTITY, .start = start_identity};
