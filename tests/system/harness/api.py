"""The /v1 API, with nothing of the CLI in between."""

import http.client
import json
import os
import socket

from harness.timing import seconds


def connect_unix(path):
    """Works for a path of any length."""
    node = os.open(path, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"/proc/self/fd/{node}")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(node)
    connection.settimeout(seconds(120))
    return connection


class Api(http.client.HTTPConnection):
    def __init__(self, home):
        super().__init__("localhost")
        self.home = home

    def connect(self):
        self.sock = connect_unix(self.home.path / "api.sock")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def open(self, method, path, body=None, headers=None):
        self.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return self.getresponse()

    def call(self, method, path, body=None, headers=None):
        response = self.open(method, path, body, headers)
        return response.status, json.loads(response.read() or "null")

    def lines(self, method, path, body=None):
        response = self.open(method, path, body)
        assert response.status == 200, response.read()
        return map(json.loads, response)
