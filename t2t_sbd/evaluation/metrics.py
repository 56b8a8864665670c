"""BLEU, which is always sacreBLEU's."""

import functools
from collections.abc import Sequence

import regex
from sacrebleu.metrics import BLEU

from t2t_sbd.data.moses import moses_tokenize
from t2t_sbd.errors import UserError, unknown_name

_HAN = regex.compile(r"\p{Han}")
_OTHER_UNSPACED = regex.compile(
    r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)


def default_tokenizer(references: Sequence[str]) -> str:
    """Return zh for Chinese, char for other scripts with no spaces to split at, or else 13a."""
    text = "".join(references)
    han, other = (len(script.findall(text)) for script in (_HAN, _OTHER_UNSPACED))
    if 5 * (han + other) <= len(text):
        return "13a"
    return "char" if 10 * other > han else "zh"


def make_bleu(tokenize: str, lowercase: bool = False) -> BLEU:
    """Return the metric. Under "moses-<language>" it is multi-bleu.perl's, after Moses."""
    moses = regex.fullmatch(r"moses-([a-z]{2,3})", tokenize)
    if not moses and tokenize not in BLEU.TOKENIZERS:
        raise unknown_name("tokenizer", tokenize, [*BLEU.TOKENIZERS, "moses-de"])
    try:
        # force: text that is already tokenised is the user's choice, and needs no warning.
        bleu = BLEU(tokenize="none" if moses else tokenize, lowercase=lowercase, force=True)
    except (RuntimeError, OSError) as error:
        if tokenize.endswith("-mecab"):
            need = f"MeCab. Install sacrebleu[{tokenize.removesuffix('-mecab')}]"
        else:
            need = f"a model that sacreBLEU could not fetch or read ({error}). Try again online"
        raise UserError(f"The tokenizer {tokenize} needs {need}, or choose char.") from None
    if moses:
        bleu.tokenizer = functools.partial(moses_tokenize, language=moses[1])
        bleu.tokenizer_signature = tokenize
    return bleu
