"""Every download ends up in ~/Downloads under its own name, wherever a CDP client had it put.

Playwright names a folder of its own machine, and gives each file an id for a name.
"""

import itertools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from .cdp import Connection, Json
from .chromium import HOME

FOLDER = HOME / "Downloads"


def free_path(name: Path) -> Path:
    numbered = (FOLDER / f"{name.stem} ({number}){name.suffix}" for number in itertools.count(1))
    return next(path for path in itertools.chain([FOLDER / name.name], numbered) if not os.path.lexists(path))


def collect(source: Path, name: Path) -> Path:
    if source.parent == FOLDER:
        return source
    FOLDER.mkdir(exist_ok=True)
    path = free_path(name)
    try:
        path.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, path)
    return path


class Downloads:
    def __init__(self, cdp: Connection, note: Callable[[str], None]) -> None:
        self.note = note
        self.names: dict[str, Path] = {}  # of those under way
        cdp.on("Browser.downloadWillBegin", self.begin)
        cdp.on("Browser.downloadProgress", self.progress)
        cdp.send("Browser.setDownloadBehavior", behavior="default", eventsEnabled=True)

    def begin(self, _: str, event: Json) -> None:
        self.names[event["guid"]] = Path(event["suggestedFilename"] or "download")

    def progress(self, _: str, event: Json) -> None:
        if event["state"] == "inProgress" or not (name := self.names.pop(event["guid"], None)):
            return
        try:
            self.note(f"downloaded {collect(Path(event['filePath']), name)}")
        except (KeyError, OSError) as error:
            self.note(f"the download of {name} failed")
            print(f"cannot collect {name}: {error!r}", file=sys.stderr)
