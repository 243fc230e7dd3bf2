#include "launcher/work_resizer.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "launcher/jail.h"
#include "launcher/spawn.h"
#include "protocol/startup.h"
#include "store/space.h"

/* This much is kept free, plus about what was written during the last RECENT. */
#define HEADROOM (1 * GIB)
#define RECENT (2 * SEC)

/* Space that is on its way counts as free on neither side, so it moves in small steps. */
#define MAX_STEP (256 * MIB)
#define MAX_GROWTH (4 * GIB)

#define FASTEST_WRITER (8 * GIB) /* a second */
#define MIN_INTERVAL (10 * MSEC)
#define MAX_INTERVAL (100 * MSEC)
#define TAKEOVER_TIMEOUT (2 * MINUTE)

enum {
    FD_IMAGE = STARTUP_FD_LISTENER + 1,
    FD_FILLER,
    FD_LOOP,
    FD_LAUNCHER,

    MAX_RESERVATIONS = 256, /* more wait in the backlog */
};

typedef struct {
    int socket;
    bool has_asked;
    uint64_t bytes; /* still to be written */
} Reservation;

typedef struct {
    WorkSpace space;
    uid_t uids;
    int awaited; /* the launcher's pipe, and then one VMM after another */
    Reservation reservations[MAX_RESERVATIONS];
    size_t n_reservations;
    WorkUsage usage;
    double recently_written;
    usec_t measured, last_needed;
    int last_failure;
} Resizer;

pid_t resizer_start(const WorkSpace *space, uid_t uids, int listener, int launcher, Error *err) {
    const SpawnOptions start = {
        .name = RESIZER,
        .uid = uids,
        .arguments = (const char *const[]){NULL},
        .log = STDERR_FILENO,
        .fds = {listener, space->image, space->filler, space->loop, launcher},
        .n_fds = 5,
    };
    return spawn_host_process(&start, err);
}

