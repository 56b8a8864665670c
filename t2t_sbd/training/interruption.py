"""Turning SIGTERM and Ctrl-C into a request to stop after the current update."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(Exception):
    """Training saved its state and stopped, on a signal."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by signal {number}")
        self.number = number


@contextlib.contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Yields the list of signals received. A second Ctrl-C stops at once, as usual."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = [signal.signal(number, note) for number in _SIGNALS]
    try:
        yield received
    finally:
        for number, handler in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, handler)
