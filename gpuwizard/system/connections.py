"""How many connections download at once.

Far from a server each connection is slow, and more of them fill the link. On a link that is full
already they gain nothing. Only trying tells the two apart.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from typing import Callable, Iterator

FIRST = 4
MOST = 16
WINDOW = 1.0  # seconds over which a rate is measured
GAIN = 1.15  # what twice the connections must bring, or they are given up
REST = 10  # windows to wait before they are tried again


class Connections:
    """Lets requests through, at most `limit` at a time, and the oldest download's first.

    So downloads end one after another, and each is unpacked while the next keeps the link full.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = FIRST
        self._ceiling = MOST
        self._open = 0
        self._waiting: set[tuple[float, int]] = set()
        self._arrivals = itertools.count()
        self._changed = threading.Condition()
        self._clock = clock
        self._window_start, self._window_bytes = clock(), 0
        self._before_trial: tuple[int, float] | None = None  # the limit, and its rate
        self._resting = 0

    @contextlib.contextmanager
    def turn(self, began: float, check: Callable[[], None]) -> Iterator[None]:
        """Hold a connection for the download that `began` then. `check` raises to end the wait."""
        with self._changed:
            ticket = (began, next(self._arrivals))
            self._waiting.add(ticket)
            try:
                while self._open >= self.limit or ticket != min(self._waiting):
                    check()
                    self._changed.wait(0.1)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            self._open += 1
        try:
            check()
            yield
        finally:
            with self._changed:
                self._open -= 1
                self._changed.notify_all()

    def received(self, count: int) -> None:
        """Count bytes, and reconsider the limit at the end of each window."""
        with self._changed:
            self._window_bytes += count
            now = self._clock()
            elapsed = now - self._window_start
            if elapsed < WINDOW:
                return
            if self._waiting:  # otherwise the limit is not what holds the rate down
                self._adjust(self._window_bytes / elapsed)
                self._changed.notify_all()
            self._window_start, self._window_bytes = now, 0

    def back_off(self) -> None:
        """The server has turned a connection away: use one fewer from now on."""
        with self._changed:
            self.limit = self._ceiling = max(1, self.limit - 1)
            self._before_trial = None

    def _adjust(self, rate: float) -> None:
        if self._before_trial:
            limit_before, rate_before = self._before_trial
            self._before_trial = None
            if rate < rate_before * GAIN:
                self.limit, self._resting = limit_before, REST
        if self._resting:
            self._resting -= 1
        elif self.limit < self._ceiling:
            self._before_trial = (self.limit, rate)
            self.limit = min(2 * self.limit, self._ceiling)
