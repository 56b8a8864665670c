"""Files that hold one side of a corpus: plain lines, WMT's and IWSLT's markup, and train.tags.

The name tells the format. A further .gz is undone first.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from t2t_sbd.data.lines import aligned, read_lines
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError

_SEGMENT = re.compile(r"<seg\b[^<>]*?(?:/>|>(.*?)(</seg>|\Z))", re.DOTALL | re.IGNORECASE)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);")
_TALK_METADATA = re.compile(r"\s*</?(?:url|keywords|talkid|speaker|reviewer|translator|doc)\b")
_TALK_HEADING = re.compile(r"</?(?:title|description)>")


def extension(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case and without .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_marked_up(path: Path) -> bool:
    """Return whether a file's name says that its sentences stand in markup."""
    return extension(path) in (".sgm", ".sgml", ".xml") or path.name.startswith("train.tags.")


def read_sentences(path: Path) -> Iterator[str]:
    """Yield the sentences of a file in any one-sided format."""
    if not is_marked_up(path):
        return read_lines(path)
    texts = _read_talks(path) if path.name.startswith("train.tags.") else read_segments(path)
    return (_ENTITY.sub(lambda match: html.unescape(match[0]), text) for text in texts)


def read_pairs(source: Path, target: Path) -> Iterator[Pair]:
    """Yield the pairs of two files that have the same sentences in the same order."""
    rows = aligned([source, target], [read_sentences(source), read_sentences(target)])
    return ((row[0], row[1]) for row in rows)


def read_segments(path: Path) -> Iterator[str]:
    """Yield each <seg>'s text with its entities. WMT's files are not XML, so no parser will do."""
    text = "\n".join(read_lines(path))
    if re.search(r"<src\b", text) and re.search(r"<ref\b", text):
        raise UserError(f"{path} holds sources and references together. Give a file for each.")
    segments = list(_SEGMENT.finditer(text))
    if not segments:
        raise UserError(f"{path} has no <seg> elements. If it is plain text, rename it to .txt.")
    for segment in segments:
        if segment[2] == "" or "<seg " in (segment[1] or ""):
            line = text.count("\n", 0, segment.start()) + 1
            raise UserError(f"{path}, line {line}: a <seg> is never closed.")
        yield (segment[1] or "").strip().replace("\n", " ")


def _read_talks(path: Path) -> Iterator[str]:
    """Titles and descriptions are translated text, and stay. The other metadata goes."""
    for line in read_lines(path):
        if not _TALK_METADATA.match(line):
            yield _TALK_HEADING.sub("", line)
