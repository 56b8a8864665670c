"""Turning SIGTERM and Ctrl-C into a request to stop at the next safe moment."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn, Self


class _Abandoned(BaseException):
    """A signal has ended work that can be done again."""


class Interruption:
    """Notes signals while it is entered. Off the main thread, which gets them all, it is inert."""

    def __init__(self) -> None:
        self.signals: list[int] = []
        self._abandon = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @contextlib.contextmanager
    def abandoning(self) -> Iterator[None]:
        """Leave the block at once if a signal comes, without an error."""
        with contextlib.suppress(_Abandoned):
            try:
                self._abandon = True
                yield
            finally:
                self._abandon = False

    def stop(self) -> NoReturn:
        """Raise what the first signal would have. Another worker's counts as SIGTERM."""
        if self.signals[:1] == [signal.SIGINT]:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.signals:
            raise KeyboardInterrupt
        self.signals.append(number)
        if self._abandon:
            self._abandon = False
            raise _Abandoned
