"""tensor2tensor's greedy and beam search, and sampling, in TensorFlow ops that any server has.

Two things differ from the usual beam search, and neither changes a result:

- The cache is never reordered. It keeps the keys of all of a sentence's beams from all steps, and
  each beam carries a bias, its lineage, that shows it those of its own ancestors. Only what a
  model marks as `PerBeam` follows the hypotheses.
- Each sentence has its own step limit and stopping test, and leaves the batch when it is done. So
  its translation does not depend on its neighbours.

On a GPU, only the model and the choice of each sentence's few best tokens run there. The host keeps
the hypotheses, and so waits for the device once a step.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from t2t_sbd.decoding import proposals
from t2t_sbd.decoding.constraints import Constraints
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.proposals import IMPOSSIBLE, Candidates
from t2t_sbd.decoding.pruning import prune
from t2t_sbd.errors import UserError
from t2t_sbd.layers.beams import map_per_beam
from t2t_sbd.layers.context import Context, Searching
from t2t_sbd.layers.kernels import growing_loop, here, on_host
from t2t_sbd.layers.order import HIDDEN
from t2t_sbd.models.base import Searchable
from t2t_sbd.tokens import EOS, PAD

_LENGTH_MULTIPLE = 4  # of sources, since oneDNN compiles the encoder's kernels for each shape


class Hypotheses(NamedTuple):
    """Each sentence's hypotheses, best first. A missing one scores -inf."""

    ids: tf.Tensor  # [batch, beam, length], in reading order, without EOS, then PAD
    lengths: tf.Tensor  # [batch, beam]
    scores: tf.Tensor  # [batch, beam]
    ended: tf.Tensor  # [batch, beam]; False if it ran into the step limit

    def updated(self, rows: tf.Tensor, new: "Hypotheses") -> "Hypotheses":
        """Return these with others in some rows, whose ids may be shorter."""
        room = tf.shape(self.ids)[2] - tf.shape(new.ids)[2]
        new = new._replace(ids=tf.pad(new.ids, [[0, 0], [0, 0], [0, room]]))
        with on_host():  # A GPU has no kernel for the truths.
            pairs = zip(self, new, strict=True)
            return Hypotheses(*(tf.tensor_scatter_nd_update(a, rows[:, None], b) for a, b in pairs))


class _Live(NamedTuple):
    ids: tf.Tensor  # [batch, beam, step]
    last: tf.Tensor  # [batch, beam]
    log_probs: tf.Tensor  # [batch, beam]
    visible: tf.Tensor  # [batch, beam], how many of the ids are not blank
    lineage: tf.Tensor  # [batch, beam, step * beam]
    states: tf.Tensor  # [batch, beam, ...], of the constraints


class Rows(NamedTuple):
    """The sentences still being searched. Every tensor's first axis is the batch."""

    index: tf.Tensor  # [batch], in the caller's batch
    limit: tf.Tensor  # [batch], of steps
    done: tf.Tensor  # [batch]
    given: dict[str, tf.Tensor]  # any "prefix" [batch, length], "noise" and "allowance"
    live: _Live
    finished: Hypotheses
    cache: Any


