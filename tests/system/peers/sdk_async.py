"""Uses the async Python SDK, for test_python_sdk.py."""

import asyncio
import contextlib
import os

from airlock import AsyncAirlock


async def main():
    async with AsyncAirlock() as client, client.create() as box:
        data = os.urandom(3 << 20)
        results = await asyncio.gather(
            box.run(["cat"], input=data), *(box.run(f"echo {n}") for n in range(5))
        )
        assert [result.stdout_bytes for result in results] == [data, *(b"%d\n" % n for n in range(5))]
        async with await asyncio.create_task(box.fork()) as fork:
            await fork.files.write("note", "é")
            assert await fork.files.read_text("note") == "é" and not await box.files.exists("note")

        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(box.run("sleep 4444"), 1)
        async with box.start("echo up; sleep 555") as command:
            async for output in command:
                assert output.text == "up\n"
                break
            reader = asyncio.create_task(command.wait())
            await asyncio.sleep(0.1)
        assert (await reader).signal == 9
        while any(process.state == "running" for process in await box.processes()):
            await asyncio.sleep(0.05)
        assert [record.kind async for record in box.audit(kind="fork")] == ["fork"]

        # It has a size that must boot first, so it is still starting.
        creating = asyncio.create_task(client.create(memory="272M"))
        while len(await client.list()) < 2:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.5)
        creating.cancel()
        await asyncio.wait([creating])
        assert creating.cancelled() and len(await client.list()) == 1


asyncio.run(main())
