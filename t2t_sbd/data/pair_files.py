"""Files that hold both sides of a corpus: TSV, JSON Lines and TMX."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from t2t_sbd.data.lines import compose, gzip_errors, open_bytes, read_lines
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.sentence_files import extension
from t2t_sbd.errors import UserError

_SIDES = ("source", "target")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_CODES = {"bpt", "ept", "it", "ph", "ut"}  # the formatting of the original document


def read_corpus(path: Path, languages: Sequence[str] = ()) -> Iterator[Pair]:
    """Yield a file's pairs. Its name tells the format, and any unknown name means TSV."""
    if extension(path) == ".tmx":
        return _read_tmx(path, languages)
    if extension(path) in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(path)
    return read_tsv(path)


def read_tsv(path: Path) -> Iterator[Pair]:
    """Yield pairs. Quotes are ordinary text, and more columns need a header that names two."""
    columns, width, first = [0, 1], 2, True
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split("\t")
        if not line.strip():
            yield "", ""
            continue
        names = [field.strip().lower() for field in fields] if first else []
        first = False
        if set(_SIDES) <= set(names):
            columns, width = [names.index(side) for side in _SIDES], len(fields)
        elif len(fields) <= max(columns) or "".join(fields[width:]).strip():
            raise UserError(
                f"{path}, line {number}, has {len(fields)} tab-separated columns, not {width}. "
                "Give a source, a tab and its target, or a header that names source and target."
            )
        else:
            yield fields[columns[0]], fields[columns[1]]


def _read_json_lines(path: Path) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path), 1):
        try:
            record: Any = json.loads(line) if line.strip() else dict.fromkeys(_SIDES)
            source, target = ("" if record[side] is None else record[side] for side in _SIDES)
            "".join([source, target]).encode()  # refuses numbers, and halves of surrogate pairs
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(
                f'{path}, line {number}, is not a JSON object with the texts "source" and "target".'
            ) from None
        yield source, target


def _read_tmx(path: Path, languages: Sequence[str]) -> Iterator[Pair]:
    """Without `languages`, the header names the source, and the target is the only other."""
    wanted = [_language(code) for code in languages]
    for header_language, unit in _tmx_units(path):
        if not languages:
            wanted = wanted or [header_language]
            wanted += [code for code in unit if not any(_is(code, w) for w in wanted)]
            if len(wanted) > 2 or header_language in ("", "*all*"):
                raise UserError(
                    f"{path} does not tell which way to translate among {', '.join(unit)}. "
                    "Name two of its languages, as in --languages=en,de."
                )
        texts = [unit.get(w) or next((t for c, t in unit.items() if _is(c, w)), "") for w in wanted]
        yield texts[0], "".join(texts[1:])


def _tmx_units(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the header's source language with each translation unit's text by language."""
    source, body = "", ElementTree.Element("body")
    try:
        with gzip_errors(path), open_bytes(path) as stream:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if (event, _tag(element)) == ("start", "header"):
                    source = _language(element.get("srclang", ""))
                elif (event, _tag(element)) == ("start", "body"):
                    body = element
                elif (event, _tag(element)) == ("end", "tu"):
                    unit = {
                        _language(variant.get(_XML_LANG) or variant.get("lang", "")): _text(segment)
                        for variant in element.iterfind("{*}tuv")
                        for segment in variant.iterfind("{*}seg")
                    }
                    yield source, unit
                    body.clear()  # so that memory does not grow with the file
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not well-formed XML: {error}.") from None


def _text(element: ElementTree.Element) -> str:
    inner = (("" if _tag(e) in _TMX_CODES else _text(e)) + (e.tail or "") for e in element)
    return compose((element.text or "") + "".join(inner))


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _language(code: str) -> str:
    return code.lower().replace("_", "-")


def _is(code: str, wanted: str) -> bool:
    """en-us is English, and so is en; en-gb is not en-us."""
    return code == wanted or code.startswith(f"{wanted}-") or wanted.startswith(f"{code}-")
