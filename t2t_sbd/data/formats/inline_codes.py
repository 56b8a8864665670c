"""The inline codes of TMX and XLIFF, as text that stays in the sentence.

A code becomes the original document's own, such as <b> or {0}, where the file has that and it
stands apart from words. Any other becomes <g1>…</g1> or <x1/>, numbered alike on both sides.
"""

import re
from collections.abc import Mapping
from typing import Any

from t2t_sbd.data.formats.xml_units import local_name
from t2t_sbd.data.lines import compose

_STANDS_APART = re.compile(r"[%$].+|[^\w\s](?:.*[^\w\s])?", re.DOTALL)
_OPENING, _CLOSING, _ALONE = "<g{}>", "</g{}>", "<x{}/>"
_SHAPES = (
    dict.fromkeys(("bpt", "bx", "sc"), _OPENING)
    | dict.fromkeys(("ept", "ex", "ec"), _CLOSING)
    | dict.fromkeys(("ph", "x", "it", "ut"), _ALONE)
)
_AROUND_TEXT = ("g", "pc")


class InlineCodes:
    """Spells the segments of one unit. `originals` is XLIFF 2's native code by its id."""

    def __init__(self, originals: Mapping[str, str] | None = None) -> None:
        self._originals = originals or {}
        self._numbers: dict[tuple[bool, object], int] = {}

    def text(self, segment: Any) -> str:
        """Return a segment's text with its codes."""
        if not len(segment):
            return compose(segment.text or "")
        self._opened: dict[str, int] = {}
        self._nameless = 0
        return compose(self._content(segment))

    def _content(self, element: Any) -> str:
        parts = [element.text or ""]
        for child in element:  # A comprehension would add a frame, and deep XML exhaust them.
            parts += self._spell(child), child.tail or ""
        return "".join(parts)

    def _spell(self, element: Any) -> str:
        name = local_name(element)
        if name in _AROUND_TEXT:
            number = self._number(element, _OPENING)
            start = self._native(element, "Start") or _OPENING.format(number)
            end = self._native(element, "End") or _CLOSING.format(number)
            return start + self._content(element) + end
        if name in _SHAPES:
            number = self._number(element, _SHAPES[name])
            held = "".join(element.itertext())
            return self._native(element, held=held) or _SHAPES[name].format(number)
        # What is left marks text and is no code, or is XLIFF 2's <cp>, a control character.
        return " " if name == "cp" else self._content(element)

    def _native(self, element: Any, end: str = "", held: str = "") -> str:
        original = self._originals.get(element.get(f"dataRef{end}"), "")
        for code in (held, original, element.get("equiv-text", "")):
            if _STANDS_APART.fullmatch(code.strip()):
                return code
        return ""

    def _number(self, element: Any, shape: str) -> int:
        """Count codes in the order in which the unit first has them."""
        partner = next(filter(None, map(element.get, ("i", "rid", "startRef", "id"))), "")
        if shape == _CLOSING and self._opened:
            return self._opened.pop(partner, 0) or self._opened.popitem()[1]
        identity = element.get("x") or partner  # TMX matches the sides by x
        self._nameless += not identity
        key = (shape == _ALONE, identity or self._nameless)
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        if shape == _OPENING and local_name(element) not in _AROUND_TEXT:
            self._opened[partner] = number
        return number
