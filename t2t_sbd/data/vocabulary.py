"""What every kind of vocabulary offers."""

import abc
import bisect
import functools
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from t2t_sbd import atomic
from t2t_sbd.tokens import PAD

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""All that str.strip removes."""


class Vocabulary(abc.ABC):
    """Turns text into ids and back. Ids 0 and 1 are PAD and EOS, which `encode` never gives."""

    FILE_NAME: ClassVar[str]
    """Its name in a run folder."""
    UNWRITTEN: ClassVar[tuple[int, ...]] = (PAD,)
    """The ids that no encoded text has."""

    pieces: list[str]

    def __init__(self, content: bytes) -> None:
        self.content = content

    @property
    def size(self) -> int:
        """The number of pieces."""
        return len(self.pieces)

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's ids, without EOS."""

    @abc.abstractmethod
    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        """Return the text that each list of ids spells."""

    def pair_lengths(self, pairs: Sequence[tuple[str, str]]) -> list[int]:
        """Return the length of each pair's longer side, with its EOS."""
        sources, targets = (self.encode([pair[side] for pair in pairs]) for side in (0, 1))
        return [1 + max(len(s), len(t)) for s, t in zip(sources, targets, strict=True)]

    @functools.cached_property
    def byte_values(self) -> list[int]:
        """For each id, the byte that it stands for; -1 if it is a piece of text."""
        return [-1] * self.size

    @functools.cached_property
    def piece_sizes(self) -> list[int]:
        """For each id, the bytes of text that it spells. Outside SentencePiece that is rough."""
        pieces = zip(self.pieces, self.byte_values, strict=True)
        sizes = [
            1 if byte >= 0 else len(piece.replace("▁", " ").encode()) for piece, byte in pieces
        ]
        return [0, 0, *sizes[2:]]

    def piece_ends(self, text: str, ids: Sequence[int]) -> list[int]:
        """Return how many of a text's characters are complete after each of its pieces."""
        spelt = list(itertools.accumulate(len(c.encode()) for c in text.replace("▁", " ")))
        totals = itertools.accumulate(self.piece_sizes[i] for i in ids)
        # The first piece begins with a space that is not in the text.
        return [bisect.bisect_right(spelt, total - 1) for total in totals]

    @abc.abstractmethod
    def in_graph(self) -> Any:
        """Return the same in TensorFlow ops, as a trackable object with two methods.

        `tokenize` maps strings [batch] to ragged int32 [batch, None]; `detokenize` maps back.
        """

    @property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(self.content).hexdigest()

    @functools.cached_property
    def blank(self) -> list[bool]:
        """For each id, whether it shows nothing to a reader."""
        return [not text.strip() for text in self.decode([[i] for i in range(self.size)])]

    @functools.cached_property
    def unknown_whitespace(self) -> str:
        """The kinds of white space that have no piece. A source reads them as plain spaces."""
        known = set("".join(self.pieces)) | {" "}
        return "".join(space for space in SPACES if space not in known)

    def save(self, folder: Path) -> None:
        """Write its file into a folder."""
        with atomic.publishing(folder / self.FILE_NAME) as new:
            new.write_bytes(self.content)
