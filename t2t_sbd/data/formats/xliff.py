"""XLIFF 1.2 and 2, in which translation tools hand over a job."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.data.formats.inline_codes import InlineCodes
from t2t_sbd.data.formats.rows import Row, Sides
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.xml_units import local_name, read_units

_UNTRANSLATED = ("new", "needs-translation", "initial")


def read_xliff(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each segment's pair. Suggestions and units that are not to be translated stay out."""
    is_backwards = functools.cache(functools.partial(selection.is_backwards, path))
    parent, around = None, {}
    for unit in read_units(path, "unit", "trans-unit"):
        if unit.getparent() is not parent:
            parent = unit.getparent()
            ancestors = reversed(list(unit.iterancestors()))
            around = {name: value for each in ancestors for name, value in each.items()}
        if unit.get("translate", around.get("translate")) == "no":
            continue
        backwards = is_backwards(
            around.get("source-language") or around.get("srcLang", ""),
            around.get("target-language") or around.get("trgLang", ""),
        )
        for source, target in _version_2(unit) if local_name(unit) == "unit" else _version_1(unit):
            yield (target, source) if backwards else (source, target)


def _version_1(unit: Any) -> Iterator[Sides]:
    parts = _children(unit)
    source, target = parts.get("source"), parts.get("target")
    state = None if target is None else target.get("state")
    sources = _marked(parts.get("seg-source"))
    if sources and (targets := _marked(target)):
        for name, segment in sources.items():
            yield _sides(InlineCodes(), segment, targets.get(name), state)
    else:
        yield _sides(InlineCodes(), source, target, state)


def _version_2(unit: Any) -> Iterator[Sides]:
    originals = {
        data.get("id"): "".join(data.itertext())
        for stored in unit.iterchildren("{*}originalData")
        for data in stored
    }
    for segment in unit.iterchildren("{*}segment"):
        parts = _children(segment)
        source, target = parts.get("source"), parts.get("target")
        yield _sides(InlineCodes(originals), source, target, segment.get("state"))


def _sides(codes: InlineCodes, source: Any, target: Any, state: str | None) -> Sides:
    text = None if source is None else codes.text(source)
    translation = None if target is None else codes.text(target)
    # Tools fill a target that awaits its translation with a copy of the source.
    is_copy = state in _UNTRANSLATED and translation == text
    return text, None if is_copy else translation or None


def _children(element: Any) -> dict[str, Any]:
    return {local_name(child): child for child in element}


def _marked(element: Any) -> dict[str, Any]:
    """Return the sentences into which version 1.2 may split a unit, by their ids."""
    marks = () if element is None else element.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}
