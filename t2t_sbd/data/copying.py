"""Examples that teach a model to copy placeholders and numbers, made from its own corpus."""

import random
from collections.abc import Sequence

import tensorflow as tf

from t2t_sbd.data.batching import Extra, encoded, sample_pairs
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.word_links import Link, word_links
from t2t_sbd.text.parts import Parts
from t2t_sbd.text.patterns import PLACEHOLDERS
from t2t_sbd.text.spans import CODES

_SAMPLED_PAIRS = 20_000
_FORMS = {"\0": 10, "\0{}\0": 4, "{} \0": 1, "#": 5}
"""What linked words become, and how often: a placeholder; the words between two, as between tags;
the words and one, as with an emoji; or a number."""


def copy_examples(data: PreparedData, share: float, seed: int) -> list[Extra]:
    """Return two pools of pairs with placeholders, in the form that the text pipeline gives.

    In the first, of which there are `share` for each real pair, a few words are changed in the same
    way on both sides. The second has the corpus's own tags and the like, as often as it has them.
    """
    vocabulary = data.vocabulary
    sides = zip(*sample_pairs(data, _SAMPLED_PAIRS), strict=True)
    sources, targets = (vocabulary.decode([ids[:-1] for ids in side]) for side in sides)
    pairs, generator = list(zip(sources, targets, strict=True)), random.Random(seed)
    changed = [
        _change(pair, links, generator)
        for pair, links in zip(pairs, word_links(pairs, vocabulary), strict=True)
        if links
    ]
    coded = list(filter(None, map(_with_placeholders, _cut(sources), _cut(targets))))
    return [
        Extra(encoded(changed, vocabulary), share),
        Extra(encoded(coded, vocabulary), len(coded) / len(pairs)),
    ]


def _cut(texts: Sequence[str]) -> list[list[str]]:
    """Return each text's parts, of which every second is a code."""
    parts = Parts.of(tf.constant(texts), CODES)
    found: list[list[str]] = [[] for _ in texts]
    for value, row in zip(parts.values.numpy(), parts.rows.numpy().tolist(), strict=True):
        found[row].append(value.decode())
    return found


def _with_placeholders(source: list[str], target: list[str]) -> Pair | None:
    """Number the codes in the source's order, if it has a few and the target has the same."""
    codes: list[str | None] = [*source[1::2]]
    if not 0 < len(codes) <= len(PLACEHOLDERS) or sorted(source[1::2]) != sorted(target[1::2]):
        return None
    source[1::2] = PLACEHOLDERS[: len(codes)]
    for place in range(1, len(target), 2):
        number = codes.index(target[place])
        target[place], codes[number] = PLACEHOLDERS[number], None
    return "".join(source), "".join(target)


def _change(pair: Sequence[str], links: list[Link], generator: random.Random) -> Pair:
    count = min(len(links), generator.choice([1, 1, 1, 2, 2, 3, 4]))
    chosen = sorted(generator.sample(links, count))
    # They are numbered as the pipeline does, but at times from later on, so that all are learnt.
    spare = len(PLACEHOLDERS) - 2 * count
    unused = iter(PLACEHOLDERS[generator.randint(0, spare + 1) * (generator.random() < 0.3) :] * 2)
    forms = []
    for form in generator.choices(list(_FORMS), list(_FORMS.values()), k=count):
        forms.append("".join(next(unused) if c == "\0" else c for c in form))
        forms[-1] = forms[-1].replace("#", _number(generator))
    texts = []
    for side, text in enumerate(pair):
        for (start, end), form in sorted(zip([link[side] for link in chosen], forms, strict=True))[
            ::-1
        ]:
            text = text[:start] + form.format(text[start:end]) + text[end:]
        texts.append(text)
    return texts[0], texts[1]


def _number(generator: random.Random) -> str:
    digits = str(generator.randrange(10 ** generator.randint(2, 5)))
    if generator.random() < 0.2:
        return f"{digits}{generator.choice('.,:')}{generator.randrange(100):02}"
    return digits
