"""Reading characters that look alike, or show nothing, as those that the model has learnt."""

import itertools
import unicodedata
from collections.abc import Set

import tensorflow as tf
import tensorflow_text

from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import Parts, escaped, join, put, remove
from t2t_sbd.text.patterns import SPACE

_INVISIBLE = (
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\x{34f}\x{61c}\x{200b}\x{200e}\x{200f}"
    r"\x{202a}-\x{202e}\x{2060}-\x{206f}\x{feff}]"
)
_JOINING = "".join(
    rf"\p{{{script}}}"
    for script in (
        *(
            "Arabic",
            "Syriac",
            "Mongolian",
            "Devanagari",
            "Bengali",
            "Gurmukhi",
            "Gujarati",
            "Oriya",
        ),
        *("Tamil", "Telugu", "Kannada", "Malayalam", "Sinhala", "Myanmar", "Khmer"),
    )
)
_IDLE_JOINERS = rf"(^|[^{_JOINING}\x{{64b}}-\x{{655}}\x{{200c}}\x{{200d}}])[\x{{200c}}\x{{200d}}]+"

_TYPOGRAPHY = {
    **dict.fromkeys("‘’‚‛ʼ′´", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    **dict.fromkeys("\xa0\u202f\u3000", " "),
    "…": "...",
}
"""A joint vocabulary may have these from the target side, so the source's habits decide."""
_STROKED = dict(zip("łŁøØđĐħıœŒæÆ", [*"lLoOdDhi", "oe", "Oe", "ae", "Ae"], strict=True))


def visible(texts: tf.Tensor) -> tf.Tensor:
    """Return valid UTF-8 in NFC, without invisible characters, and with no line break but LF."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
    texts = tensorflow_text.normalize_utf8(remove(texts, _INVISIBLE), "NFC")
    odd_break = r"[\v\f\x1c-\x1f\x85\x{2028}\x{2029}]|\r+([^\r\n]|$)"
    return remove(tf.strings.regex_replace(texts, odd_break, r" \1"), f"^{SPACE}+|{SPACE}+$")


class Cleaner:
    """Maps each character that a model lacks to the nearest that it has, and evens out spaces."""

    def __init__(self, alphabet: Set[str], habits: Habits) -> None:
        known = {*alphabet, *map(chr, range(0x20, 0x7F))}
        forms = {c: plain for c, plain in _TYPOGRAPHY.items() if c not in habits.characters}
        if "’" in habits.characters and "'" not in habits.characters:
            forms |= dict.fromkeys("'‘ʼ′´", "’")
        for character in map(chr, itertools.chain(range(0x10000), range(0x1D400, 0x1D800))):
            if character not in known and (form := _nearest(character, known)):
                forms.setdefault(character, form)
        self.mapped = frozenset(forms)
        self._codes = sorted(map(ord, forms))
        self._forms = [forms[chr(code)] for code in self._codes]

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        """Clean texts from which emoji, whose joiners matter, have been taken out."""
        texts = remove(tf.strings.regex_replace(texts, _IDLE_JOINERS, r"\1"), r"[\x{fe0e}\x{fe0f}]")
        parts = Parts.of(texts, f"[{escaped(self.mapped)}]")
        at = parts.matches
        _, codes = tf.raw_ops.UnicodeDecode(
            input=tf.gather(parts.values, at), input_encoding="UTF-8"
        )
        forms = tf.gather(self._forms, tf.searchsorted(self._codes, codes))
        texts = join(put(parts.values, at, forms), parts.rows, tf.size(texts))
        return tf.strings.regex_replace(texts, rf"{SPACE}{{2,}}|[\t\n\r]", " ")


def _nearest(character: str, known: Set[str]) -> str:
    """Return a compatibility form, or the letter with fewer accents. "1½" must not become 11/2."""
    if not (character in _STROKED or unicodedata.decomposition(character)):
        return ""
    if unicodedata.category(character) in ("No", "So", "Sk", "Sc", "Mn"):
        return ""
    letters = _STROKED.get(character) or unicodedata.normalize("NFKD", character)
    while not set(form := unicodedata.normalize("NFC", letters)) <= known:
        if not "\u0300" <= letters[-1] <= "\u036f":
            return ""
        letters = letters[:-1]
    return form
