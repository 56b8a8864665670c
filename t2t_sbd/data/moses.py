"""Moses tokenisation, on which the older benchmarks are defined."""

import functools
import re
from typing import Any


def moses_tokenize(text: str, language: str) -> str:
    """Tokenise as today's tokenizer.perl does by default: with escapes, and hyphens left alone."""
    tokens = _tokenizer(language).tokenize(text, return_str=True)
    # sacremoses ports an older Moses, which left the full stop on an abbreviation that ends a line.
    return re.sub(r"(?<=[^ .])\.$", " .", tokens)


@functools.cache
def _tokenizer(language: str) -> Any:
    import sacremoses

    return sacremoses.MosesTokenizer(language)