class Search:
    """Maps source ids [batch, length] to Hypotheses. Call it inside a tf.function.

    That function's signature must leave the batch size open: given one, TensorFlow's optimiser
    folds it into the loop, in which the batch shrinks.

    `blank` says for each id whether it is invisible, and so does not count toward `min_length`.
    A prefix [batch, length], padded and without EOS, is how each hypothesis must begin.
    """

    def __init__(
        self,
        model: Searchable,
        options: DecodeOptions,
        blank: Sequence[bool],
        constraints: Constraints | None = None,
    ) -> None:
        self._constraints = constraints
        on_gpu = bool(tf.config.get_visible_devices("GPU"))
        self._context = Context(on_gpu=on_gpu, weights_dtype=options.precision)
        self._model = model
        self._options = options
        self._visible = np.logical_not(blank).astype("int32")
        self._sampling = options.sampling_temp > 0
        self._beam = 1 if self._sampling and not options.return_beams else options.beam_size

    def __call__(self, source: tf.Tensor, prefix: tf.Tensor | None = None) -> Hypotheses:
        assert source.shape[0] is None, "the batch size must not be static"
        if prefix is not None and self._model.right_to_left:
            raise UserError("A right-to-left model writes the start last, so takes no prefix.")
        with on_host():
            padded = tf.pad(source, [[0, 0], [0, -tf.shape(source)[1] % _LENGTH_MULTIPLE]])
        cache = self._model.encode(padded, self._context)
        cache = map_per_beam(lambda x: tf.repeat(x, self._beam, 1), cache)
        context = replace(self._context, search=Searching(self._beam, here(), {}))
        with on_host():
            rows = self._start(source, prefix, cache)
            results = self._nothing(tf.size(rows.index), tf.reduce_max(rows.limit))

        def none_is_done(_: tf.Tensor, rows: Rows) -> tf.Tensor:
            with on_host():
                return ~tf.reduce_any(rows.done)

        def until_some_are_done(step: tf.Tensor, rows: Rows, results: Hypotheses) -> Any:
            step, rows = growing_loop(none_is_done, partial(self._advance, context), step, rows)
            with on_host():
                results, staying = self._retire(step, rows, results), tf.where(~rows.done)[:, 0]
                rest = _some(rows._replace(cache=()), staying)
            return step, rest._replace(cache=_some(rows.cache, staying)), results

        _, _, results = growing_loop(
            lambda _, r, __: tf.size(r.index) > 0,
            until_some_are_done,
            tf.constant(0),
            rows,
            results,
        )
        with on_host():
            return self._in_reading_order(results)

    def _in_reading_order(self, results: Hypotheses) -> Hypotheses:
        ids = results.ids[:, :, : tf.reduce_max(results.lengths)]
        if not (self._model.right_to_left or self._model.two_way):
            return results._replace(ids=ids)
        lengths = results.lengths * tf.cast(self._backward(tf.shape(ids)[0])[:, None], tf.int32)
        flat = tf.reshape(ids, [tf.size(lengths), tf.shape(ids)[2]])
        flat = tf.reverse_sequence(flat, tf.reshape(lengths, [-1]), 1, 0)
        return results._replace(ids=tf.reshape(flat, tf.shape(ids)))

    def _backward(self, batch: tf.Tensor) -> tf.Tensor:
        """Return which of so many rows are written from right to left."""
        return tf.fill([batch], self._model.right_to_left)

    def _start(self, source: tf.Tensor, prefix: tf.Tensor | None, cache: Any) -> Rows:
        batch = tf.shape(source)[0]
        zeros = tf.zeros([batch, self._beam], tf.int32)
        # A beam grows from one hypothesis. Samples are each their own from the start.
        log_probs = [0.0] + [0.0 if self._sampling else IMPOSSIBLE] * (self._beam - 1)
        live = _Live(
            ids=tf.zeros([batch, self._beam, 0], tf.int32),
            last=zeros + PAD,
            log_probs=tf.tile([log_probs], [batch, 1]),
            visible=zeros,
            lineage=tf.zeros([batch, self._beam, 0]),
            states=zeros,
        )
        limit, given = length_limit(_lengths(source), self._options), {}
        if self._constraints:
            given["allowance"] = self._constraints.allowance(source)
            backward = self._backward(batch)
            states = self._constraints.start(source, given["allowance"], self._beam, backward)
            live = live._replace(states=states)
        if prefix is not None:
            limit += _lengths(prefix)
            given["prefix"] = tf.pad(prefix, [[0, 0], [0, 1]])
        if self._sampling:
            steps = tf.reduce_max(limit)
            given["noise"] = proposals.sampling_noise(source, self._beam, steps, self._options.seed)
        return Rows(
            index=tf.range(batch),
            limit=limit,
            done=tf.zeros([batch], tf.bool),
            given=given,
            live=live,
            finished=self._nothing(batch, 0),
            cache=cache,
        )

    def _nothing(self, batch: tf.Tensor, length: Any) -> Hypotheses:
        shape = [batch, self._beam]
        return Hypotheses(
            ids=tf.zeros([*shape, length], tf.int32),
            lengths=tf.zeros(shape, tf.int32),
            scores=tf.fill(shape, IMPOSSIBLE),
            ended=tf.zeros(shape, tf.bool),
        )

    def _advance(self, context: Context, step: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, Rows]:
        """Give every live hypothesis one more token."""
        with on_host():
            lineage = tf.concat([rows.live.lineage, self._new_keys(rows.live.log_probs)], axis=2)
            live = rows.live._replace(lineage=lineage)
        logits, cache = self._model.step(
            live.last, step, live.lineage[:, None], rows.cache, context
        )
        candidates = self._propose(step, logits, live, rows.given)
        with on_host():
            finished = self._finish(step, live, candidates, rows.finished)
            live, parents = self._continue(live, candidates)
            if self._constraints:
                states, allowance = _take(live.states, parents), rows.given["allowance"]
                live = live._replace(states=self._constraints.advance(states, live.last, allowance))
            lookahead = self._options.lookahead
            horizon = tf.minimum(rows.limit, step + 1 + lookahead) if lookahead else rows.limit
            best_live = live.log_probs[:, 0] / self._penalty(horizon)
            to_beat = finished.scores[:, -1 if self._options.return_beams else 0]
            done = (step + 1 >= rows.limit) | self._hopeless(best_live, to_beat)
        cache = map_per_beam(lambda x: _take(x, parents), cache)
        return step + 1, rows._replace(done=done, live=live, finished=finished, cache=cache)

    def _new_keys(self, log_probs: tf.Tensor) -> tf.Tensor:
        """Return the bias [batch, beam, beam] that shows a hypothesis its own key of this step."""
        itself = HIDDEN * (1 - np.eye(self._beam, dtype="float32"))
        return tf.tile(itself[None], [tf.shape(log_probs)[0], 1, 1])

    def _propose(
        self, step: tf.Tensor, logits: tf.Tensor, live: _Live, given: dict[str, tf.Tensor]
    ) -> Candidates:
        """Return the continuations to choose among, over all of a sentence's beams."""

        def forbids(rows: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
            short = tf.gather(tf.reshape(live.visible, [-1, 1]), rows) < self._options.min_length
            if not self._constraints:
                return short & (tokens == EOS)
            states = tf.gather(tf.reshape(live.states, [tf.size(live.visible), -1]), rows)
            return self._constraints.forbids(states, tokens, short)

        so_far = live.log_probs
        if self._sampling:
            noise = given["noise"][:, :, step]
            found = proposals.sampled_continuations(logits, so_far, noise, self._options, forbids)
        else:
            # A beam takes twice its size, so that enough stay live even if half of them end.
            count = self._beam * min(2, self._options.beam_size)
            found = proposals.best_continuations(logits, so_far, count, forbids)
        if "prefix" in given:
            forced = given["prefix"][:, tf.minimum(step, tf.shape(given["prefix"])[1] - 1)]
            found = proposals.force(forced, logits, so_far, found)
        if self._options.prunes:
            last = found.log_probs - _take(so_far, found.parents)
            found = found._replace(
                log_probs=prune(found.log_probs, last, found.parents, self._options)
            )
        return found

    def _finish(
        self, step: tf.Tensor, live: _Live, candidates: Candidates, finished: Hypotheses
    ) -> Hypotheses:
        """Let the candidates that end compete with those that ended before."""
        scores = candidates.log_probs / self._penalty(step + 1)
        scores = tf.where(candidates.tokens == EOS, scores, IMPOSSIBLE)
        scores, kept = tf.math.top_k(tf.concat([finished.scores, scores], axis=1), self._beam)
        ids = tf.concat([finished.ids, _take(live.ids, candidates.parents)], axis=1)
        lengths = tf.concat([finished.lengths, tf.zeros_like(candidates.tokens) + step], axis=1)
        ids = tf.pad(_take(ids, kept), [[0, 0], [0, 0], [0, 1]])
        return Hypotheses(ids, _take(lengths, kept), scores, scores > IMPOSSIBLE)

    def _continue(self, live: _Live, candidates: Candidates) -> tuple[_Live, tf.Tensor]:
        """Return the best of the candidates that do not end, and their parents [batch, beam]."""
        log_probs = tf.where(candidates.tokens == EOS, IMPOSSIBLE, candidates.log_probs)
        log_probs, kept = tf.math.top_k(log_probs, self._beam)
        parents, tokens = _take(candidates.parents, kept), _take(candidates.tokens, kept)
        live = _Live(
            ids=tf.concat([_take(live.ids, parents), tokens[:, :, None]], axis=2),
            last=tokens,
            log_probs=log_probs,
            visible=_take(live.visible, parents) + tf.gather(self._visible, tokens),
            lineage=_take(live.lineage, parents),
            states=live.states,
        )
        return live, parents

    def _hopeless(self, best_live: tf.Tensor, to_beat: tf.Tensor) -> tf.Tensor:
        """Return which rows are done, given each one's score if it reached the horizon for free."""
        return best_live <= to_beat

    def _penalty(self, length: tf.Tensor) -> tf.Tensor:
        return self._options.length_penalty(tf.cast(length, tf.float32))

    def _retire(self, step: tf.Tensor, rows: Rows, results: Hypotheses) -> Hypotheses:
        """Return the results with those of the sentences that are done."""
        finished, live = rows.finished, rows.live
        # With nothing finished at the limit, the live hypotheses stand in, without the penalty.
        cut = Hypotheses(live.ids, tf.zeros_like(live.last) + step, live.log_probs, finished.ended)
        some = finished.ended[:, :1]
        outcome = Hypotheses(
            tf.where(some[:, :, None], finished.ids, cut.ids),
            *(tf.where(some, a, b) for a, b in zip(finished[1:], cut[1:], strict=True)),
        )
        leaving = tf.where(rows.done)[:, 0]
        return results.updated(tf.gather(rows.index, leaving), _some(outcome, leaving))


def length_limit(source_lengths: tf.Tensor, options: DecodeOptions) -> tf.Tensor:
    """Return the most steps that search takes for sources of these int32 lengths."""
    scaled = tf.math.ceil(options.length_ratio * tf.cast(source_lengths, tf.float32))
    return tf.cast(scaled, tf.int32) + options.extra_length


def _lengths(ids: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(ids != PAD, tf.int32), axis=1)


def _some(tensors: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), tensors)


def _take(values: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Return values [batch, n, ...] at chosen [batch, k], as [batch, k, ...]."""
    return tf.gather(values, chosen, axis=1, batch_dims=1)
