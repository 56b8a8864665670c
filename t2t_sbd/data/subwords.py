r"""tensor2tensor's .subwords vocabularies.

Text is cut into tokens: runs of letters and digits, and runs of anything else, of which a lone
space between two words is dropped. In a token, `\` becomes `\\`, `_` becomes `\u`, and a newline or
a character with no piece becomes `\<decimal>;`. Then `_` ends it, and the longest piece is taken
again and again.
"""

import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

from t2t_sbd.data.subword_rules import ESCAPE, UNDECODABLE, letter_ranges
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError


class SubwordVocabulary(Vocabulary):
    """A vocabulary that tensor2tensor built."""

    FILE_NAME = "vocabulary.subwords"

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        lines = content.decode("utf-8-sig", errors="replace").rstrip().split("\n")
        # Only the quotes go: a piece may be a space or a tab. A newline, written as two lines with
        # a quote each, is two empty pieces, as the original reads it.
        self.pieces = [re.sub(r"(?s)^(['\"])(?:(.*)\1)?$", r"\2", line.rstrip()) for line in lines]
        self.ids = {piece: index for index, piece in enumerate(self.pieces) if piece}
        if self.pieces[:2] != ["<pad>_", "<EOS>_"] or not set("\\_u;0123456789") <= set(self.ids):
            raise UserError(
                "The vocabulary is not a .subwords file of tensor2tensor's, which begins with "
                "'<pad>_' and '<EOS>_' and has a piece for each escape character."
            )
        self.longest = max(map(len, self.pieces))
        letters = "".join(f"{chr(first)}-{chr(last)}" for first, last in letter_ranges())
        self._letter = re.compile(f"[{letters}]")
        self._runs = re.compile(f"[{letters}]+|[^{letters}]+")
        self._encode_token = functools.lru_cache(2**18)(self._longest_pieces)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[i for token in self._tokens(t) for i in self._encode_token(token)] for t in texts]

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return [self._decode(ids) for ids in sentences]

    def in_graph(self) -> Any:
        from t2t_sbd.data.subwords_graph import GraphSubwords

        return GraphSubwords(self.pieces, self.ids)

    def _tokens(self, text: str) -> list[str]:
        runs = self._runs.findall(text)
        return [run for i, run in enumerate(runs) if run != " " or i in (0, len(runs) - 1)]

    def _longest_pieces(self, token: str) -> list[int]:
        token = token.replace("\\", "\\\\").replace("_", "\\u")
        escaped = "".join(c if c in self.ids else f"\\{ord(c)};" for c in token) + "_"
        ids, start = [], 0
        while start < len(escaped):
            end = min(len(escaped), start + self.longest)
            while escaped[start:end] not in self.ids:
                end -= 1
            ids.append(self.ids[escaped[start:end]])
            start = end
        return ids

    def _decode(self, ids: Sequence[int]) -> str:
        escaped = "".join(self.pieces[i] for i in ids if 0 <= i < self.size)
        parts, after_word = [], False
        for token in filter(None, escaped.split("_")):
            token = re.sub(ESCAPE, _unescape, token)
            word = bool(self._letter.match(token))
            parts.append(" " + token if word and after_word else token)
            after_word = word
        return "".join(parts)


def _unescape(match: re.Match[str]) -> str:
    if not match[0].endswith(";"):
        return "_" if match[0] == "\\u" else "\\"
    code = float(match[0][1:-1])
    return UNDECODABLE if code > sys.maxunicode or 0xD800 <= code <= 0xDFFF else chr(int(code))
