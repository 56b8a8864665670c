"""The <seg> files of IWSLT and of WMT before 2021, and IWSLT's train.tags files."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from t2t_sbd.data.lines import read_lines
from t2t_sbd.errors import UserError

_SEGMENT = re.compile(r"<seg\b[^<>]*?(?:/>|>(.*?)(</seg>|\Z))", re.DOTALL | re.IGNORECASE)
_ASIDE = re.compile(r"<!--.*?(?:(-->)|\Z)|<!\[CDATA\[(.*?)(?:(\]\]>)|\Z)", re.DOTALL)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);")
_TALK_METADATA = re.compile(r"\s*</?(?:url|keywords|talkid|speaker|reviewer|translator|doc)\b")
_TALK_HEADING = re.compile(r"</?(?:title|description)>")


def read_segments(path: Path) -> Iterator[str]:
    """Yield each <seg>'s text with its entities. WMT's files are not XML, so no parser will do."""
    text = _ASIDE.sub(_resolved, "\n".join(read_lines(path)))
    if re.search(r"<src\b", text) and re.search(r"<(ref|hyp)\b", text):
        raise UserError(f"{path} holds sources and translations together. Give a file for each.")
    segment = None
    for segment in _SEGMENT.finditer(text):
        if segment[2] == "" or "<seg " in (segment[1] or ""):
            line = text.count("\n", 0, segment.start()) + 1
            raise UserError(f"{path}, line {line}: a <seg> is never closed.")
        yield (segment[1] or "").strip().replace("\n", " ")
    if segment is None:
        raise UserError(f"{path} has no <seg> elements. If it is plain text, rename it to .txt.")


def read_talks(path: Path) -> Iterator[str]:
    """Yield the sentences, titles and descriptions, with their entities, and no other metadata."""
    for line in read_lines(path):
        if not _TALK_METADATA.match(line):
            yield _TALK_HEADING.sub("", line)


def unescaped(texts: Iterable[str]) -> Iterator[str]:
    """Yield the texts with XML's entities undone. A lone & is text."""
    return (_ENTITY.sub(lambda match: html.unescape(match[0]), text) for text in texts)


def _resolved(aside: re.Match[str]) -> str:
    """A comment leaves only its line ends, and CDATA its text. One that never ends is text."""
    if aside[1]:
        return "\n" * aside[0].count("\n")
    return html.escape(aside[2], quote=False) if aside[3] else aside[0]
