/* TEST() registers a cmocka test. FOR_EACH_CASE runs a property on seeded random input. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "base/buf.h"
#include "base/error.h"

void test_register(const char *name, CMUnitTestFunction function);

#define TEST(name)                                                   \
    static void name(void **state);                                  \
    __attribute__((constructor)) static void register_##name(void) { \
        test_register(#name, name);                                  \
    }                                                                \
    static void name(void **state)

/* A test that runs as the first fiber of an event loop. */
#define FIBER_TEST(name)                           \
    static void name##_body(void);                 \
    static int name##_fiber(void *unused) {        \
        name##_body();                             \
        return 0;                                  \
    }                                              \
    TEST(name) {                                   \
        assert_ok(fiber_main(name##_fiber, NULL)); \
    }                                              \
    static void name##_body(void)

#define assert_ok(expression) assert_in_range((expression), 0, INT32_MAX)
#define assert_fails(expression, code) assert_int_equal((expression), (code))
#define assert_str(actual, expected) assert_true(str_equal((actual), str_from(expected)))
#define assert_mentions(err, text) assert_non_null(strstr((err).message, (text)))

/* Each case has its own seed, which a failure prints. */
#define FOR_EACH_CASE(count) for (unsigned seed_ = 1; case_begin(seed_, (count)); seed_++)
bool case_begin(unsigned seed, unsigned count);

size_t any_below(size_t limit);
#define ANY_OF(array) ((array)[any_below(COUNT(array))])

/* With no `alphabet`, any bytes. */
void any_text(Buf *out, size_t min, size_t max, const char *alphabet);

/* Changes, inserts or removes a byte. */
void mutate(Buf *bytes);

/* Makes an empty folder the working folder, until the test ends. */
void enter_scratch_folder(void);
