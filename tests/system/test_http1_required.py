"""An upstream that offers HTTP/2, and then asks for HTTP/1.1."""

import hashlib

import pytest

from harness.peers import script

pytestmark = pytest.mark.any_vmm


@pytest.mark.parametrize(
    ("how", "largest"), [("reset", 3_000_000), ("goaway", 3_000_000), ("late-reset", 400_000)]
)
def test_the_request_is_sent_again_with_its_body(home, neighbour, certificate, how, largest):
    numbers = "".join(f"{number}\n" for number in range(1, 500_000)).encode()
    with script("http1_only_server.py", "host", certificate, how) as server:
        url = f"https://api.test:{server.port}"
        guest = neighbour(home.create(f"--allow={{host: 'api.test:{server.port}', methods: [GET, POST]}}"))
        for version in "--http1.1", "--http2":
            curl = f"curl -sS {version} {url}"
            assert guest(curl) == f"GET {hashlib.sha256().hexdigest()}\n"
            for size in 10, largest:
                post = f"{curl} -H Expect: -H 'Content-Type: image/png' --data-binary @-"
                answer = guest(f"seq 499999 | head -c {size} | {post}")
                assert answer == f"POST {hashlib.sha256(numbers[:size]).hexdigest()}\n"
