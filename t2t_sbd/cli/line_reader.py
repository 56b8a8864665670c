"""Reading input of any size in bounded memory, and without waiting for its end."""

import itertools
import queue
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

from t2t_sbd.data.compression import unpacking
from t2t_sbd.data.lines import decode_line
from t2t_sbd.text.checks import MAX_LINE_BYTES

_CHUNK_LINES = 2000  # sorted by length together
_LULL_SECONDS = 0.05


class Line(NamedTuple):
    """One line of input, counted from 1."""

    number: int
    text: str | None
    """None if the line is over MAX_LINE_BYTES."""


def read_chunks(stream: IO[bytes], name: str) -> Iterator[list[Line]]:
    """Yield as many lines as have arrived, so that a pipe gets its answers as it goes."""
    arrived: queue.Queue[Line | Exception | None] = queue.Queue(_CHUNK_LINES)

    def read() -> None:
        try:
            with stream, unpacking(name):
                for line in _lines(stream, name):
                    arrived.put(line)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[Line] = []
    while True:
        try:
            item = arrived.get(timeout=_LULL_SECONDS if chunk else None)
        except queue.Empty:
            yield chunk
            chunk = []
            continue
        if isinstance(item, Line):
            chunk.append(item)
        if chunk and (len(chunk) == _CHUNK_LINES or not isinstance(item, Line)):
            yield chunk
            chunk = []
        if isinstance(item, Exception):
            raise item
        if item is None:
            return


def check_lines(stream: IO[bytes], name: str) -> None:
    """Raise what `read_chunks` would."""
    with unpacking(name):
        for _ in _lines(stream, name):
            pass


def _lines(stream: IO[bytes], name: str) -> Iterator[Line]:
    room = MAX_LINE_BYTES + len(b"\xef\xbb\xbf\r\n")
    for number in itertools.count(1):
        line = stream.readline(room)
        if not line:
            return
        if len(line) < room or line.endswith(b"\n"):
            text = decode_line(line, name, number)
            yield Line(number, text if len(text.encode()) <= MAX_LINE_BYTES else None)
            continue
        while line and not line.endswith(b"\n"):
            line = stream.readline(room)
        yield Line(number, None)
