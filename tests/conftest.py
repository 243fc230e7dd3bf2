"""Options and the closing line, for every kind of test."""

import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
# xdist's workers inherit this too, and do not always run in their main thread.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--firecracker", type=Path, help="a folder with `firecracker` and `jailer`")
    parser.addoption("--only-firecracker", action="store_true", help="leave QEMU out")
    parser.addoption(
        "--backend", default="machine", help="fleet: give every test a fleet in place of a server"
    )
    parser.addoption("--share", default="1/1", help="I/N: run only the Ith of every N tests")
    parser.addoption("--soak", type=float, default=1, help="the minutes that the soak test takes")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("--share").split("/"))
    items[:] = items[index - 1 :: count]


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        passed, failed, errors, skipped = (
            len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
