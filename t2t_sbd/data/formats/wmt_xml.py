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
    segments = list(_segments(path))
    source = _versions(path, segments, "src")[0]
    targets = _versions(path, segments, "ref", selection)
    if source.side != "src" or targets[0].side == "src":
        raise UserError(f"{path} holds only one side. Give --source and --target, a file each.")
    backwards = selection.is_backwards(path, source.language, targets[0].language)
    for texts in segments:
        pair = texts.get(source), _first(texts, targets)
        yield pair[::-1] if backwards else pair


def read_wmt_side(path: Path, side: Side) -> list[list[str | None]]:
    """Return as many lists of sentences as the side has translators, filled up with None.

    The first list has a sentence wherever any has. A file that lacks the side gives another.
    """
    segments = list(_segments(path))
    versions = _versions(path, segments, side)
    columns = []
    for texts in segments:
        found = [texts[version] for version in versions if version in texts]
        columns.append([*found, *[None] * (len(versions) - len(found))])
    return [list(row) for row in zip(*columns, strict=True)]


def _segments(path: Path) -> Iterator[dict[_Version, str]]:
    """Yield the versions of each sentence, which its id in the document ties together."""
    for document in read_units(path, "doc"):
        found: dict[object, dict[_Version, str]] = {}
        for part in document.iterchildren(*_STAND_INS):
            language = language_code(part.get("lang") or part.get("language", ""))
            version = _Version(part.tag, language, part.get("translator") or part.get("system", ""))
            for place, segment in enumerate(part.iter("seg")):
                text = compose("".join(segment.itertext())).strip().replace("\n", " ")
                key = segment.get("id", place)
                found.setdefault(place if version in found.get(key, ()) else key, {})[version] = (
                    text
                )
        yield from found.values()


def _versions(
    path: Path, segments: list[dict[_Version, str]], side: Side, selection: Selection | None = None
) -> list[_Version]:
    """Return the versions that serve as a side, or refuse if they are not interchangeable."""
    every = list({version: None for texts in segments for version in texts})
    if selection and selection.languages:
        every = [v for v in every if v.side != "src" and selection.wants(v.language)] or every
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


def _first(texts: dict[_Version, str], versions: list[_Version]) -> str | None:
    return next((texts[version] for version in versions if texts.get(version)), None)
