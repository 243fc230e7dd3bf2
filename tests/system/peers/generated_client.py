"""Usage: generated_client.py URL KEY

Uses the package `generated`, which openapi-python-client has made from docs/openapi.yaml.
"""

import base64
import io
import json
import sys

from generated import AuthenticatedClient, models
from generated.api.default import (
    create_sandbox,
    get_sandbox,
    read_archive,
    read_file,
    remove_sandbox,
    run_command,
    write_archive,
    write_file,
)
from generated.types import File

with AuthenticatedClient(*sys.argv[1:]) as client:
    policy = models.Policy(allow=["a.test", models.NarrowRule("b.test", methods=["GET"])])
    sandbox = create_sandbox.sync(client=client, body=models.NewSandbox(policy=policy))
    assert sandbox.policy.allow == policy.allow
    on = {"id": sandbox.id, "client": client}

    assert write_file.sync(**on, path="in/note", body=File(io.BytesIO(b"\xff\n"))).size == 2
    write_archive.sync(**on, path="/tmp", body=read_archive.sync(**on, path="in"))
    assert read_file.sync(**on, path="/tmp/in/note").payload.read() == b"\xff\n"
    lines = run_command.sync(**on, body=models.Command(["cat", "in/note"])).payload
    _, output, end = (models.CommandEvent.from_dict(json.loads(line)) for line in lines)
    assert (base64.b64decode(output.data), end.status) == (b"\xff\n", 0)

    remove_sandbox.sync(**on)
    assert get_sandbox.sync(**on).error.code == "not_found"
