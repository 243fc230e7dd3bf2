import os
import time

FACTOR = float(os.environ.get("AIRLOCK_TEST_TIME_FACTOR", "1"))


def seconds(limit):
    """Every time limit in the tests goes through here."""
    return limit * FACTOR


def wait_for(condition, what, limit=30):
    deadline = time.monotonic() + seconds(limit)
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(seconds(0.02))
    return result
