"""ROUGE (Lin 2004), from the library rouge-score, for text in any script."""

import statistics
from collections.abc import Sequence

import regex

NAMES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(
    rf"[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{Nd}}]--[{_UNSPACED}]]+", regex.V1
)


class _Words:
    """The library's own words on ASCII. It would delete every other letter."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def rouge(summaries: Sequence[str], references: Sequence[Sequence[str | None]]) -> dict[str, float]:
    """Return each of `NAMES`: the mean F-measure in percent, without stemming.

    `references` has one list for each writer. A summary counts against the one that suits it best.
    """
    from rouge_score.rouge_scorer import RougeScorer  # It takes half a second to import.

    scorer = RougeScorer(list(NAMES), tokenizer=_Words())
    scores = [
        scorer.score_multi([each for each in wanted if each is not None], summary)
        for summary, *wanted in zip(summaries, *references, strict=True)
    ]
    return {name: 100 * statistics.fmean(each[name].fmeasure for each in scores) for name in NAMES}
