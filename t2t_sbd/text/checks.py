"""What every text goes through even under `process_text=False`: checks, limits and line breaks."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from t2t_sbd.errors import UserError

MAX_LINE_BYTES = 100_000
"""A longer input is no sentence or paragraph, and is refused."""

LINE_BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
"""Byte pieces can spell these. No translation holds one, so no reader can see two lines in it."""

_TO_SPACES = str.maketrans(LINE_BREAKS, " " * len(LINE_BREAKS))
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”’“»«)]))\s+"
    r"|(?:(?<=[。！？])|(?<=[。！？][”’」』）]))(?![。！？”’」』）])\s*"
)


def tidy(translation: str) -> str:
    """Return a translation as one line, with no space at its ends."""
    return translation.translate(_TO_SPACES).strip()


def checked(texts: Iterable[str], name: str) -> list[str]:
    """Return a caller's texts, stripped and in NFC, or refuse them. `name` is for messages."""
    if isinstance(texts, str):
        raise UserError(f"{name} must be a list of strings, not one string.")
    texts = list(texts)
    for index, text in enumerate(texts):
        check_text(text, f"{name}[{index}]")
    return [unicodedata.normalize("NFC", text.strip()) for text in texts]


def check_text(text: str, name: str) -> None:
    """Refuse what cannot be translated."""
    if not isinstance(text, str):
        raise UserError(f"{name} is {type(text).__name__}, not a string.")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UserError(f"{name} holds a lone surrogate, which is not text.") from None
    if size > MAX_LINE_BYTES:
        raise too_long(name)


def too_long(name: str) -> UserError:
    """Return the error for a text over the limit."""
    return UserError(f"{name} has over {MAX_LINE_BYTES:,} bytes. Split it into sentences.")


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut an over-long text into its sentences, and halve any that still do not fit."""

    def halves(part: str) -> list[str]:
        if len(part) <= 1 or fits(part):
            return [part]
        middle = len(part) // 2
        space = part.rfind(" ", middle // 2 + 1, middle + 1)
        cut = space if space > 0 else middle
        return halves(part[:cut].strip()) + halves(part[cut:].strip())

    return [piece for sentence in _SENTENCE_END.split(text) for piece in halves(sentence) if piece]
