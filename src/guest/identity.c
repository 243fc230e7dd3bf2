#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"

/* The name is the same in every sandbox, so that no restore has to write to the disk. */
#define HOSTS "127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost ip6-loopback\n"
#define HOSTNAME "sandbox"

static int install_trust(Str certificate) {
    static const char *const folders[] = {
        "/etc/ssl",   "/etc/ssl/certs",   "/usr",
        "/usr/local", "/usr/local/share", "/usr/local/share/ca-certificates"};
    FOR_EACH(folder, folders)
        TRY(make_folder(AT_FDCWD, *folder, 0755));
    TRY(write_file(AT_FDCWD, GUEST_CA_FILE, certificate, 0644));
    _close_ int bundle = TRY(open_at(AT_FDCWD, GUEST_CA_BUNDLE, O_WRONLY | O_CREAT | O_APPEND, 0644));
    return write_all(bundle, certificate);
}

static int name_host(void) {
    TRY(write_file(AT_FDCWD, "/etc/hosts", STR(HOSTS), 0644));
    TRY(write_file(AT_FDCWD, "/etc/hostname", STR(HOSTNAME "\n"), 0644));
    return sethostname(HOSTNAME, strlen(HOSTNAME)) < 0 ? negative_errno() : 0;
}

static int set_clock(const Request *request, Error *err) {
    usec_t now = field_uint(request->fields, TAG_TIME);
    if (clock_settime(CLOCK_REALTIME, &(struct timespec){(time_t)(now / SEC), (long)(now % SEC * 1000)}) < 0)
        return fail_errno(err, "cannot set the clock");
    return 0;
}

static int start_trust(Request *request, Error *err) {
    TRY(set_clock(request, err));
    int r = name_host();
    if (r >= 0)
        r = install_trust(field_get(request->fields, TAG_TEXT));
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
    TRY(set_clock(request, err));
    return reseed(field_get(request->fields, TAG_SEED), err);
}

const Service trust_service = {.kind = REQ_TRUST, .start = start_trust};
const Service identity_service = {.kind = REQ_IDENTITY, .start = start_identity};
