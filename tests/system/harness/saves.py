"""A look at how saves are stored."""

import json
import shutil
import struct
from collections import namedtuple

from zstandard import decompress

Listed = namedtuple("Listed", "name size is_template")


def read_save(path):
    """Its manifest, and the objects that it lists. The first holds its map."""
    body = path.read_bytes()[len(b"airlock-save 02\n") : -32]
    (length,) = struct.unpack_from(">I", body)
    listed = [Listed(id.hex(), *rest) for id, *rest in struct.iter_unpack(">16sI?", body[4 + length :])]
    return json.loads(body[4 : 4 + length]), listed


def objects(home):
    return {path.name: path for path in (home.path / "state/objects").iterdir() if not path.suffix}


def stored_bytes(home):
    total = 0
    for path in objects(home).values():
        try:
            total += path.stat().st_size
        except FileNotFoundError:
            continue
    return total


def own_objects(home):
    """The objects that no template's snapshot has in its map."""
    maps = b"".join(decompress(path.read_bytes()) for path in home.work.glob("snapshots/*/map"))
    return {name for name in objects(home) if bytes.fromhex(name) not in maps}


def evict_snapshots(sandbox):
    """So that its next restore has to read every piece."""
    shutil.rmtree(sandbox.home.work / "cache" / sandbox.id, ignore_errors=True)
    for name in ("map", "saved-as"):
        (sandbox.work / "last" / name).unlink(missing_ok=True)
