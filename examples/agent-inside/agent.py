"""A model with a shell, on the Anthropic Messages API. It obeys the model, so start it only with ./run.

Nothing here knows of Airlock: it sends the placeholder as its key, and the gateway sets the real one.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from typing import Any

Json = dict[str, Any]

MAX_TURNS = 30
MAX_OUTPUT_BYTES = 20_000
COMMAND_SECONDS = 300

SHELL = {
    "name": "shell",
    "description": "Runs a command in a new bash on Debian, and returns its output and exit status.",
    "input_schema": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def ask(messages: list[Json]) -> Json:
    body = {
        "model": os.environ["ANTHROPIC_MODEL"],
        "max_tokens": 4096,
        "tools": [SHELL],
        "messages": messages,
    }
    headers = {
        "x-api-key": os.environ["ANTHROPIC_API_KEY"],
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=600) as response:
            reply: Json = json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"agent: {error.code}: {error.read().decode(errors='replace').strip()}")
    return reply


def use_shell(call: Json) -> Json:
    command = call["input"]["command"]
    print("$", command)
    # With a pipe, a server left in the background would keep us waiting for the end of the output.
    with tempfile.TemporaryFile() as log:
        argv = ["timeout", "--verbose", "--kill-after=5", str(COMMAND_SECONDS), "bash", "-c", command]
        status = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        skipped = log.seek(max(0, log.tell() - MAX_OUTPUT_BYTES))
        output = log.read(MAX_OUTPUT_BYTES).decode(errors="replace")
    result = (f"[{skipped} bytes left out]\n" if skipped else "") + f"{output}[exit status {status}]"
    print(result)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": result, "is_error": status != 0}


def main() -> None:
    messages: list[Json] = [{"role": "user", "content": sys.argv[1]}]
    for _ in range(MAX_TURNS):
        reply = ask(messages)
        for block in reply["content"]:
            if block["type"] == "text":
                print(block["text"])
        if reply["stop_reason"] == "end_turn":
            return
        if reply["stop_reason"] != "tool_use":
            sys.exit(f"agent: the model stopped early: {reply['stop_reason']}")
        results = [use_shell(block) for block in reply["content"] if block["type"] == "tool_use"]
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": results}]
    sys.exit(f"agent: no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    main()
