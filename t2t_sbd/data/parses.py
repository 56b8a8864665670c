"""Dependency trees of target sentences: from CoNLL-U or spaCy, and from words down to pieces."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from t2t_sbd.data.lines import read_lines
from t2t_sbd.errors import UserError, import_extra

SPACY = "spacy:"
"""Before the name of a spaCy model, where a CoNLL-U file's path could stand."""


class Word(NamedTuple):
    """One word of a parse."""

    end: int
    """The offset in its line just after its last character."""
    head: int
    """The index of its head among the line's words; a root has its own."""


def parse(targets: Iterable[str], source: str) -> Iterator[list[Word]]:
    """Yield the words of each target. An empty one has none, and takes nothing from a file."""
    if source.startswith(SPACY):
        return _with_spacy(targets, source.removeprefix(SPACY))
    return _from_conllu(targets, Path(source))


def piece_parents(words: Sequence[Sequence[int]], piece_ends: Sequence[int]) -> list[int]:
    """Return for each piece 1 + the index of its parent. A root is its own parent.

    A word's last piece takes the word's arc, and every other piece hangs from the next. Where
    several words end in one piece, it takes the arc of the one nearest to the root.
    """
    last_piece = [bisect.bisect_left(piece_ends, end) for end, _ in words]
    depths = _depths([head for _, head in words])
    parents = [index + 1 for index in range(len(piece_ends))]
    for index in sorted(range(len(words)), key=lambda index: -depths[index]):
        parents[last_piece[index]] = last_piece[words[index][1]]
    return [parent + 1 for parent in parents]


def _depths(heads: Sequence[int]) -> list[int]:
    depths = [0 if head == index else -1 for index, head in enumerate(heads)]
    for index in range(len(heads)):
        path = [index]
        while depths[path[-1]] < 0:
            path.append(heads[path[-1]])
            if len(path) > len(heads):
                raise ValueError("its heads form a cycle")
        for steps, word in enumerate(reversed(path)):
            depths[word] = depths[path[-1]] + steps
    return depths


def _with_spacy(targets: Iterable[str], name: str) -> Iterator[list[Word]]:
    spacy = import_extra("spacy", "spacy")
    try:
        pipeline = spacy.load(name, exclude=["ner", "lemmatizer"])
    except OSError:
        raise UserError(
            f"spaCy has no model {name}. Run: python -m spacy download {name}"
        ) from None
    if not pipeline.has_pipe("parser"):
        raise UserError(f"The spaCy model {name} has no parser. Choose one that has.")
    # A text too long for spaCy is too long to train on, and will be dropped.
    for document in pipeline.pipe(text if len(text) < 100_000 else "" for text in targets):
        yield [Word(token.idx + len(token), token.head.i) for token in document]


def _from_conllu(targets: Iterable[str], path: Path) -> Iterator[list[Word]]:
    """A line takes as many of the file's sentences as spell it."""
    sentences = _sentences(path)
    for number, text in enumerate(targets, 1):
        words: list[Word] = []
        while text and (not words or words[-1].end < len(text)):
            line, block = next(sentences, (0, ""))
            if not block:
                raise UserError(f"{path} ends before line {number} of the targets is parsed.")
            try:
                words += _place(block, text, words)
            except ValueError as error:
                raise UserError(
                    f"{path}, line {line}: the parse does not fit line {number} of the targets: "
                    f"{error}."
                ) from None
        yield words
    for line, _ in sentences:
        raise UserError(f"{path}, line {line}: there are more parses than target sentences.")


def _sentences(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each sentence's first line number, and its lines without the comments."""
    numbered = ((n, line) for n, line in enumerate(read_lines(path), 1) if line[:1] != "#")
    for filled, group in itertools.groupby(numbered, lambda item: bool(item[1].strip())):
        if filled:
            numbers, lines = zip(*group, strict=True)
            yield numbers[0], "\n".join(lines)


def _place(block: str, text: str, before: Sequence[Word]) -> list[Word]:
    """Find one sentence's words in `text`, after those that came `before`."""
    offset = before[-1].end if before else 0
    ends: list[int] = []
    heads: list[int] = []
    covered = 0
    for token in _tokens(block):
        identity = token["id"]
        if isinstance(identity, tuple) and identity[1] == ".":  # an empty node: not in the text
            continue
        # A multi-word token such as "zum" is what the text has; its words all end where it does.
        first, last = (identity[0], identity[2]) if isinstance(identity, tuple) else [identity] * 2
        if first > covered:
            offset, covered = _match(token["form"], text, offset), last
        if not isinstance(identity, tuple):
            if identity != len(heads) + 1 or token.get("head") is None:
                raise ValueError(f"word {identity} is out of order or has no head")
            ends.append(offset)
            heads.append((token["head"] or identity) - 1)
    if not heads or not all(0 <= head < len(heads) for head in heads):
        raise ValueError("a head is no word of the sentence")
    _depths(heads)
    return [Word(end, len(before) + head) for end, head in zip(ends, heads, strict=True)]


def _tokens(block: str) -> Any:
    import conllu

    try:
        tokens = conllu.parse_token_and_metadata(block, fields=conllu.parser.DEFAULT_FIELDS[:7])
    except conllu.exceptions.ParseException as error:
        raise ValueError(error) from None
    if any(token.get("id") is None or not token.get("form") for token in tokens):
        raise ValueError("a line lacks its number or its word")
    return tokens


def _match(form: str, text: str, offset: int) -> int:
    """Return the offset after `form`, which must come next in `text`, spaces aside."""
    for character in "".join(form.split()):
        while text[offset : offset + 1].isspace():
            offset += 1
        if text[offset : offset + 1] != character:
            raise ValueError(f"it has {form!r} where the text has {text[offset : offset + 20]!r}")
        offset += 1
    return offset
