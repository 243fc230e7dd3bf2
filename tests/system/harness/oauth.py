import json
import time
from urllib.parse import parse_qsl


class Issuer:
    """A token endpoint, each of whose refresh tokens works once."""

    def __init__(self, server):
        self.server, self.life, self.count, self.is_down = server, 3600, 0, False
        self.options = f"--token-url=https://other.test:{server.port}/token", "--client-id=my client"
        self.delay = 0.5
        server.routes["/token"] = self.serve

    def serve(self, handler):
        form = dict(parse_qsl(self.server.requests[-1].body.decode()))
        if self.is_down or form.get("refresh_token", f"refresh-{self.count}") != f"refresh-{self.count}":
            return handler.reply(
                400, json.dumps({"error": "invalid_grant", "error_description": str(form)}).encode()
            )
        self.count += 1
        time.sleep(self.delay)
        tokens = {"access_token": f"access-token-{self.count}", "refresh_token": f"refresh-{self.count}"}
        handler.reply(200, json.dumps({**tokens, "expires_in": self.life}).encode())
