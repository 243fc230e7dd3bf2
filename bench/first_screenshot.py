"""Create to first screenshot, beside a cold start of Chromium in the same VM."""

import subprocess
import sys
import time

from report import report
from rig import AIRLOCK, BUILD, Home, serving

ROUNDS = 3
STOP_BROWSER = (
    "pkill -f '[a]irlock_browser'; pkill -9 chromium;"
    " sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null"
)
COLD_START = (
    "cd /tmp; chromium --headless --disable-gpu --window-size=1280,800 --ipc-connection-timeout=600"
    " --screenshot about:blank >/dev/null 2>&1; cat screenshot.png"
)


def time_picture(home: Home, start: float, *arguments: str) -> float:
    if not subprocess.check_output([AIRLOCK, *arguments], env=home.environment).startswith(b"\x89PNG"):
        sys.exit("that was no picture")
    return time.perf_counter() - start


def main() -> None:
    model, warm, cold = Home(BUILD / "stock/browser"), [], []  # which the tests keep too
    model.path.parent.mkdir(exist_ok=True)
    model("setup", "--template=browser")
    with serving(model=model.path) as home:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            sandbox = home("create", "--template=browser")
            warm.append(time_picture(home, start, "browser", sandbox, "screenshot", "-"))
            home("exec", sandbox, "--", "sh", "-c", STOP_BROWSER)
            cold.append(
                time_picture(home, time.perf_counter(), "exec", sandbox, "--", "sh", "-c", COLD_START)
            )
            home("rm", sandbox)
    report("Create to first screenshot", {"warm": warm, "A cold Chromium": cold}, at_most=1 / 3)


if __name__ == "__main__":
    main()
