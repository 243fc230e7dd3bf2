"""Requests in a home with 100,000 suspended sandboxes, beside a home with a page of them.

Usage: suspended.py [COUNT]. They are copies of the row and the files of one that was really suspended.
"""

import contextlib
import os
import shutil
import sqlite3
import sys
import time
from functools import partial

from fleet_rig import require_space

from bare_restore import copy_sparse
from report import report
from rig import BUILD, POLICY, Home, cpu_seconds, in_turns, new_home, server_of, wait_for

COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
PAGE = 100
LINKS_PER_IMAGE = 60_000  # ext4 allows no more, so later ones share a copy
COPY_ROW = """INSERT INTO sandboxes (id, tenant, state, spec)
    SELECT ?, tenant, state, spec FROM sandboxes WHERE id = ?"""


def populate(home: Home, count: int) -> None:
    with server_of(home):
        home.store_secret()
        model = home.api().call("POST", "/v1/sandboxes", {"policy": POLICY})["id"]
        home("suspend", model)
    source, ids = home.path / "state/sandboxes" / model, [f"{number:012x}" for number in range(count)]
    owner = source.stat().st_uid
    files = {path.name: path.read_bytes() for path in source.iterdir() if path.name != "image"}
    for number, id in enumerate(ids):
        (folder := source.with_name(id)).mkdir()
        os.chown(folder, owner, owner)
        for name, content in files.items():
            (folder / name).write_bytes(content)
            os.chown(folder / name, owner, owner)
        if number % LINKS_PER_IMAGE == 0:
            copy_sparse(source / "image", image := folder / "image")
            shutil.copystat(source / "image", image)
        else:
            os.link(image, folder / "image")
    with contextlib.closing(sqlite3.connect(home.path / "state/state.db")) as database, database:
        database.executemany(COPY_ROW, ((id, model) for id in ids))


def await_rest(home: Home) -> None:
    """Until its server has looked at every sandbox."""
    server = home.role("server")

    def is_resting() -> bool:
        before = cpu_seconds(server)
        time.sleep(2)
        return cpu_seconds(server) - before < 0.05

    wait_for(is_resting)


class Requests:
    def __init__(self, home: Home, count: int) -> None:
        self.home, self.sandbox = home, home("create")
        first = home.api().call("GET", "/v1/sandboxes?limit=1")["sandboxes"][0]
        self.last_page = f"/v1/sandboxes?limit={PAGE}&after={first['created']},{count - PAGE - 1:012x}"

    def create(self) -> float:
        elapsed = self.home.time("create", "--name=timed")
        self.home("rm", "timed")
        return elapsed

    def exec(self) -> float:
        return self.home.time_first_output("exec", self.sandbox)

    def list_a_page(self) -> float:
        api, start = self.home.api(), time.perf_counter()
        page = api.send_json("GET", self.last_page).read()
        elapsed = time.perf_counter() - start
        if page.count(b'"suspended"') < PAGE:
            raise RuntimeError("the page is not full")
        return elapsed


def main() -> None:
    require_space(BUILD, (4 << 30) + COUNT * (24 << 10))
    with contextlib.ExitStack() as stack:
        homes = {}
        for count in COUNT, PAGE + 1:
            populate(home := stack.enter_context(new_home()), count)
            stack.enter_context(server_of(home))
            await_rest(home)
            homes[f"Among {count:,}"] = Requests(home, count)
        for title, request in (
            ("`create`", Requests.create),
            ("`exec`", Requests.exec),
            (f"A page of {PAGE}", Requests.list_a_page),
        ):
            times = in_turns(50, {name: partial(request, each) for name, each in homes.items()})
            report(f"{title}, among {COUNT:,} suspended", times, at_most=1.2)


if __name__ == "__main__":
    main()
