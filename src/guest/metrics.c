#include "guest/metrics.h"

#include <sys/statvfs.h>

#include "base/fs.h"
#include "guest/loop.h"

#define INTERVAL (5 * SEC)
#define FIRST_INTERVAL (1 * SEC)

typedef struct {
    usec_t time;
    uint64_t of[SAMPLE_ITEMS];
} Sample;

typedef struct {
    uint64_t busy, all;
} Ticks;

static Sample samples[GUEST_MAX_SAMPLES];
static uint64_t n_taken;
static usec_t next_due = NEVER;
static Ticks last_ticks;

/* The first line of /proc/stat, in proc(5). */
static Ticks read_ticks(void) {
    enum {
        IDLE = 3,
        IO_WAIT = 4,
        COLUMNS = 8
    };
    _buf_ Buf text = {};
    Ticks ticks = {};
    read_file(AT_FDCWD, "/proc/stat", 1 * MIB, &text);
    Str rest = str_trim(str_skip(buf_str(&text), strlen("cpu"))), word;
    for (int column = 0; column < COLUMNS && str_next(&rest, ' ', &word); column++) {
        uint64_t count = str_number_after(word, STR(""));
        ticks.all += count;
        ticks.busy += column == IDLE || column == IO_WAIT ? 0 : count;
    }
    return ticks;
}

static Sample take_sample(void) {
    _buf_ Buf memory = {};
    struct statvfs disk = {};
    Ticks now = read_ticks(), before = last_ticks;
    last_ticks = now;
    read_file(AT_FDCWD, "/proc/meminfo", 64 * KIB, &memory);
    statvfs("/", &disk);
    uint64_t total = str_number_after(buf_str(&memory), STR("MemTotal:")) * KIB;
    return (Sample){
        clock_wall(),
        {
            [SAMPLE_CPU] = (now.busy - before.busy) * 1000 / MAX(now.all - before.all, 1),
            [SAMPLE_MEMORY_USED] = total - str_number_after(buf_str(&memory), STR("MemAvailable:")) * KIB,
            [SAMPLE_MEMORY_CACHED] = str_number_after(buf_str(&memory), STR("\nCached:")) * KIB,
            [SAMPLE_MEMORY_TOTAL] = total,
            [SAMPLE_DISK_USED] = (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
            [SAMPLE_DISK_TOTAL] = disk.f_blocks * disk.f_frsize,
        },
    };
}

void metrics_step(void) {
    if (clock_now() >= next_due) {
        samples[n_taken++ % GUEST_MAX_SAMPLES] = take_sample();
        next_due = after(INTERVAL);
    }
    loop_wake_at(next_due);
}

static int step_listing(Request *request, Error *err) {
    uint64_t *next = request->state;
    _buf_ Buf entry = {};
    *next = MAX(*next, n_taken - MIN(n_taken, GUEST_MAX_SAMPLES));
    if (*next == n_taken)
        return REQUEST_DONE;
    const Sample *sample = &samples[(*next)++ % GUEST_MAX_SAMPLES];
    field_put_uint(&entry, TAG_TIME, sample->time);
    FOR_EACH(item, sample->of)
        field_put_uint(&entry, TAG_SIZE, *item);
    request_send(request, MSG_ENTRY, buf_str(&entry));
    return REQUEST_PENDING;
}

static int start_listing(Request *request, Error *err) {
    if (next_due == NEVER) {
        last_ticks = read_ticks();
        next_due = after(FIRST_INTERVAL);
    }
    return step_listing(request, err);
}

const Handler metrics_handler = {REQ_METRICS, sizeof(uint64_t), start_listing, step_listing};
