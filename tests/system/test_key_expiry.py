"""Keys that expire."""

import contextlib
import http.client
import sqlite3
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

from harness.timing import seconds, wait_for

pytestmark = pytest.mark.any_vmm


def listed(home):
    return {key["name"]: key for key in home.json("key", "ls")}


def lifetime(key):
    return datetime.fromisoformat(key["expires"]) - datetime.fromisoformat(key["created"])


def test_a_key_lasts_as_long_as_it_was_told_and_no_longer_than_its_maker(own_home):
    own_home.listen()
    month = own_home.key("month", "--role=admin", "--ttl=30d")
    own_home.key("lasting")
    for name, *options in (
        ["hour", "--ttl=1h"],
        ["year", "--ttl=365d"],
        ["never", "--ttl=never"],
        ["unsaid"],
    ):
        own_home.key(name, *options, env=month)
    keys = listed(own_home)
    assert (lifetime(keys["month"]), lifetime(keys["hour"])) == (timedelta(days=30), timedelta(hours=1))
    assert {keys[name]["expires"] for name in ("year", "never", "unsaid")} == {keys["month"]["expires"]}
    assert "expires" not in keys["lasting"] and keys["hour"]["expires"] in own_home("key", "ls")
    for ttl, words in (("30", "unit"), ("0", "too short"), ("soon", "duration"), ("9999d", "out of range")):
        assert words in own_home.refuse("key", "create", "bad", f"--ttl={ttl}")


def test_all_that_a_key_opened_ends_with_it_but_its_sandbox(own_home):
    def ask(method, path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", own_home.port, timeout=seconds(60))
        connection.request(method, path, headers=headers)
        return connection.getresponse()

    own_home.listen()
    sandbox = own_home.create()
    own_home.key("later", "--ttl=1h")
    holder = own_home.key("brief", "--role=admin", f"--ttl={seconds(3)}s")
    events = ask("GET", "/v1/events", Authorization=f"Bearer {holder['AIRLOCK_API_KEY']}")
    console = urlsplit(own_home("console", env=holder).strip()).fragment
    port = urlsplit(own_home("port", sandbox.id, 80, "--url", env=holder).strip())
    assert ask("GET", f"/?{port.query}", Host=port.netloc).status == 303

    with pytest.raises(http.client.IncompleteRead):
        events.read()
    assert "expired" in own_home.refuse("ls", env=holder)
    assert ask("POST", "/v1/console/sessions", Authorization=f"Bearer {console}").status == 401
    assert ask("GET", f"/?{port.query}", Host=port.netloc).status == 401
    assert list(listed(own_home)) == ["later"] and sandbox.state == "running"

    wait_for(lambda: own_home.attempt("key", "create", "brief").returncode == 0, "its name to be free")
    own_home.shutdown()
    with contextlib.closing(sqlite3.connect(own_home.path / "state/state.db")) as database:
        assert database.execute("SELECT name FROM keys WHERE expires IS NOT NULL").fetchall() == [("later",)]
