"""t2t-sbd-query-server: translate through TensorFlow Serving, one line out for each line in.

t2t-sbd-query-server --server=http://localhost:8501 --servable_name=ende --inputs_once="Hello."
"""

import os
import sys
from collections.abc import Iterator, Sequence

from t2t_sbd.cli import streams
from t2t_sbd.cli.command import Flags, execute, log
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.decoding.streaming import Line
from t2t_sbd.decoding.text import check_text
from t2t_sbd.export.client import connect

_LINES_A_REQUEST = 32
_LEFT_OUT = {"t2t_usr_dir": "the export tokenises, so the client needs no problem; drop it"}


def define(flags: Flags) -> None:
    flags.add("string", "server", None, "host:port is gRPC, http://host:port REST.", required=True)
    flags.add("string", "servable_name", None, "The server's --model_name.", required=True)
    flags.add("string", "inputs_once", None, "One text. Default: the lines of standard input.")
    flags.add("float", "timeout_secs", 10.0, "How long to wait for a reply.", lower_bound=0.001)
    for name in ("problem", "data_dir"):
        flags.add("string", name, None, "Not needed, since the export holds its vocabulary.")


def run(flags: Flags) -> int:
    if "://" not in flags.server:
        import_tensorflow(gpu="none")  # gRPC's messages are TensorFlow's
    client = connect(flags.server, flags.servable_name, flags.timeout_secs)
    status = 0
    for lines in _requests(flags.inputs_once):
        replies = client.translate([line.text or "" for line in lines])
        for line, reply in zip(lines, replies, strict=True):
            status |= streams.report_limits(line, reply.truncated)
            sys.stdout.buffer.write(f"{reply.translation}\n".encode())
        sys.stdout.buffer.flush()
    return status


def _requests(once: str | None) -> Iterator[list[Line]]:
    if once is not None:
        check_text(once, "--inputs_once")
        yield [Line(1, once)]
        return
    if os.isatty(0):
        log.info("Type a sentence and press Enter. Ctrl-D ends.")
    for chunk in streams.reading(None):
        for start in range(0, len(chunk), _LINES_A_REQUEST):
            yield chunk[start : start + _LINES_A_REQUEST]


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