static pid_t lock_holder(void) {
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(FD_IMAGE, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/* Only a resizer takes this kind of lock on the image. It can be killed at any step; see work_space.h. */
static int take_over(Error *err) {
    for (usec_t deadline = after(TAKEOVER_TIMEOUT); clock_now() < deadline; fiber_sleep(MSEC)) {
        if (fcntl(FD_IMAGE, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
            return 0;
        if (errno != EAGAIN && errno != EACCES)
            return fail_errno(err, "cannot lock %s/" HOME_WORK_IMAGE, home_path());
        pid_t pid = lock_holder();
        _close_ int process = pid > 0 ? pidfd_open(pid, 0) : -1;
        if (process >= 0 && lock_holder() == pid)
            pidfd_send_signal(process, SIGKILL, NULL, 0);
    }
    return fail(err, -ETXTBSY, "%s/" HOME_WORK_IMAGE " is locked by another process; stop whatever uses it",
                home_path());
}

/* Nothing tells whose writes they were, so they count against the reservations in turn. */
static int measure(Resizer *resizer) {
    uint64_t before = resizer->usage.used;
    TRY(work_space_measure(&resizer->space, &resizer->usage));
    uint64_t written = resizer->usage.used - MIN(resizer->usage.used, before);
    usec_t now = clock_now();
    resizer->recently_written *= (double)RECENT / (double)(RECENT + now - resizer->measured);
    resizer->recently_written += (double)written;
    resizer->measured = now;
    for (size_t i = 0; i < resizer->n_reservations; i++) {
        uint64_t part = MIN(written, resizer->reservations[i].bytes);
        resizer->reservations[i].bytes -= part;
        written -= part;
    }
    return 0;
}

static uint64_t whole_mib(uint64_t bytes) {
    return bytes / MIB * MIB;
}

/* Moves one step's worth of space, if the split is far enough from the target. Returns 1 if it did. On a
 * nearly full host, each side gets half of what is not reserved. */
static int move_space(Resizer *resizer) {
    const WorkUsage *usage = &resizer->usage;
    uint64_t total = usage->free + usage->host_free, reserved = 0;
    for (size_t i = 0; i < resizer->n_reservations; i++)
        reserved += MIN(resizer->reservations[i].bytes, total);
    reserved = MIN(reserved, total - MIN(total, DISK_RESERVE));
    uint64_t headroom = HEADROOM + (uint64_t)resizer->recently_written;
    uint64_t target = MAX(MIN(headroom, total / 2), reserved + MIN(headroom, total - reserved) / 2);
    uint64_t slack = MAX(MIN(headroom, total - reserved) / 16, MIB);
    uint64_t step = MAX(MIN(MAX_STEP, total / 8), MIB);

    if (usage->free + slack < target) {
        resizer->last_needed = clock_now();
        step = whole_mib(MIN(step, target - usage->free));
        if (usage->filler > 0)
            return work_space_take(&resizer->space, MIN(step, usage->filler)) ?: 1;
        /* Growing waits for the disk, so it is done seldom. */
        uint64_t growth = whole_mib(MIN(MAX_GROWTH, usage->host_free / 8));
        return work_space_grow(&resizer->space, MAX(step, growth)) ?: 1;
    }

    /* Releasing waits for the disk too, so while space is in demand a modest surplus stays. */
    uint64_t surplus = usage->free - MIN(usage->free, target);
    bool may_release = usage->host_free < total / 3 || surplus > target + MAX_GROWTH ||
                       clock_now() > resizer->last_needed + RECENT;
    if (surplus > slack && may_release)
        return work_space_release(&resizer->space, whole_mib(MIN(step, surplus))) ?: 1;
    return 0;
}

/* Returns whether there may be more to move. Running out of space is the disk guard's to report. */
static bool balance(Resizer *resizer) {
    int r = measure(resizer) ?: move_space(resizer);
    if (r < 0 && r != -ENOSPC && r != resizer->last_failure)
        log_line("cannot resize %s/" HOME_WORK_IMAGE ": %s", home_path(), error_text(r));
    resizer->last_failure = r;
    return r > 0;
}

static void answer_reservations(const Resizer *resizer, bool is_balanced) {
    uint64_t reserved = DISK_RESERVE;
    for (size_t i = 0; i < resizer->n_reservations; i++) {
        const Reservation *reservation = &resizer->reservations[i];
        reserved += reservation->bytes;
        bool has_room = reserved <= resizer->usage.free && resizer->usage.host_free >= DISK_RESERVE;
        if (reservation->has_asked && (is_balanced || has_room))
            shutdown(reservation->socket, SHUT_WR);
    }
}

/* Returns false once the reservation has ended. */
static bool read_reservation(Resizer *resizer, Reservation *reservation) {
    uint64_t bytes;
    if (reservation->has_asked || recv(reservation->socket, &bytes, sizeof(bytes), 0) != sizeof(bytes))
        return false;
    reservation->has_asked = true;
    reservation->bytes = bytes;
    resizer->last_needed = clock_now();
    return true;
}

/* Whoever reads the launcher's stderr must see it end. */
static void await_next_vmm(Resizer *resizer) {
    _close_ int nowhere = open_at(AT_FDCWD, "/dev/null", O_WRONLY, 0);
    dup2(nowhere, STDERR_FILENO);
    fd_close(&resizer->awaited);
    resizer->awaited = jails_open_any_vmm(resizer->uids);
}

static void wait_for_events(Resizer *resizer, usec_t interval) {
    size_t count = resizer->n_reservations;
    struct pollfd fds[2 + MAX_RESERVATIONS] = {
        {resizer->awaited, POLLIN, 0}, {count < MAX_RESERVATIONS ? STARTUP_FD_LISTENER : -1, POLLIN, 0}};
    for (size_t i = 0; i < count; i++)
        fds[2 + i] = (struct pollfd){resizer->reservations[i].socket, POLLIN, 0};
    fds_wait(fds, 2 + count, after(interval));

    /* What was written before a reservation must not count against it. */
    if (count > 0)
        measure(resizer);
    resizer->n_reservations = 0;
    for (size_t i = 0; i < count; i++) {
        Reservation reservation = resizer->reservations[i];
        if (!fds[2 + i].revents || read_reservation(resizer, &reservation))
            resizer->reservations[resizer->n_reservations++] = reservation;
        else
            close(reservation.socket);
    }
    int socket = fds[1].revents ? socket_accept(STARTUP_FD_LISTENER, 0) : -1;
    if (socket >= 0)
        resizer->reservations[resizer->n_reservations++] = (Reservation){socket};
    if (fds[0].revents)
        await_next_vmm(resizer);
}

int resizer_main(uid_t uids, Error *err) {
    Resizer resizer = {.space = {FD_IMAGE, FD_FILLER, FD_LOOP}, .uids = uids, .awaited = FD_LAUNCHER};

    /* A host that is going down signals every process, and its guests still have to be suspended. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    TRY(take_over(err));
    int r = work_space_repair(&resizer.space) ?: work_space_measure(&resizer.space, &resizer.usage);
    if (r < 0)
        return fail(err, r, "cannot allocate the blocks of %s/" HOME_WORK_IMAGE ": %s; %s", home_path(),
                    error_text(r), r == -ENOSPC ? "free some space" : "move the home to ext4 or XFS");
    while (balance(&resizer) && resizer.usage.free < HEADROOM)
        continue;
    startup_ready();

    while (resizer.awaited >= 0) {
        bool has_moved = balance(&resizer);
        answer_reservations(&resizer, !has_moved);
        usec_t time_to_fill = MIN(resizer.usage.free, resizer.usage.host_free) / (FASTEST_WRITER / SEC);
        wait_for_events(&resizer, has_moved ? 0 : MIN(MAX(time_to_fill, MIN_INTERVAL), MAX_INTERVAL));
    }
    work_space_trim(&resizer.space);
    return 0;
}
