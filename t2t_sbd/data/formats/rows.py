"""What readers yield, and what becomes of the rows that they cannot read."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)

Sides = tuple[str | None, str | None]
"""A source and its target. None stands for a language that a unit does not have."""

_LOCATED = 5
_HOPELESS = 1000  # bad rows before the first good one


class BadRow(NamedTuple):
    """A row that holds no pair."""

    place: str
    """Such as "line 7"."""
    fault: str
    """What is wrong, as the rest of a sentence about the row."""
    text: str
    remedy: str

    def refusal(self, path: Path, extent: str = "") -> UserError:
        """Return the error that shows this row."""
        shown = repr(self.text[:120]) + "..." * (len(self.text) > 120)
        return UserError(f"{path}, {self.place}, {self.fault}{extent}: {shown}. {self.remedy}")


Row = Sides | BadRow


def good_rows(path: Path, rows: Iterable[Row]) -> Iterator[Sides]:
    """Drop, count and locate the bad rows. Refuse a file in which half of the rows are bad."""
    first: list[BadRow] = []
    good = bad = 0
    for row in rows:
        if not isinstance(row, BadRow):
            good += any(row)
            yield row
            continue
        bad += 1
        if len(first) < _LOCATED:
            first.append(row)
        if bad >= _HOPELESS and not good:
            break
    if not bad:
        return
    if bad >= good:
        raise first[0].refusal(path, f" ({bad} of {bad + good} rows read are bad)")
    places = ", ".join(row.place for row in first) + " and more" * (bad > _LOCATED)
    log.warning(
        "Dropped %d bad %s of %s: %s. %s %s.",
        *(bad, "row" if bad == 1 else "rows", path, places, first[0].place.capitalize()),
        first[0].fault,
    )
