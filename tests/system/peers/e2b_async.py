"""A tour with the asynchronous half of E2B's Python SDK."""

import asyncio

from e2b import AsyncSandbox, PtySize


async def tour(sandbox):
    results = await asyncio.gather(*(sandbox.commands.run(f"echo {number}") for number in range(3)))
    assert [result.stdout for result in results] == ["0\n", "1\n", "2\n"]

    events = asyncio.Queue()
    watch = await sandbox.files.watch_dir("/tmp", events.put_nowait, include_entry=True)
    await sandbox.files.write("/tmp/note", "text")
    event = await events.get()
    assert (event.name, event.type.value, event.entry.path) == ("note", "create", "/tmp/note")
    await watch.stop()

    screen = []
    terminal = await sandbox.pty.create(PtySize(rows=12, cols=34), screen.append)
    await sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    await terminal.wait()
    assert b"12 34" in b"".join(screen)

    assert await sandbox.pause()
    again = await AsyncSandbox.connect(sandbox.sandbox_id)
    assert await again.files.read("/tmp/note") == "text"


async def main():
    async with await AsyncSandbox.create(timeout=3000) as sandbox:
        await tour(sandbox)
    assert not await sandbox.is_running()


asyncio.run(main())
