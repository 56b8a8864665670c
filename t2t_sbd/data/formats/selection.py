"""Which two of a file's columns or languages are the source and the target."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.data.formats.languages import (
    is_language,
    language_code,
    names_a_language,
    without_region,
)
from t2t_sbd.errors import UserError

_SIDE_NAMES = (
    ("source", "src", "source text", "source sentence"),
    ("target", "tgt", "trg", "target text", "target sentence", "translation"),
)
_ROW_NUMBERS = ("id", "no")  # also the codes of Indonesian and Norwegian


@dataclasses.dataclass
class Selection:
    """What the user asked of one file, and what reading it has settled."""

    languages: Sequence[str] = ()
    columns: Sequence[str] = ()
    """Names, or numbers from 1."""
    is_dev: bool = False
    """A dev file may have just the two columns, in the order that they have for training."""
    settled: list[str] = dataclasses.field(default_factory=list)
    """The codes of the source and the target, as far as they are known."""

    def __post_init__(self) -> None:
        self.settled = [language_code(name) for name in self.languages]

    def for_dev(self) -> "Selection":
        """Return the selection that reads a dev file in the direction that this one has taken."""
        general = [without_region(code) for code in self.settled]
        learnt = general if len(set(general)) == 2 else self.settled
        return Selection(self.languages or learnt * (len(learnt) == 2), self.columns, is_dev=True)

    def among(self, path: Path, codes: Sequence[str], source: str) -> list[str | None]:
        """Return which of a unit's languages are its two sides. The file may name the `source`."""
        if not self.languages:
            self.settled = self.settled or [source]
            self.settled += [code for code in codes if not self.wants(code)]
            if len(self.settled) > 2 or not source:
                raise no_direction(path, codes)
        return [*(_best(codes, wanted) for wanted in self.settled), None][:2]

    def is_backwards(self, path: Path, source: str, target: str) -> bool:
        """Return whether to swap the sides of a bilingual file, which may leave them unnamed."""
        named = [language_code(source), language_code(target)]
        if not self.languages:
            if len(self.settled) < 2 and all(named):
                self.settled = named
            if len(self.settled) < 2:
                return False
        for backwards, order in enumerate((named, named[::-1])):
            sides = zip(order, self.settled, strict=True)
            if all(not code or self._resembles(code, wanted) for code, wanted in sides):
                return bool(backwards)
        raise self.lacking(path, [code for code in named if code])

    def lacking(self, path: Path, codes: Sequence[str]) -> UserError:
        """Return the error for a file that has other languages than the wanted ones."""
        wanted = " and ".join(self.settled) if len(self.settled) == 2 else "two languages"
        return UserError(
            f"{path} has {', '.join(codes):.200}, but pairs of {wanted} are wanted. "
            "Give a file that has both, or correct --languages."
        )

    def by_name(self, path: Path, names: Sequence[str], ordered: bool = True) -> list[int] | None:
        """Return the two columns that a header's names select, or None if it is no header.

        Without --languages, two languages are read from left to right if they are `ordered`.
        """
        keys = [_key(name) for name in names]
        if self.columns and not all(map(str.isdecimal, self.columns)):
            found = [_index(column, keys) for column in self.columns]
            if None not in found:
                return [index for index in found if index is not None]
            if not self.is_dev:
                return None
        sides = [next((keys.index(n) for n in side if n in keys), None) for side in _SIDE_NAMES]
        codes = [language_code(n) if names_a_language(n) else "" for n in names]
        if self.languages:
            written = [language_code(name[:40]) for name in names]
            chosen = [_best(written, wanted) for wanted in self.settled]
            if chosen[0] and chosen[1] and chosen[0] != chosen[1]:
                return [written.index(code or "") for code in chosen]
        if sides[0] is not None and sides[1] is not None:
            return [sides[0], sides[1]]
        named = [code for code in codes if code]
        if len(named) > 2:
            named = [code for code in named if code not in _ROW_NUMBERS]
        if len(set(named)) < 2:
            return None
        if self.languages:
            raise self.lacking(path, named)
        if len(named) > 2 or not ordered:
            raise no_direction(path, named)
        return [codes.index(code) for code in named]

    def settle(self, headings: Sequence[str]) -> None:
        """Note the direction, if the headings of the two chosen columns are languages."""
        if not self.languages and all(map(names_a_language, headings)):
            self.settled = [language_code(heading) for heading in headings]

    def by_number(self, width: int) -> list[int] | None:
        """Return the columns that --columns gives as numbers, if it does and they apply."""
        if not (self.columns and all(map(str.isdecimal, self.columns))):
            return None
        numbers = [int(column) - 1 for column in self.columns]
        return [int(n == max(numbers)) for n in numbers] if self.is_dev and width == 2 else numbers

    def wants(self, code: str) -> bool:
        """Return whether a language is that of the source or the target."""
        return any(is_language(code, wanted) for wanted in self.settled)

    def _resembles(self, code: str, wanted: str) -> bool:
        """Regions matter only where they alone tell the two sides apart."""
        if len({without_region(each) for each in self.settled}) == 1:
            return is_language(code, wanted)
        return without_region(code) == without_region(wanted)


def is_heading(cells: Sequence[str]) -> bool:
    """Return whether two cells are what a header would call the sides."""
    keys = [_key(cell) for cell in cells]
    known = (
        key in sum(_SIDE_NAMES, ()) or names_a_language(cell)
        for key, cell in zip(keys, cells, strict=True)
    )
    return len({language_code(key[:40]) for key in keys}) == 2 and all(known)


def no_direction(path: Path, codes: Sequence[str]) -> UserError:
    """Return the error for a file that leaves open which language is the source."""
    example = ",".join(codes) if len(codes) == 2 else "en,de"
    return UserError(
        f"{path} does not tell which way to translate among {', '.join(codes):.200}. "
        f"Name the source and the target, as in --languages={example}."
    )


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _index(column: str, keys: Sequence[str]) -> int | None:
    if _key(column) in keys:
        return keys.index(_key(column))
    return int(column) - 1 if column.isdecimal() and int(column) <= len(keys) else None


def _best(codes: Sequence[str], wanted: str) -> str | None:
    return wanted if wanted in codes else next((c for c in codes if is_language(c, wanted)), None)
