"""Stock templates other than `base`. Each is slow to build and to boot, so its home is kept between runs."""

import fcntl
import shutil

from harness.home import BUILD, Home, copy

KEPT = BUILD / "stock"


def keep_latest_snapshot(home):
    snapshots = sorted((home.work / "snapshots").iterdir(), key=lambda path: path.stat().st_mtime)
    for stale in snapshots[:-1]:
        shutil.rmtree(stale)


def clone_stock(name, home):
    """Makes an empty home into one that has the template and its snapshot."""
    KEPT.mkdir(exist_ok=True)
    with open(KEPT / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kept = Home(KEPT / name)
        if not (kept.path / "images").exists():
            kept.link_images()
        kept("setup", "--template", name, limit=1800)
        keep_latest_snapshot(kept)
        kept.shutdown()
        home.clone(kept)


def add_stock(name, home):
    """For another VMM, which has to boot it again. An emulated host is handed the image."""
    if (image := KEPT / name / "images/templates" / name).exists():
        copy(image, home.path / "images/templates", "--link")
    home("setup", "--template", name, limit=1800)
