"""Translation from Python. The decoder command and the trainer's validation use it too."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tensorflow as tf

from t2t_sbd.data.batch import pad
from t2t_sbd.data.lines import compose
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation, join_parts
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.decoding.search import Search, Searchable
from t2t_sbd.decoding.text import check_text, split_to_fit, tidy
from t2t_sbd.errors import UserError
from t2t_sbd.lanes import LANES
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.tokens import EOS

MAX_SCORED_PIECES = 2048
_SCORED_TOKENS = 2048  # in one batch; their logits are all in memory
_IDS = tf.TensorSpec([None, None], tf.int32)


class Translator:
    """A model, its vocabulary and search settings.

    >>> Translator.load("t2t_runs/my-run", beam_size=5).translate(["A dog runs."])
    """

    def __init__(self, model: Searchable, vocabulary: Vocabulary, options: DecodeOptions) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self.options = options
        search = Search(model, options, vocabulary.blank)
        self._search = tf.function(search, input_signature=[_IDS], autograph=False)
        self._continue = tf.function(search, input_signature=[_IDS] * 2, autograph=False)
        self._log_probs = tf.function(
            functools.partial(token_log_probs, model), input_signature=[_IDS] * 2, autograph=False
        )

    @staticmethod
    def load(
        run_folder: str | Path,
        checkpoint_path: str | Path | None = None,
        *,
        ensemble: Sequence[str | Path] = (),
        rerank_with: str | Path | None = None,
        **options: Any,
    ) -> "Translator":
        """Opens a run at its best checkpoint.

        Args:
            ensemble: more runs with the same vocabulary, whose probabilities are averaged in.
            rerank_with: a run with a right-to-left decoder; an SBD run may name itself.
            options: the keys of --decode_hparams.
        """
        from t2t_sbd.decoding.opening import open_translator

        if isinstance(ensemble, str):
            raise UserError("ensemble must be a list of run folders, not one string.")
        others = [RunFolder(path) for path in ensemble]
        second = RunFolder(rerank_with) if rerank_with else None
        return open_translator(RunFolder(run_folder), checkpoint_path, others, second, options)

    def translate(self, texts: Iterable[str], prefixes: Iterable[str] | None = None) -> list[str]:
        """One translation for each text, in order. A blank text gives an empty one.

        With `prefixes`, each translation begins with its own; an empty one forces nothing.
        """
        return [best.text for best, *_ in self.search(texts, prefixes)]

    def search(
        self, texts: Iterable[str], prefixes: Iterable[str] | None = None
    ) -> list[list[Translation]]:
        """Each text's best translation with its score; under `return_beams`, all, best first."""
        parts = [self._parts(text) for text in self._sources(texts, "texts")]
        starts = [""] * len(parts) if prefixes is None else _checked(prefixes, "prefixes")
        if len(starts) != len(parts):
            raise UserError(f"There are {len(parts)} texts but {len(starts)} prefixes.")
        jobs = [
            (part, "" if index else start)
            for text, start in zip(parts, starts, strict=True)
            for index, part in enumerate(text)
        ]
        found = iter(self._search_parts([job[0] for job in jobs], [job[1] for job in jobs]))
        return [join_parts([next(found) for _ in text]) for text in parts]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore]:
        """How likely the model finds each given translation."""
        sides = [self._sources(sources, "sources"), _checked(targets, "targets")]
        if len(sides[0]) != len(sides[1]):
            raise UserError(f"There are {len(sides[0])} sources but {len(sides[1])} targets.")
        source, target = ([[*ids, EOS] for ids in self.vocabulary.encode(s)] for s in sides)
        lengths = [max(len(s), len(t)) for s, t in zip(source, target, strict=True)]
        if max(lengths, default=0) > MAX_SCORED_PIECES:
            raise UserError(
                f"Pair {lengths.index(max(lengths)) + 1} has {max(lengths)} pieces on a side; "
                f"at most {MAX_SCORED_PIECES} can be scored."
            )
        scores = {}
        batches = list(_batches(lengths, rows=len(lengths), tokens=_SCORED_TOKENS))
        for rows, log_probs in _in_lanes(self._log_probs, batches, source, target):
            for row, value in zip(rows, log_probs.numpy().sum(axis=1), strict=True):
                tokens = len(target[row])
                score = float(value) / self.options.length_penalty(tokens)
                scores[row] = PairScore(float(value), tokens, score)
        return [scores[row] for row in range(len(lengths))]

    def _sources(self, texts: Iterable[str], name: str) -> list[str]:
        plain = dict.fromkeys(map(ord, self.vocabulary.strange_spaces), " ")
        return [text.translate(plain) for text in _checked(texts, name)]

    def _parts(self, text: str) -> list[str]:
        """The sources to search for one text: none if it is blank, several if it is over-long."""

        def fits(part: str) -> bool:
            return len(self.vocabulary.encode([part])[0]) < self.options.max_input_size

        return [] if not text else [text] if fits(text) else split_to_fit(text, fits)

    def _search_parts(
        self, texts: Sequence[str], prefixes: Sequence[str]
    ) -> list[list[Translation]]:
        sources = [[*ids, EOS] for ids in self.vocabulary.encode(texts)]
        function, sides = self._search, [sources]
        if any(prefixes):
            function, sides = self._continue, [sources, self.vocabulary.encode(prefixes)]
            if max(map(len, sides[1])) >= self.options.max_input_size:
                raise UserError(f"A prefix has over {self.options.max_input_size - 1} pieces.")
        wanted = self.options.beam_size if self.options.return_beams else 1
        results = {}
        lengths = [len(ids) for ids in sources]
        batches = list(_batches(lengths, self.options.batch_size, self.options.batch_tokens))
        for rows, hypotheses in _in_lanes(function, batches, *sides):
            found = [x.numpy()[:, :wanted] for x in hypotheses]
            for row, ids, lengths, scores, ended in zip(rows, *found, strict=True):
                texts = self.vocabulary.decode([i[:n] for i, n in zip(ids, lengths, strict=True)])
                beams = [
                    Translation(tidy(text), float(score), not end)
                    for text, score, end in zip(texts, scores, ended, strict=True)
                ]
                results[row] = beams[:1] + [beam for beam in beams[1:] if beam.score > -math.inf]
        return [results[row] for row in range(len(sources))]


def _checked(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str):
        raise UserError(f"{name} must be a list of strings, not one string.")
    texts = list(texts)
    for index, text in enumerate(texts):
        check_text(text, f"{name}[{index}]")
    return [compose(text.strip()) for text in texts]


def _batches(lengths: Sequence[int], rows: int, tokens: int) -> Iterator[list[int]]:
    """Indices in batches of similar length, longest first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = int(max(1, min(rows, tokens / lengths[order[start]])))
        yield order[start : start + size]
        start += size


def _in_lanes(function: Any, batches: list[list[int]], *sides: Sequence[Sequence[int]]) -> Any:
    """Each batch of indices with what a tf.function gives for those rows of the sides."""

    def call(rows: list[int]) -> Any:
        return function(*(pad([side[row] for row in rows]) for side in sides))

    function.get_concrete_function()  # traced here, not by two lanes at once
    with ThreadPoolExecutor(LANES) as lanes:
        try:
            return list(zip(batches, lanes.map(call, batches), strict=True))
        except tf.errors.ResourceExhaustedError:
            raise UserError(
                "Translation ran out of memory. Lower batch_size or, if a trainer holds the GPU, "
                "set CUDA_VISIBLE_DEVICES= to use the CPU."
            ) from None
