"""Times create to first screenshot, beside a cold start of Chromium in the same VM.

Usage: first_screenshot.py AIRLOCK [ROUNDS], as root, with the browser template set up in AIRLOCK_HOME.
docs/operations/performance.md has the method.
"""

import statistics
import subprocess
import sys
import time

TARGET = 1 / 3
STOP_BROWSER = (
    "pkill -f '[a]irlock_browser'; pkill -9 chromium;"
    " sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null"
)
COLD_START = (
    "cd /tmp; chromium --headless --disable-gpu --window-size=1280,800 --ipc-connection-timeout=600"
    " --screenshot about:blank >/dev/null 2>&1; cat screenshot.png"
)


def main() -> None:
    airlock, rounds = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3

    def call(*arguments: str) -> bytes:
        return subprocess.check_output([airlock, *arguments])

    def time_picture(start: float, *arguments: str) -> float:
        if not call(*arguments).startswith(b"\x89PNG"):
            sys.exit("that was no picture")
        return time.perf_counter() - start

    times: dict[str, list[float]] = {"from create": [], "cold start": []}
    for _ in range(rounds):
        start = time.perf_counter()
        sandbox = call("create", "--template", "browser").decode().strip()
        try:
            times["from create"].append(time_picture(start, "browser", sandbox, "screenshot", "-"))
            call("exec", sandbox, "--", "sh", "-c", STOP_BROWSER)
            cold = time_picture(time.perf_counter(), "exec", sandbox, "--", "sh", "-c", COLD_START)
            times["cold start"].append(cold)
        finally:
            call("rm", sandbox)

    print(f"To a first screenshot, {rounds} rounds")
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    for name, samples in times.items():
        print(f"  {name:11} median {medians[name]:5.1f} s, slowest {max(samples):5.1f} s")
    ratio = medians["from create"] / medians["cold start"]
    print(f"  ratio {ratio:.2f}, target at most {TARGET:.2f}: {'met' if ratio <= TARGET else 'missed'}")


if __name__ == "__main__":
    main()
