"""Reading the units of an XML file one by one, in the encoding that it declares."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from t2t_sbd.data.compression import open_bytes, unpacking
from t2t_sbd.data.lines import MAX_RECORD_BYTES, read_head
from t2t_sbd.errors import UserError

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_MAX_DEPTH = 256  # libxml2's own
_CHUNK_CHARACTERS = 1 << 16
_LONGEST_REFERENCE = 12
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)""")
_PARSER: dict[str, Any] = {"encoding": "utf-8", "remove_comments": True, "remove_pis": True}

# XML forbids these, but translation tools pass on Word's breaks and its two special hyphens.
_CONTROLS = {code: b"" for code in range(32) if code not in b"\t\n\r"} | {
    0x0B: b" ",
    0x0C: b" ",
    0x1E: b"-",
}
_CONTROL = re.compile(b"[%s]" % re.escape(bytes(_CONTROLS)))
_REFERENCE = re.compile(rb"&#(?:x0*(1?[0-9a-fA-F])|0*([123]?[0-9]));")


def local_name(element: Any) -> str:
    """Return an element's name without its namespace."""
    return element.tag.rpartition("}")[2]


def outline(path: Path) -> Any:
    """Return the root of what can be made of a file's beginning, which need not be XML."""
    head = read_head(path)
    try:
        text = head.decode(_encoding(head), errors="ignore").lstrip()
        root = etree.fromstring(text.encode(), etree.XMLParser(recover=True, **_PARSER))
    except (etree.XMLSyntaxError, LookupError):
        root = None
    return etree.Element("none") if root is None else root


def read_units(path: Path, *names: str) -> Iterator[Any]:
    """Yield each element of these names when it is whole. Of what came before, ancestors stay."""
    parser = etree.XMLPullParser(tag=[f"{{*}}{name}" for name in names], **_PARSER)
    too_large = UserError(
        f"{path} has over {MAX_RECORD_BYTES:,} bytes in one <{names[-1]}> or between two, "
        "which is the limit. Remove that part."
    )
    pending = 0
    try:
        for chunk in _chunks(path):
            parser.feed(chunk)
            pending += len(chunk)
            unit = None
            for _, unit in parser.read_events():
                yield unit
            if unit is not None:
                pending = 0
                _forget_before(unit)
            elif pending > MAX_RECORD_BYTES:
                raise too_large
        parser.close()
        yield from (unit for _, unit in parser.read_events())
    except etree.XMLSyntaxError as error:
        if "XML_PARSE_HUGE" in error.msg and "depth" not in error.msg:  # Its limit is the same.
            raise too_large from None
        if "depth" in error.msg:
            raise UserError(
                f"{path}, line {error.lineno}, nests elements past the limit of {_MAX_DEPTH}. "
                "Remove that part."
            ) from None
        fault = " ".join(error.msg.split())
        raise UserError(
            f"{path} is not well-formed XML: {fault:.200}. Mend it, or export it again."
        ) from None


def _encoding(head: bytes) -> str:
    """Return the declared one, or else the UTF that a byte-order mark or zero bytes tell."""
    declared = _DECLARED.match(head)
    return declared[1].decode() if declared else json.detect_encoding(head)


def _chunks(path: Path) -> Iterator[bytes]:
    """Yield the file as UTF-8 without control characters."""
    encoding = _encoding(read_head(path))
    try:
        with unpacking(path), open_bytes(path) as stream:
            text = io.TextIOWrapper(stream, encoding, newline="")
            chunk = text.read(_CHUNK_CHARACTERS).lstrip()
            while chunk:
                following = text.read(_CHUNK_CHARACTERS)
                if following and (cut := chunk.rfind("&", -_LONGEST_REFERENCE)) > 0:
                    chunk, following = chunk[:cut], chunk[cut:] + following
                yield _without_controls(chunk.encode())
                chunk = following
    except (UnicodeError, LookupError):
        raise UserError(
            f"{path} cannot be read as {encoding.removesuffix('-sig')}. Name its true encoding in "
            'its first line, as in <?xml version="1.0" encoding="windows-1252"?>.'
        ) from None


def _without_controls(chunk: bytes) -> bytes:
    chunk = _REFERENCE.sub(
        lambda match: _CONTROLS.get(int(match[1], 16) if match[1] else int(match[2]), match[0]),
        chunk,
    )
    return _CONTROL.sub(lambda match: _CONTROLS[match[0][0]], chunk)


def _forget_before(unit: Any) -> None:
    """Drop all that is read, so that memory does not grow with the file."""
    node = unit
    for parent in unit.iterancestors():
        del parent[: parent.index(node)]
        node = parent
