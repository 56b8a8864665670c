"""What the text pipeline gains and costs, for one run and one test set.

python -m benchmarks.text RUN SOURCE REFERENCE [--only PART ...]
"""

import argparse
import itertools
import random
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import sacrebleu

import t2t_sbd
from t2t_sbd.data.sentence_files import read_pairs

Lines = Sequence[str]


def _bleu(lines: Lines, references: Lines, lowercase: bool = False) -> float:
    return sacrebleu.corpus_bleu(lines, [references], lowercase=lowercase, force=True).score


def forms(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """BLEU of the same sentences written in other ways, with and without the pipeline."""

    def threes(lines: Lines) -> list[str]:
        return [" ".join(lines[start : start + 3]) for start in range(0, len(lines), 3)]

    print("| input | BLEU | the same sentences sent plainly | with `process_text=False` |")
    print("|---|---|---|---|")
    translators = [run.translator(process_text=flag) for flag in (True, False)]
    plain = translators[0].translate(sources)
    rows = {
        "one sentence a line": (sources, plain, references, False),
        "three sentences a line": (threes(sources), threes(plain), threes(references), False),
        "UPPER CASE, uncased": ([line.upper() for line in sources], plain, references, True),
        "Title Case, uncased": ([_title(line) for line in sources], plain, references, True),
    }
    for name, (given, expected, wanted, uncased) in rows.items():
        ours, raw = (_bleu(each.translate(given), wanted, uncased) for each in translators)
        print(f"| {name} | {ours:.2f} | {_bleu(expected, wanted, uncased):.2f} | {raw:.2f} |")


def _title(line: str) -> str:
    return " ".join(word[:1].upper() + word[1:] for word in line.split(" "))


def glossary(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """BLEU with terms that are the references' own: words that are always linked to the same."""
    from t2t_sbd.data.word_links import word_links

    pairs = list(zip(sources, references, strict=True))
    candidates = {
        source[slice(*link.source)]: target[slice(*link.target)]
        for (source, target), links in zip(pairs, word_links(pairs, run.vocabulary), strict=True)
        for link in links
    }

    def users(term: str) -> list[int]:
        return [i for i, line in enumerate(sources) if _has_word(line.lower(), term.lower())]

    terms = {
        term: target
        for term, target in candidates.items()
        if len(term) > 3 and all(_has_word(references[i], target) for i in users(term))
    }
    with_terms, without = run.translate(sources, glossary=terms), run.translate(sources)
    uses = [(i, terms[t]) for t in terms for i in users(t) if _has_word(sources[i], t)]
    used = [sum(target in lines[i] for i, target in uses) for lines in (with_terms, without)]
    print(
        f"{len(terms)} terms occur {len(uses)} times. With the glossary {used[0]} are used and "
        f"BLEU is {_bleu(with_terms, references):.2f}; without it, {used[1]} and "
        f"{_bleu(without, references):.2f}."
    )


def _has_word(line: str, word: str) -> bool:
    return word in line and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", line))


def tags(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """How often tags around a word end up around the word that the reference has for it."""
    from t2t_sbd.data.word_links import word_links

    pairs, generator = list(zip(sources, references, strict=True)), random.Random(0)
    tagged, wanted = [], []
    for (source, target), links in zip(pairs, word_links(pairs, run.vocabulary), strict=True):
        if links:
            (start, end), theirs = generator.choice(links)
            tagged.append(f"{source[:start]}<b>{source[start:end]}</b>{source[end:]}")
            wanted.append(target[slice(*theirs)])
    found = [
        (word, line)
        for word, line in zip(wanted, run.translate(tagged), strict=True)
        if _has_word(re.sub("</?b>", "", line), word)
    ]
    right = sum(f"<b>{word}</b>" in line for word, line in found)
    print(f"Of {len(found)} translations with the expected word, {right} have the tags around it.")


def mbr(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """BLEU, chrF and time of choosing by agreement."""
    print("| search | BLEU | chrF | time |\n|---|---|---|---|")
    searches = [{}, {"mbr": True}, {"beam_size": 16}, {"beam_size": 16, "mbr": True}]
    searches.append({"beam_size": 16, "mbr": True, "sampling_temp": 0.5})
    times = []
    for options in searches:
        translator = run.translator(**options)
        translator.translate(sources[:2])
        start = time.process_time()
        lines = translator.translate(sources)
        times.append(time.process_time() - start)
        name = ",".join(f"{key}={value}" for key, value in options.items()) or "default"
        chrf = sacrebleu.corpus_chrf(lines, [references]).score
        bleu = _bleu(lines, references)
        print(f"| `{name}` | {bleu:.1f} | {chrf:.1f} | {times[-1] / times[0]:.1f} |")


def speed(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """The time with the pipeline over that without, in alternation."""
    translators = [run.translator(process_text=flag) for flag in (True, False)]
    work = {"all in one call": [sources], "one sentence a call": [[s] for s in sources[:50]]}
    for name, calls in work.items():
        seconds = []
        for translator in translators * 8:
            start = time.perf_counter()
            for texts in calls:
                translator.translate(texts)
            seconds.append(time.perf_counter() - start)
        ratio = statistics.median(a / b for a, b in zip(seconds[2::2], seconds[3::2], strict=True))
        print(f"{name}: {ratio:.2f} times the {statistics.median(seconds[3::2]):.2f} s without it")


def boundaries(run: t2t_sbd.Run, sources: Lines, references: Lines) -> None:
    """The splitter on each side's lines, joined five to a paragraph. It does not use the run."""
    import tensorflow as tf

    from t2t_sbd.text.sentences import split_sentences

    for side, lines in [("source", sources), ("reference", references)]:
        space = " " * (sum(line.count(" ") for line in lines) > 5 * len(lines))
        groups = [
            [line.strip() + space for line in lines[i : i + 5]] for i in range(0, len(lines), 5)
        ]
        texts = tf.constant(["".join(group) for group in groups])
        found = [
            part.decode() for part in split_sentences(texts, tf.zeros(len(groups), bool))[0].numpy()
        ]
        cuts = set(itertools.accumulate(map(len, found)))
        flat = [line for group in groups for line in group]
        ends = list(zip(itertools.accumulate(map(len, flat)), flat, strict=True))
        inner = [end for index, end in enumerate(ends[:-1]) if index % 5 < 4]
        marked = [end for end, line in inner if re.search(r"[.!?…。！？]\W*$", line)]
        print(
            f"{side}: {len(cuts.intersection(marked)) / len(marked):.1%} of the {len(marked)} "
            f"boundaries with a mark are found ({len(inner) - len(marked)} have none), and "
            f"{len(cuts - {end for end, _ in ends}) / len(inner):.1%} as many cuts are in a line"
        )


def main() -> None:
    parts = {part.__name__: part for part in (forms, glossary, tags, mbr, speed, boundaries)}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    sources, references = zip(*read_pairs(given.source, given.reference), strict=True)
    for name in given.only:
        parts[name](t2t_sbd.Run(given.run), sources, references)


if __name__ == "__main__":
    main()
