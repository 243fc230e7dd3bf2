import http.client
import json
from urllib.parse import urlsplit

from harness.timing import seconds


class Visitor:
    """Sends what the console's page would, to the server's port on loopback."""

    def __init__(self, link, port=None):
        self.url = urlsplit(link.strip())
        self.port = port or self.url.port
        self.token = self.url.fragment

    def open(self, method, path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=seconds(30))
        usual = {"Host": self.url.netloc, "Authorization": f"Bearer {self.token}"}
        connection.request(method, path, headers={k: v for k, v in (usual | headers).items() if v})
        return connection.getresponse()

    def status(self, method, path, **headers):
        with self.open(method, path, **headers) as response:
            return response.status

    def json(self, method, path):
        return json.load(self.open(method, path))

    def sign_in(self):
        self.token = self.json("POST", "/v1/console/sessions")["token"]
        return self

    def ticketed(self, path):
        return f"{path}?console_ticket={self.json('POST', '/v1/console/tickets')['token']}"
