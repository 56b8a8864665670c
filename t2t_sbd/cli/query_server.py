"""t2t-sbd-query-server: translate through TensorFlow Serving, one line out for each line in.

t2t-sbd-query-server --server=http://localhost:8501 --servable_name=ende --inputs_once="Hello."
"""

import collections
import dataclasses
import itertools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from t2t_sbd.cli import streams
from t2t_sbd.cli.command import execute, start
from t2t_sbd.cli.line_reader import Line
from t2t_sbd.export.client import connect
from t2t_sbd.logs import log
from t2t_sbd.settings import Options, setting
from t2t_sbd.text.checks import check_text

_LINES_A_REQUEST = 32
_FIRST_CHARACTERS = 2000
_SECONDS_A_REQUEST = 5  # The server ends a REST call after 30, and may have other clients.
_NOT_NEEDED = "Not needed, since the export holds its vocabulary."


@dataclasses.dataclass(frozen=True)
class Flags(Options):
    """This command's flags."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "t2t_usr_dir": "the export tokenises, so the client needs no problem; drop it"
    }

    server: str = setting(None, "host:port is gRPC, and http://host:port is REST.", required=True)
    servable_name: str = setting(None, "The server's --model_name.", required=True)
    inputs_once: str | None = setting(None, "One text. Default: the lines of standard input.")
    timeout_secs: float = setting(
        35.0, "How long to wait for a reply; a stock server gives up after 30.", least=0.001
    )
    problem: str | None = setting(None, _NOT_NEEDED)
    data_dir: str | None = setting(None, _NOT_NEEDED)


def _run(flags: Flags) -> int:
    if "://" not in flags.server:
        start(gpu="none")  # gRPC's messages are TensorFlow's.
    client = connect(flags.server, flags.servable_name, flags.timeout_secs)
    status, room = 0, float(_FIRST_CHARACTERS)
    for waiting in map(collections.deque, _chunks(flags.inputs_once)):
        while waiting:
            lines, started = _take(waiting, room), time.monotonic()
            texts = [line.text or "" for line in lines]
            replies = client.translate(texts)
            seconds = min(_SECONDS_A_REQUEST, flags.timeout_secs / 4)
            pace = sum(map(len, texts)) / max(1e-3, time.monotonic() - started)
            room = min(2 * room, pace * seconds) or room  # Blank lines tell nothing of the pace.
            for line, reply in zip(lines, replies, strict=True):
                status |= streams.report_limits(line, reply.truncated)
                sys.stdout.buffer.write(f"{reply.translation}\n".encode())
            sys.stdout.buffer.flush()
    return status


def _chunks(once: str | None) -> Iterator[list[Line]]:
    if once is not None:
        check_text(once, "--inputs_once")
        return iter([[Line(1, once)]])
    if os.isatty(0):
        log.info("Type a sentence and press Enter. Ctrl-D ends.")
    return streams.reading(None)


def _take(waiting: collections.deque[Line], characters: float) -> list[Line]:
    """Remove the lines of one request: as many as have so many characters, and at least one."""
    sizes = (len(line.text or "") for line in itertools.islice(waiting, _LINES_A_REQUEST))
    count = sum(total <= characters for total in itertools.accumulate(sizes))
    return [waiting.popleft() for _ in range(max(1, count))]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
