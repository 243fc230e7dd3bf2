"""Prints its port, lets anyone in, and answers each command with its own text."""

import asyncio

import asyncssh


class Anyone(asyncssh.SSHServer):
    def begin_auth(self, username):
        return False


def answer(process):
    process.stdout.write(f"ran {process.command}\n")
    process.exit(0)


async def main():
    key = asyncssh.generate_private_key("ssh-ed25519")
    server = await asyncssh.listen(
        "127.0.0.1", 0, server_factory=Anyone, server_host_keys=[key], process_factory=answer
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.wait_closed()


asyncio.run(main())
