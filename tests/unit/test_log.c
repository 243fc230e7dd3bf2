#include "test.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/log_queue.h"

enum {
    LINES = 3 * LOG_QUEUE_SIZE / KIB
};

static void end_with_exit(void) {
    log_line("last words");
    exit(7);
}

static void end_with_assertion(void) {
    assert(!"last words");
}

/* Returns the wait status of a process whose stderr is a pipe that nobody reads until it has logged it all.
 */
static int flood(void (*end)(void), Buf *output) {
    _close_pair_ int log[2] = {-1, -1}, done[2] = {-1, -1};
    assert_ok(pipe(log));
    assert_ok(pipe(done));
    pid_t pid = fork();
    if (pid == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){});
        dup2(log[1], STDERR_FILENO);
        log_set_process("test");
        for (int i = 0; i < LINES; i++)
            log_record("line", json_pack("{si, so}", "number", i, "pad", json_sprintf("%*s", (int)KIB, "")));
        write_all(done[1], STR("."));
        end();
    }
    int status;
    fd_close(&log[1]);
    fd_close(&done[1]);
    assert_int_equal(read(done[0], &(char){0}, 1), 1);
    if (output)
        assert_ok(read_all(log[0], 2 * LOG_QUEUE_SIZE, output));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static void assert_every_line_is_written_or_counted(Str output) {
    json_int_t next = 0, dropped = 0;
    for (Str line; next < LINES && str_next(&output, '\n', &line);) {
        json_auto_t *record = NULL;
        assert_ok(json_parse_object(line, &record, NULL));
        json_int_t count = json_integer_value(json_object_get(record, "dropped"));
        if (count == 0)
            assert_int_equal(json_integer_value(json_object_get(record, "number")), next);
        next += count ?: 1;
        dropped += count;
    }
    assert_int_equal(next, LINES);
    assert_in_range(dropped, LINES / 2, LINES - 1);
    assert_non_null(memmem(output.ptr, output.len, "last words", strlen("last words")));
}

TEST(logging_to_a_full_pipe_drops_counted_lines_and_keeps_the_last_before_an_exit) {
    _buf_ Buf output = {};
    assert_int_equal(WEXITSTATUS(flood(end_with_exit, &output)), 7);
    assert_every_line_is_written_or_counted(buf_str(&output));
}

TEST(logging_keeps_the_words_of_a_failed_assertion) {
    _buf_ Buf output = {};
    assert_int_equal(WTERMSIG(flood(end_with_assertion, &output)), SIGABRT);
    assert_every_line_is_written_or_counted(buf_str(&output));
}

TEST(logging_to_a_pipe_that_is_never_read_does_not_keep_a_process_from_dying) {
    assert_int_equal(WTERMSIG(flood(end_with_assertion, NULL)), SIGABRT);
}
