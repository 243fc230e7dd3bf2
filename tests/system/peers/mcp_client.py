"""Usage: mcp_client.py MODE (URL KEY | PROGRAM ARGUMENT...)

The official SDK's client. Prints what it learnt on connecting, then makes the call on each line of stdin and
prints its result. The line "cancel" gives up the call before it.
"""

import asyncio
import json
import os
import sys

from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth


def say(**fields):
    print(json.dumps(fields), flush=True)


async def say_progress(progress, total, message):
    say(progress=progress, message=message)


async def call(client, tool, arguments, with_progress=False):
    try:
        result = await client.call_tool(
            tool, arguments, progress_callback=say_progress if with_progress else None
        )
        text = "".join(block.text for block in result.content if block.type == "text")
        images = {block.mime_type: block.data for block in result.content if block.type == "image"}
        say(text=text, failed=result.is_error, **images)
    except MCPError as error:
        say(code=error.code, text=error.message)


def make_client(mode, first, *rest):
    if first.startswith("http://"):
        return Client(first, mode=mode, auth=BearerAuth(*rest))
    return Client(StdioServerParameters(command=first, args=list(rest), env=dict(os.environ)), mode=mode)


async def main():
    async with make_client(*sys.argv[1:]) as client:
        tools = (await client.list_tools()).tools
        say(version=client.protocol_version, tools={tool.name: tool.input_schema for tool in tools})
        calls = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            if line == "cancel\n":
                calls[-1].cancel()
            else:
                calls.append(asyncio.create_task(call(client, *json.loads(line))))


asyncio.run(main())
