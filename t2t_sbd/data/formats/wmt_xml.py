"""WMT's XML since 2021, which holds sources, references and systems' outputs together."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from t2t_sbd.data.formats.languages import language_code
from t2t_sbd.data.formats.rows import Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.xml_units import read_units
from t2t_sbd.data.lines import compose
from t2t_sbd.errors import UserError

Side = Literal["src", "ref", "hyp"]

_STAND_INS: dict[Side, tuple[Side, ...]] = {
    "src": ("src", "ref", "hyp"),
    "ref": ("ref", "hyp", "src"),
    "hyp": ("hyp", "ref", "src"),
}


class _Version(NamedTuple):
    """One of the texts that a document has."""

    side: str
    language: str
    author: str


def is_wmt_xml(root: Any) -> bool:
    """Return whether a file's outline is of this format."""
    return any(root.find(f".//doc/{side}") is not None for side in _STAND_INS)


def read_wmt_pairs(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each source with its first reference or, if the file has none, with the output."""
    every = _every_version(path)
    source = _serving(path, every, "src")[0]
    wanted = [v for v in every if v.side != "src" and selection.wants(v.language)]
    targets = _serving(path, wanted if selection.languages and wanted else every, "ref")
    if source.side != "src" or targets[0].side == "src":
        raise UserError(f"{path} holds only one side. Give --source and --target, a file each.")
    backwards = selection.is_backwards(path, source.language, targets[0].language)
    for texts in _segments(path):
        pair = texts.get(source), next(filter(None, map(texts.get, targets)), None)
        yield pair[::-1] if backwards else pair


def read_wmt_side(path: Path, side: Side) -> list[list[str | None]]:
    """Return as many lists of sentences as the side has translators, filled up with None.

    The first list has a sentence wherever any has. A file that lacks the side gives another.
    """
    versions = _serving(path, _every_version(path), side)
    columns = []
    for texts in _segments(path):
        found = [texts[version] for version in versions if version in texts]
        columns.append([*found, *[None] * (len(versions) - len(found))])
    return [list(row) for row in zip(*columns, strict=True)]


def _parts(document: Any) -> Iterator[tuple[_Version, Any]]:
    for part in document.iterchildren(*_STAND_INS):
        language = language_code(part.get("lang") or part.get("language", ""))
        yield _Version(part.tag, language, part.get("translator") or part.get("system", "")), part


def _every_version(path: Path) -> list[_Version]:
    parts = (each for document in read_units(path, "doc") for each in _parts(document))
    return list({version: None for version, part in parts if len(part)})


def _segments(path: Path) -> Iterator[dict[_Version, str]]:
    """Yield the versions of each sentence, which its id in the document ties together."""
    for document in read_units(path, "doc"):
        found: dict[object, dict[_Version, str]] = {}
        for version, part in _parts(document):
            for place, segment in enumerate(part.iter("seg")):
                text = "".join(segment.itertext()) if len(segment) else segment.text or ""
                key = segment.get("id", place)
                key = place if version in found.get(key, ()) else key  # An id may be repeated.
                found.setdefault(key, {})[version] = compose(text).strip().replace("\n", " ")
        yield from found.values()


def _serving(path: Path, every: list[_Version], side: Side) -> list[_Version]:
    """Return the versions that serve as a side, or refuse if they are not interchangeable."""
    for stand_in in _STAND_INS[side]:
        if versions := [version for version in every if version.side == stand_in]:
            names = {f"{v.language} {v.author * (v.side == 'hyp')}".strip() for v in versions}
            if len(names) > 1:
                raise UserError(
                    f"{path} has <{stand_in}> of several languages or systems "
                    f"({', '.join(sorted(names)):.200}). Give a file that has one."
                )
            return versions
    raise UserError(f"{path} has no <seg> elements.")
