"""TMX, in which translation memories are exchanged."""

import functools
from collections.abc import Iterator
from pathlib import Path

from t2t_sbd.data.formats.inline_codes import InlineCodes
from t2t_sbd.data.formats.languages import language_code
from t2t_sbd.data.formats.rows import Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.xml_units import XML_LANG, local_name, read_units


def read_tmx(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each unit's pair: by default, from the header's source language to the only other."""
    choose = functools.lru_cache(maxsize=1024)(functools.partial(selection.among, path))
    source, complete = "", False
    seen: dict[str, object] = {}
    for unit in read_units(path, "header", "tu"):
        if local_name(unit) == "header":
            source = language_code(unit.get("srclang", "").replace("*all*", ""))
            continue
        segments = {}
        for segment in unit.iter("{*}seg"):
            variant = segment.getparent()
            segments[language_code(variant.get(XML_LANG) or variant.get("lang", ""))] = segment
        first, second = choose(tuple(segments), source)
        if not complete:
            complete = first is not None and second is not None
            seen |= dict.fromkeys(segments)
        codes = InlineCodes()
        yield (
            None if first is None else codes.text(segments[first]),
            None if second is None else codes.text(segments[second]),
        )
    if seen and not complete:
        raise selection.lacking(path, list(seen))
