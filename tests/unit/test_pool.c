#include "node/create_history.h"
#include "test.h"

TEST(the_pool_follows_bursts_and_shrinks_to_nothing) {
    CreateHistory history = {};
    usec_t start = HOUR;
    assert_true(create_history_next_change(&history, start) == NEVER);
    create_history_note(&history, start);
    assert_int_equal(create_history_spares(&history, start), 0);
    create_history_note(&history, start + MINUTE);
    assert_int_equal(create_history_spares(&history, start + MINUTE), 1);

    for (unsigned count = 1; count < 40; count++) {
        create_history_note(&history, start + 2 * MINUTE + count * MSEC);
        assert_int_equal(create_history_spares(&history, start + 3 * MINUTE), MIN(count, 4));
    }
    create_history_note(&history, start + 6 * MINUTE);
    create_history_note(&history, start + 7 * MINUTE);
    assert_int_equal(create_history_spares(&history, start + 8 * MINUTE), 1);
    assert_true(create_history_next_change(&history, start + 8 * MINUTE) == start + 11 * MINUTE);
    assert_int_equal(create_history_spares(&history, start + 11 * MINUTE), 0);
    assert_true(create_history_next_change(&history, start + 12 * MINUTE) == NEVER);
}
