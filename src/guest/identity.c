#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/connections.h"
#include "guest/process.h"

#define HOSTS "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"

static int append_to(const char *path, Str text) {
    _close_ int file = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0644));
    return write_all(file, text);
}

static int install_trust(Str certificate) {
    static const char *const folders[] = {
        "/etc/ssl",   "/etc/ssl/certs",   "/usr",
        "/usr/local", "/usr/local/share", "/usr/local/share/ca-certificates"};
    FOR_EACH(folder, folders)
        TRY(make_folder(AT_FDCWD, *folder, 0755));
    TRY(write_file(AT_FDCWD, GUEST_CA_FILE, certificate, 0644));
    return append_to(GUEST_CA_BUNDLE, certificate);
}

/* Former names stay in /etc/hosts, for the programs that remember them. */
static void name_host(Str name) {
    struct utsname system;
    if (uname(&system) < 0 || str_equal(name, str_from(system.nodename)) ||
        sethostname(name.ptr, name.len) < 0)
        return;
    _free_ char *line = xasprintf("127.0.1.1 %.*s\n", STR_ARG(name));
    append_to("/etc/hosts", str_from(line));
}

static int set_clock(const Request *request, Error *err) {
    usec_t now = field_uint(request->fields, TAG_TIME);
    if (clock_settime(CLOCK_REALTIME, &(struct timespec){(time_t)(now / SEC), (long)(now % SEC * 1000)}) < 0)
        return fail_errno(err, "cannot set the clock");
    return 0;
}

static int start_trust(Request *request, Error *err) {
    TRY(set_clock(request, err));
    /* A disk that has been booted before is its user's, and is left as it is. */
    _buf_ Buf trusted = {};
    Str certificate = field_get(request->fields, TAG_TEXT);
    if (read_file(AT_FDCWD, GUEST_CA_FILE, MIB, &trusted) == 0 && str_equal(buf_str(&trusted), certificate))
        return REQUEST_DONE;

    int r = write_file(AT_FDCWD, "/etc/hosts", STR(HOSTS), 0644) ?: install_trust(certificate);
    unlink("/etc/hostname");
    if (r == 0 && symlink("/proc/sys/kernel/hostname", "/etc/hostname") < 0)
        r = negative_errno();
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
    name_host(field_get(request->fields, TAG_NAME));
    if (flags & FLAG_NEW_GATEWAY)
        connections_reset();
    if (flags & FLAG_DISOWN)
        processes_disown();

    struct utsname system;
    uname(&system);
    field_put(&request->result, TAG_TEXT, str_from(system.release));
    return REQUEST_DONE;
}

static int flush_disk(Str fields, Buf *result, Error *err) {
    sync();
    return 0;
}

const Helper sync_helper = HELPER(REQ_SYNC, flush_disk);
const Service trust_service = {.kind = REQ_TRUST, .start = start_trust};
const Service identity_service = {.kind = REQ_IDENTITY, .start = start_identity};
