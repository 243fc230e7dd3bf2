#include "sandbox/state.h"
#include "test.h"

#define FOR_EACH_STATE(each) for (SandboxState each = SANDBOX_STARTING; (each) <= SANDBOX_REMOVED; (each)++)
#define FOR_EACH_EVENT(each) for (SandboxEvent each = ON_START; (each) <= ON_REMOVED; (each)++)

/* A bit for each state that some series of events leads to. */
static unsigned reachable_from(SandboxState start) {
    unsigned found = 0;
    for (unsigned before = ~0U; found != before;) {
        before = found;
        FOR_EACH_STATE(from)
        FOR_EACH_EVENT(event) {
            int to = sandbox_state_after(from, event);
            if (to >= 0 && (from == start || found & 1U << from))
                found |= 1U << to;
        }
    }
    return found;
}

TEST(each_state_accepts_exactly_these_events) {
    static const char *const expected[][ON_REMOVED + 1] = {
        [SANDBOX_STARTING] = {[ON_START] = "running", [ON_REMOVE] = "removing"},
        [SANDBOX_RUNNING] = {[ON_PAUSE] = "paused",
                             [ON_SUSPEND] = "suspended",
                             [ON_VMM_LOST] = "failed",
                             [ON_REMOVE] = "removing"},
        [SANDBOX_PAUSED] = {[ON_UNPAUSE] = "running",
                            [ON_SUSPEND] = "suspended",
                            [ON_VMM_LOST] = "failed",
                            [ON_REMOVE] = "removing"},
        [SANDBOX_SUSPENDED] = {[ON_RESTORE] = "running", [ON_VMM_LOST] = "failed", [ON_REMOVE] = "removing"},
        [SANDBOX_FAILED] = {[ON_SUSPEND] = "suspended", [ON_RESTORE] = "running", [ON_REMOVE] = "removing"},
        [SANDBOX_REMOVING] = {[ON_REMOVED] = "removed"},
        [SANDBOX_REMOVED] = {},
    };
    FOR_EACH_STATE(from)
    FOR_EACH_EVENT(event) {
        int to = sandbox_state_after(from, event);
        assert_string_equal(to == -EINVAL ? "refused" : sandbox_state_name((SandboxState)to),
                            expected[from][event] ?: "refused");
    }
}

TEST(a_sandbox_can_always_be_removed_and_never_comes_back) {
    FOR_EACH_STATE(from)
    assert_true(from == SANDBOX_REMOVED || reachable_from(from) & 1U << SANDBOX_REMOVED);
    assert_int_equal(reachable_from(SANDBOX_REMOVING), 1U << SANDBOX_REMOVED);
    assert_int_equal(reachable_from(SANDBOX_REMOVED), 0);
}

TEST(a_sandbox_starts_once_and_can_run_again_until_it_is_removed) {
    FOR_EACH_STATE(from) {
        assert_false(reachable_from(from) & 1U << SANDBOX_STARTING);
        assert_int_equal((reachable_from(from) & 1U << SANDBOX_RUNNING) != 0, from < SANDBOX_REMOVING);
    }
}

TEST(state_names_are_read_back) {
    FOR_EACH_STATE(each)
    assert_int_equal(sandbox_state_parse(sandbox_state_name(each)), each);
    assert_fails(sandbox_state_parse("Running"), -EINVAL);
    assert_fails(sandbox_state_parse(""), -EINVAL);
}
