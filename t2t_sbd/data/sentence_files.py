"""Files that hold one side of a corpus: plain lines, WMT's and IWSLT's markup, and train.tags.

The name tells the format. Compression is undone first.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from t2t_sbd.data.compression import extension
from t2t_sbd.data.formats.segments import read_segments, read_talks, unescaped
from t2t_sbd.data.formats.wmt_xml import Side, is_wmt_xml, read_wmt_side
from t2t_sbd.data.formats.xml_units import outline
from t2t_sbd.data.lines import aligned, read_lines
from t2t_sbd.data.pair_files import holds_only_pairs
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError


def is_marked_up(path: Path) -> bool:
    """Return whether a file's name says that its sentences stand in markup."""
    return extension(path) in (".sgm", ".sgml", ".xml") or path.name.startswith("train.tags.")


def has_sides(path: Path) -> bool:
    """Return whether a file is WMT's XML, which may hold more than one side."""
    return extension(path) == ".xml" and path.is_file() and is_wmt_xml(outline(path))


def require_one_side(path: Path) -> None:
    """Refuse a file whose format has no lines of sentences."""
    if holds_only_pairs(path):
        raise UserError(
            f"{path} holds pairs, and one sentence a line is needed here. "
            "To train on it, give it as --corpus or --dev_corpus."
        )


def read_versions(path: Path, side: Side) -> list[Iterable[str | None]]:
    """Return a side's sentences once for each translator, with None where there is none."""
    require_one_side(path)
    if has_sides(path):
        return [*read_wmt_side(path, side)]
    if not is_marked_up(path):
        return [read_lines(path)]
    return [unescaped((read_talks if path.name.startswith("train.tags.") else read_segments)(path))]


def read_sentences(path: Path, side: Side = "src") -> Iterator[str]:
    """Yield the sentences of a file in any one-sided format, or one side of WMT's XML."""
    for sentence in read_versions(path, side)[0]:
        yield sentence or ""


def read_pairs(source: Path, target: Path) -> Iterator[Pair]:
    """Yield the pairs of two files that have the same sentences in the same order."""
    rows = aligned([source, target], [read_sentences(source), read_sentences(target, "ref")])
    return ((row[0], row[1]) for row in rows)
