"""The patterns that several steps share."""

SPACE = r"[\t-\r\x1c-\x20\x85\p{Z}]"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Between brackets: the scripts that put no spaces between words."""
_LETTER = rf"[^\P{{L}}{UNSPACED}]"
WORD = rf"{_LETTER}(?:{_LETTER}|\p{{M}})*|[{UNSPACED}]\p{{M}}*"
"""Letters, or one character of a script without spaces."""

TAG = r"</?[A-Za-z][\w:.-]*(?:\s[^<>]*)?/?>|</?\d+/?>|<[!?][^<>]*>"
_PICTURE = r"\x{1f000}-\x{1faff}\x{2300}-\x{23ff}\x{2600}-\x{27bf}\x{2b00}-\x{2bff}"
EMOJI = (
    rf"(?:[{_PICTURE}]|[\p{{S}}\p{{P}}]\x{{fe0f}}|[0-9#*]\x{{fe0f}}?\x{{20e3}})"
    rf"[{_PICTURE}\x{{200d}}\x{{20e3}}\x{{fe0e}}\x{{fe0f}}\x{{e0020}}-\x{{e007f}}]*"
)

PLACEHOLDERS = "\x01\x02\x03\x04\x05\x06\x07\x08"
"""What a model sees in place of protected spans: byte pieces that no clean text has."""
