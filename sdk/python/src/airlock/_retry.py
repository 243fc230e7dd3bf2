"""Which failures are tried again, and for how long."""

import random
import time

from ._settings import Settings
from .errors import AirlockError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 2.0
FIRST_PAUSE_AFTER_REFUSAL = 1.0  # as the server's Retry-After asks
LONGEST_PAUSE_AFTER_REFUSAL = 30.0

# The server is away, perhaps restarting.
OUTAGES = {"unreachable", "connection_lost", "unavailable"}

# The request has had no effect, so even one that must not happen twice can be sent again.
WITHOUT_EFFECT = {"unreachable", "busy", "host_full", "quota_exceeded", "request_timeout"}


class Retry:
    """The attempts at one request."""

    def __init__(self, settings: Settings, repeatable: bool) -> None:
        self.settings = settings
        self.repeatable = repeatable
        self.refusals = 0
        self.pause = FIRST_PAUSE
        self.deadline: float | None = None

    def next_pause(self, error: AirlockError) -> float | None:
        """The seconds to wait before the next attempt, or None to give up."""
        if not error.retryable or not (self.repeatable or error.code in WITHOUT_EFFECT):
            return None
        jitter = random.uniform(1, 1.25)
        if error.code not in OUTAGES:
            self.refusals += 1
            pause = min(FIRST_PAUSE_AFTER_REFUSAL * (1 << self.refusals - 1), LONGEST_PAUSE_AFTER_REFUSAL)
            return pause * jitter if self.refusals <= self.settings.retries else None

        now = time.monotonic()
        self.deadline = self.deadline or now + self.settings.reconnect_timeout
        pause, self.pause = self.pause, min(self.pause * 2, LONGEST_PAUSE)
        return min(pause * jitter, self.deadline - now) if now < self.deadline else None
