"""What both implementations of .subwords share: which characters are letters, and the escapes."""

import functools
import importlib.resources
import re

ESCAPE = r"\\u|\\\\|\\[0-9]+;"
UNDECODABLE = "\u3013"
"""Stands for an escape that names no character."""


@functools.cache
def letter_ranges() -> list[tuple[int, int]]:
    """Return letters and digits as Python 3.7, the last to run tensor2tensor, knew them."""
    table = importlib.resources.files(__package__).joinpath("letters.txt").read_text("ascii")
    return [(int(a, 16), int(b, 16)) for a, b in re.findall(r"(\w+)-(\w+)", table)]
