"""BLEU, which is always sacreBLEU's."""

import re
from collections.abc import Sequence

from sacrebleu.metrics import BLEU

TOKENIZERS = ("13a", "intl", "zh", "none")

_HAN = re.compile("[\u3400-\u9fff]")


def default_tokenizer(references: Sequence[str]) -> str:
    """zh for Chinese, which has no spaces to split at; otherwise 13a."""
    text = "".join(references)
    return "zh" if 5 * len(_HAN.findall(text)) > len(text) else "13a"


def make_bleu(tokenize: str, lowercase: bool = False) -> BLEU:
    # force: text that is already tokenised is the user's choice, and needs no warning each time.
    return BLEU(tokenize=tokenize, lowercase=lowercase, force=True)
