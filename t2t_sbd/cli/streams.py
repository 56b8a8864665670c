"""The text that a translating command reads and writes: files, or the standard streams."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from t2t_sbd import atomic
from t2t_sbd.cli.line_reader import Line, check_lines, read_chunks
from t2t_sbd.data.compression import open_bytes, writing_bytes
from t2t_sbd.data.sentence_files import is_marked_up, read_sentences, require_one_side
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.logs import log
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.text.checks import too_long


def reading(path: Path | None) -> Iterator[list[Line]]:
    """Open the input at once, so that a wrong one is refused before the model loads."""
    if path is None:
        # Not sys.stdin: a thread that still reads it would keep the interpreter from exiting.
        return read_chunks(os.fdopen(0, "rb", closefd=False), "standard input")
    require_one_side(path)
    if is_marked_up(path):
        text = "".join(sentence.replace("\n", " ") + "\n" for sentence in read_sentences(path))
        return read_chunks(io.BytesIO(text.encode()), str(path))
    if path.is_file():  # a bad byte is refused now, not after hours of translating
        with open_bytes(path) as stream:
            check_lines(stream, str(path))
    return read_chunks(open_bytes(path), str(path))


def report_limits(line: Line, truncated: bool, options: DecodeOptions | None = None) -> int:
    """Say if a line was refused or cut, and return the exit status that this calls for.

    `options` are None for an export, which does not tell its own.
    """
    if line.text is None:
        log.error("Error: %s It is left blank.", too_long(f"Line {line.number}"))
    if truncated:
        limit = (
            f"{options.length_ratio:g} pieces for each of the source's (length_ratio) and "
            f"{options.extra_length} more (extra_length)"
            if options
            else "the export's length_ratio and extra_length; under process_text=False, its source "
            "may instead have been cut at max_input_size"
        )
        log.warning("Line %d: its translation was cut at %s.", line.number, limit)
    return int(line.text is None)


def check_output(
    path: Path | None, inputs: Sequence[Path | None], runs: Sequence[RunFolder]
) -> None:
    """Refuse to write over an input (None is standard input), or over a part of a run."""
    if path is None:
        return
    stats = (source.stat() if source else os.fstat(0) for source in inputs)
    if path.is_file() and any(os.path.samestat(path.stat(), stat) for stat in stats):
        raise UserError(f"{path} is the input. Choose another --decode_to_file.")
    if any(run.owns(path) for run in runs):
        raise UserError(f"{path} is part of the run. Choose another --decode_to_file.")


@contextlib.contextmanager
def writing(path: Path | None) -> Iterator[Any]:
    """Yield a stream for the results. A file appears only when it is complete."""
    if path is None:
        yield sys.stdout.buffer
    elif _is_stream(path):
        with path.open("ab") as stream:
            yield stream
    else:
        with atomic.publishing(path.resolve()) as new, writing_bytes(new, path) as stream:
            yield stream


def _is_stream(path: Path) -> bool:
    """Return whether it is a pipe, a device, or a file already open, as /dev/stdout may be."""
    if not path.exists():
        return False
    return not path.is_file() or any(os.path.samestat(path.stat(), os.fstat(n)) for n in (1, 2))
