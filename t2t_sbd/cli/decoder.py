"""t2t-sbd-decoder: translate text, one line out for each line in.

echo "A dog runs." | t2t-sbd-decoder --output_dir=RUN
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar

from t2t_sbd.cli import streams
from t2t_sbd.cli.command import execute, start
from t2t_sbd.cli.line_reader import Line
from t2t_sbd.cli.run_options import RunOptions
from t2t_sbd.data.lines import aligned, read_lines
from t2t_sbd.data.pair_files import read_tsv
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.export.options import GLOSSARY_HELP
from t2t_sbd.logs import log
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import setting


@dataclasses.dataclass(frozen=True)
class Flags(RunOptions):
    """This command's flags."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "decode_interactive": "with no --decode_from_file it answers each line that you type",
        "decode_shards": "split the file, and start a decoder for each part",
        "keep_timestamp": "use touch -r",
    }

    saved_model: Path | None = setting(None, "An export to try in place of a run, with no server.")
    decode_from_file: Path | None = setting(None, "Sentences, one a line. Default: standard input.")
    decode_to_file: Path | None = setting(None, "Where the results go. Default: standard output.")
    score_file: Path | None = setting(None, "Lines of source, tab, target, to score by their loss.")
    prefix_file: Path | None = setting(None, "For each input line, how its translation must begin.")
    ensemble: tuple[Path, ...] = setting((), "Another run to average in; repeat it for more.")
    rerank_with: Path | None = setting(None, "A run with a right-to-left decoder, even this one.")
    glossary: Path | None = setting(None, GLOSSARY_HELP)
    output_format: str = setting(
        "text", "jsonl adds scores and word alignments.", choices=("text", "jsonl")
    )


def _run(flags: Flags) -> int:
    changes = flags.decode_changes()
    if bool(flags.output_dir) == bool(flags.saved_model):
        raise UserError("Name a run with --output_dir, or an export with --saved_model.")
    others = [*flags.ensemble, *filter(None, [flags.rerank_with])]
    extras = (changes, others, flags.checkpoint_path, flags.score_file, flags.prefix_file)
    as_json = flags.output_format == "jsonl"
    if flags.saved_model and any([*extras, flags.glossary, as_json]):
        raise UserError("An export only translates, with the settings that the exporter fixed.")
    if flags.score_file and any(
        [flags.decode_from_file, flags.prefix_file, flags.glossary, as_json]
    ):
        raise UserError(
            "--score_file holds both sides, and gives only scores. Drop the other flags."
        )
    runs = [RunFolder(flags.output_dir)] if flags.output_dir else []
    start()
    for run in runs:
        flags.check_run(run)
    options = DecodeOptions.for_run(runs[0], **changes) if runs else DecodeOptions()
    source = flags.score_file or flags.decode_from_file
    runs += [RunFolder(path) for path in others]
    streams.check_output(
        flags.decode_to_file, [source, *filter(None, [flags.prefix_file, flags.glossary])], runs
    )
    if flags.score_file:
        pairs = list(read_tsv(flags.score_file))
        with streams.writing(flags.decode_to_file) as writer:
            return _score(_load(flags, changes), options, pairs, writer)
    chunks = streams.reading(source)
    prefixes = list(read_lines(flags.prefix_file)) if flags.prefix_file else None
    with streams.writing(flags.decode_to_file) as writer:
        work = _with_prefixes(chunks, prefixes)
        return _translate(_load(flags, changes), options, work, as_json, writer)


def _load(flags: Flags, changes: dict[str, Any]) -> Any:
    if flags.saved_model:
        from t2t_sbd.export.saved_model import SavedTranslator

        return SavedTranslator(flags.saved_model)
    from t2t_sbd.decoding.translator import Translator

    assert flags.output_dir
    partners: Any = {name: getattr(flags, name) for name in ("ensemble", "rerank_with", "glossary")}
    return Translator.load(flags.output_dir, flags.checkpoint_path, **partners, **changes)


def _with_prefixes(chunks: Iterator[list[Line]], prefixes: list[str] | None) -> Iterator[Any]:
    """Pair each chunk with the further arguments of its search."""
    if prefixes is None:
        return ((chunk, ()) for chunk in chunks)
    lines = [line for chunk in chunks for line in chunk]
    rows = aligned(["the input", "--prefix_file"], [[line.text or "" for line in lines], prefixes])
    starts = [prefix for _, prefix in rows]
    return iter([(lines, (starts + [""] * (len(lines) - len(starts)),))])


def _translate(
    translator: Any, options: DecodeOptions, chunks: Any, as_json: bool, writer: IO[bytes]
) -> int:
    status = 0
    for chunk, more in chunks:
        found = translator.search([line.text or "" for line in chunk], *more, words=as_json)
        for line, beams in zip(chunk, found, strict=True):
            if beams[0].parts > 1 and not options.process_text:
                log.warning("Line %d is long: translated in %d parts.", line.number, beams[0].parts)
            status |= streams.report_limits(line, beams[0].truncated, translator.options)
            shown = _format(beams, options) if (line.text or "").strip() else ""
            writer.write(f"{_json(beams, options) if as_json else shown}\n".encode())
        writer.flush()
    return status


def _json(beams: Sequence[Any], options: DecodeOptions) -> str:
    best, *others = (
        {
            "translation": beam.text,
            "score": round(beam.score, 6),
            "alignment": beam.alignment,
            "word_scores": [float(f"{score:.4g}") for score in beam.word_scores],
            "truncated": beam.truncated,
        }
        for beam in beams
    )
    return json.dumps(
        best | ({"others": others} if options.return_beams else {}), ensure_ascii=False
    )


def _format(beams: Sequence[Any], options: DecodeOptions) -> str:
    if not (options.return_beams or options.write_beam_scores):
        return beams[0].text
    fields = []
    for beam in beams:
        fields.append(beam.text.replace("\t", " "))
        if options.write_beam_scores:
            fields.append(f"{beam.score:.6f}")
    return "\t".join(fields)


def _score(translator: Any, options: DecodeOptions, pairs: list[Any], writer: IO[bytes]) -> int:
    scores = translator.score([pair[0] for pair in pairs], [pair[1] for pair in pairs])
    for pair, score in zip(pairs, scores, strict=True):
        fields = [-score.log_prob / score.tokens, *[score.score] * options.write_beam_scores]
        shown = "\t".join(f"{field:.6f}" for field in fields) if "".join(pair).strip() else ""
        writer.write(f"{shown}\n".encode())
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
