/* Usage: unit [--list | NAME] */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/json.h"
#include "test.h"

static struct CMUnitTest tests[1024];
static size_t n_tests;
static uint64_t generator;
static unsigned current_seed;
static char scratch[64];

static int tear_down(void **state) {
    if (current_seed)
        fprintf(stderr, "the case had the seed %u\n", current_seed);
    current_seed = 0;
    int r = scratch[0] ? remove_tree(AT_FDCWD, scratch) : 0;
    scratch[0] = '\0';
    return r;
}

void test_register(const char *name, CMUnitTestFunction function) {
    if (n_tests == COUNT(tests))
        abort();
    tests[n_tests++] = (struct CMUnitTest){.name = name, .test_func = function, .teardown_func = tear_down};
}

bool case_begin(unsigned seed, unsigned count) {
    generator = seed;
    current_seed = seed <= count ? seed : 0;
    return seed <= count;
}

size_t any_below(size_t limit) {
    generator = generator * 6364136223846793005U + 1442695040888963407U;
    return (generator >> 33) % limit;
}

void any_text(Buf *out, size_t min, size_t max, const char *alphabet) {
    for (size_t count = min + any_below(max - min + 1); count > 0; count--)
        buf_put_uint(out, alphabet ? (uint8_t)alphabet[any_below(strlen(alphabet))] : any_below(256), 1);
}

void mutate(Buf *bytes) {
    Buf changed = {};
    size_t at = any_below(buf_len(bytes) + 1);
    buf_append(&changed, str_head(buf_str(bytes), at));
    any_text(&changed, 0, 1, any_below(2) ? "\r\n :,;.0%" : NULL);
    buf_append(&changed, str_skip(buf_str(bytes), at + any_below(2)));
    buf_free(bytes);
    *bytes = changed;
}

void enter_scratch_folder(void) {
    STR_COPY(scratch, STR("/tmp/airlock-unit-XXXXXX"));
    assert_non_null(mkdtemp(scratch));
    assert_ok(chdir(scratch));
}

int main(int argc, char **argv) {
    json_setup();
    signal(SIGPIPE, SIG_IGN);
    if (argc > 1 && streq(argv[1], "--list")) {
        for (size_t i = 0; i < n_tests; i++)
            puts(tests[i].name);
        return 0;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("unit", tests, n_tests, NULL, NULL);
}
