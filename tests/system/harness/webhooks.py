"""A receiver of webhooks, which checks each message with Standard Webhooks' own library."""

import json
import sys

from harness.peers import PEERS
from harness.timing import wait_for


class Receiver:
    def __init__(self, home, server, name, *options, **more):
        self.home, self.server, self.name, self.path = home, server, name, f"/{name}/private-part"
        self.status = 200
        self.taken = []
        server.routes[self.path] = self.answer
        url = f"https://api.test:{server.port}{self.path}"
        self.secret = home("webhook", "add", name, url, *options, **more).strip()

    def answer(self, handler):
        status = self.status
        if status == 200:
            self.taken.append(next(r for r in reversed(self.server.requests) if r.headers is handler.headers))
        handler.reply(status, b"internal page")

    @property
    def attempts(self):
        return [request for request in self.server.requests if request.path == self.path]

    def messages(self, prefix=""):
        if str(PEERS / "webhooks") not in sys.path:
            sys.path.append(str(PEERS / "webhooks"))
        from standardwebhooks import Webhook

        for request in self.taken:
            Webhook(self.secret).verify(request.body, dict(request.headers))
        bodies = [json.loads(request.body) for request in self.taken]
        return [body for body in bodies if body.get("type", "").startswith(prefix)]

    def await_messages(self, prefix="", count=1):
        return wait_for(
            lambda: len(found := self.messages(prefix)) >= count and found, f"{prefix} messages", 60
        )

    def listed(self):
        return next(each for each in self.home.json("webhook", "ls") if each["name"] == self.name)
