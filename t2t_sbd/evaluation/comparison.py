"""What a score alone does not tell: significance, sentence length, and which end goes wrong."""

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from t2t_sbd.evaluation.metrics import default_tokenizer, make_bleu

Lines = Sequence[str]

EDGE_WORDS = 4
_LENGTH_BOUNDS = (10, 20, 30, 40, 50)


class LengthGroup(NamedTuple):
    """The score of the sentences whose sources have some range of lengths."""

    lengths: str
    """The range, such as "11-20"."""
    sentences: int
    bleu: float


def summarize(translations: Lines, references: Sequence[Lines], bleu: BLEU) -> dict[str, Any]:
    """Return BLEU and chrF with their signatures, and the accuracy at both ends."""
    chrf = CHRF(lowercase=bleu.lowercase)
    score = bleu.corpus_score(translations, references)
    return {
        "bleu": score.score,
        "details": str(score),
        "signature": str(bleu.get_signature()),
        "chrf": chrf.corpus_score(translations, references).score,
        "chrf_signature": str(chrf.get_signature()),
        "first_words": edge_accuracy(translations, references[0], bleu, from_the_end=False),
        "last_words": edge_accuracy(translations, references[0], bleu, from_the_end=True),
    }


def edge_accuracy(translations: Lines, references: Lines, bleu: BLEU, from_the_end: bool) -> float:
    """Return the percentage of the references' first or last words that stand in the same place.

    Punctuation is left out, or the full stop would make every ending look right.
    """

    def edge(text: str) -> list[str]:
        tokens = bleu.tokenizer(text.lower() if bleu.lowercase else text).split()
        words = [token for token in tokens if any(map(str.isalnum, token))]
        return (words[::-1] if from_the_end else words)[:EDGE_WORDS]

    right = total = 0
    for found, wanted in zip(map(edge, translations), map(edge, references), strict=True):
        right += sum(a == b for a, b in zip(found, wanted, strict=False))
        total += len(wanted)
    return 100 * right / max(1, total)


def paired_bootstrap(
    translations: Lines, baseline: Lines, references: Sequence[Lines], bleu: BLEU
) -> float:
    """Return sacreBLEU's p-value, from 1,000 resamples, that the two differ only by chance."""
    if list(translations) == list(baseline):
        return 1.0  # its test, which counts only larger differences, would call this significant
    systems = [("baseline", baseline), ("system", translations)]
    _, results = PairedTest(systems, {"BLEU": bleu}, references, test_type="bs")()
    system: Any = results["BLEU"][1]
    return system.p_value


def by_source_length(
    translations: Lines, references: Sequence[Lines], sources: Lines, bleu: BLEU
) -> list[LengthGroup]:
    """Return BLEU by the source's length in words or, in a script with no spaces, characters."""
    tokenize = default_tokenizer(sources)
    split = make_bleu("none" if tokenize == "13a" else tokenize).tokenizer
    rows: dict[int, list[int]] = {}
    for row, source in enumerate(sources):
        group = bisect.bisect_left(_LENGTH_BOUNDS, len(split(source).split()))
        rows.setdefault(group, []).append(row)
    names = [f"{bound - 9}-{bound}" for bound in _LENGTH_BOUNDS] + [f">{_LENGTH_BOUNDS[-1]}"]
    groups = []
    for group, chosen in sorted(rows.items()):
        system, *wanted = ([lines[row] for row in chosen] for lines in (translations, *references))
        groups.append(
            LengthGroup(names[group], len(chosen), bleu.corpus_score(system, wanted).score)
        )
    return groups
