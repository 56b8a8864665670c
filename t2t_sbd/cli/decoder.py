"""t2t-sbd-decoder: translate text, one line out for each line in.

echo "A dog runs." | t2t-sbd-decoder --output_dir=RUN
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from t2t_sbd import atomic
from t2t_sbd.cli import run_flags
from t2t_sbd.cli.command import Flags, execute, log
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.data.lines import open_bytes
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.streaming import read_chunks
from t2t_sbd.decoding.text import too_long
from t2t_sbd.errors import UserError
from t2t_sbd.run_folder import RunFolder

_LEFT_OUT = {
    "decode_interactive": "with no --decode_from_file it answers each line that you type",
    "decode_shards": "split the file, and start a decoder for each part",
    "keep_timestamp": "use touch -r",
}


def define(flags: Flags) -> None:
    flags.add_path("output_dir", "The run folder.")
    flags.add_path("saved_model", "An export to try in place of a run, with no server.")
    flags.add_path("decode_from_file", "Sentences, one a line. Default: standard input.")
    flags.add_path("decode_to_file", "Where translations go. Default: standard output.")
    run_flags.define(flags)


def run(flags: Flags) -> int:
    changes = run_flags.decode_changes(flags)
    if bool(flags.output_dir) == bool(flags.saved_model):
        raise UserError("Name a run with --output_dir, or an export with --saved_model.")
    if flags.saved_model and (changes or flags.checkpoint_path):
        raise UserError("An export's weights and search are fixed. Give those to the exporter.")
    runs = [RunFolder(flags.output_dir)] if flags.output_dir else []
    options = DecodeOptions.for_run(runs[0], **changes) if runs else DecodeOptions()
    for folder in runs:
        run_flags.check(flags, folder)
    source = flags.decode_from_file
    # Not sys.stdin: a thread that still reads it would keep the interpreter from exiting.
    reader = open_bytes(source) if source else os.fdopen(0, "rb", closefd=False)
    with _output(flags.decode_to_file, reader, runs) as writer:
        translator = _load(flags, changes)
        return _translate(translator, options, reader, str(source or "standard input"), writer)


def _load(flags: Flags, changes: dict[str, Any]) -> Any:
    import_tensorflow()
    if flags.saved_model:
        from t2t_sbd.export.saved_model import SavedTranslator

        return SavedTranslator(flags.saved_model)
    from t2t_sbd.decoding.translator import Translator

    return Translator.load(flags.output_dir, flags.checkpoint_path, **changes)


def _translate(
    translator: Any, options: DecodeOptions, reader: IO[bytes], name: str, writer: IO[bytes]
) -> int:
    status = 0
    for chunk in read_chunks(reader, name):
        found = translator.search([line.text or "" for line in chunk])
        for line, beams in zip(chunk, found, strict=True):
            if line.text is None:
                log.error("Error: %s It is left blank.", too_long(f"Line {line.number}"))
                status = 1
            if beams[0].parts > 1:
                log.warning("Line %d is long: translated in %d parts.", line.number, beams[0].parts)
            if beams[0].truncated:
                log.warning("Line %d: it or its translation was cut at a limit.", line.number)
            writer.write(f"{_format(beams, options)}\n".encode())
        writer.flush()
    return status


def _format(beams: Sequence[Any], options: DecodeOptions) -> str:
    if not (options.return_beams or options.write_beam_scores):
        return beams[0].text
    fields = []
    for beam in beams:
        fields.append(beam.text.replace("\t", " "))
        if options.write_beam_scores:
            fields.append(f"{beam.score:.4f}")
    return "\t".join(fields)


@contextlib.contextmanager
def _output(path: Path | None, reader: IO[bytes], runs: list[RunFolder]) -> Iterator[IO[bytes]]:
    """A file appears only when it is complete, and never in place of an input."""
    if path is None:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device; a folder fails here
        with path.open("wb") as stream:
            yield stream
    elif path.exists() and os.path.samestat(path.stat(), os.fstat(reader.fileno())):
        raise UserError(f"{path} is the input. Choose another --decode_to_file.")
    elif any(folder.owns(path) for folder in runs):
        raise UserError(f"{path} is part of the run. Choose another --decode_to_file.")
    else:
        with atomic.publishing(path.resolve()) as draft, draft.open("wb") as stream:
            yield stream


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
