"""BLEU, which is always sacreBLEU's."""

import functools
import re
from collections.abc import Sequence

from sacrebleu.metrics import BLEU

from t2t_sbd.data.moses import moses_tokenize
from t2t_sbd.errors import unknown_name

_TOKENIZERS = ("13a", "intl", "zh", "none")

_HAN = re.compile("[\u3400-\u9fff]")


def default_tokenizer(references: Sequence[str]) -> str:
    """Return zh for Chinese, which has no spaces to split at, and otherwise 13a."""
    text = "".join(references)
    return "zh" if 5 * len(_HAN.findall(text)) > len(text) else "13a"


def make_bleu(tokenize: str, lowercase: bool = False) -> BLEU:
    """Return the metric. Under "moses-<language>" it is multi-bleu.perl's, after Moses."""
    moses = re.fullmatch(r"moses-([a-z]{2,3})", tokenize)
    if not moses and tokenize not in _TOKENIZERS:
        raise unknown_name("tokenizer", tokenize, [*_TOKENIZERS, "moses-de"])
    # force: text that is already tokenised is the user's choice, and needs no warning each time.
    bleu = BLEU(tokenize="none" if moses else tokenize, lowercase=lowercase, force=True)
    if moses:
        bleu.tokenizer = functools.partial(moses_tokenize, language=moses[1])
        bleu.tokenizer_signature = tokenize
    return bleu
