"""Projection, cross-entropy and the divergences between predictions, with their own gradient.

The logits [tokens, vocab] of a real batch take a gigabyte, and autodiff keeps several of them.
Here they exist for one chunk of tokens at a time, and only a softmax ever reads them.

With E the output matrix, h a state, p = softmax(h E') and q the smoothed label, let m = p E and
c = q E, the mean rows of E under each. Then all that is needed has the size of the states:

    log Z             = h . E[label] - log p[label]
    cross-entropy     = log Z - h . c                       gradient in h:   m - c
    KL(p_t || p_s)    = m_t . (h_t - h_s) - log Z_t + log Z_s          in h_s: m_s - m_t

Only the gradient of a KL in its first argument, the teacher, reads the logits again.

For a term that this formula does not cover, see `chunked.py`.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops, tree

from t2t_sbd.layers import kernels
from t2t_sbd.layers.beams import partners, side_by_side
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.losses.chunked import ChunkResult, Losses, sum_over_chunks
from t2t_sbd.tokens import EOS, PAD

_SMALLEST = float(np.finfo("float32").tiny)


@dataclasses.dataclass(frozen=True)
class Distillation:
    """The term KL(teacher || student) between two of the named decoders."""

    name: str
    teacher: str
    student: str
    stop_teacher_gradient: bool
    temperature: float = 1.0
    """It divides both sets of logits, and its square multiplies the term (Hinton et al. 2015)."""
    includes_end: bool = False
    """Whether the end token counts. Decoders of opposite directions mean opposite ends by it."""


@dataclasses.dataclass
class _Prediction:
    """A decoder's distribution, and the gradient that the terms have so far sent to it."""

    states: Tensor  # h: [rows, hidden]
    probabilities: Tensor  # p: [rows, vocab]
    mean: Tensor  # m: [rows, hidden]
    log_partition: Tensor  # log Z: [rows, 1]
    state_gradient: Tensor = 0.0  # [rows, hidden]
    matrix_grad_coefficient: Tensor = 0.0  # [rows, hidden]; the matrix's gradient gains p' times it


@dataclasses.dataclass(frozen=True)
class VocabularyLoss:
    """The loss of one or more decoders that predict the same labels through the same matrix."""

    smoothing: float
    dtype: str
    distillation: Distillation | None = None
    rdrop: float = 0.0
    """R-Drop's alpha. Above 0, the tokens' second half must repeat the first."""
    on_gpu: bool = False

    def __call__(
        self,
        states: Mapping[str, Tensor],
        matrix: Tensor,
        labels: Tensor,
        weights: Mapping[str, Any],
        scales: Tensor | None = None,
    ) -> Losses:
        """Return the weighted total and each term's sum.

        Args:
            states: each decoder's top states [tokens, hidden], by the name of its cross-entropy.
            matrix: [vocab, hidden].
            labels: [tokens]; padding counts for nothing.
            weights: a scalar for each decoder and for the distillation.
            scales: [tokens], a constant factor of each token's cross-entropies.
        """
        matrix = ops.convert_to_tensor(matrix)
        scales = _column(labels != PAD) * (1.0 if scales is None else ops.expand_dims(scales, 1))
        if self.rdrop:
            states, labels, scales = tree.map_structure(_interleave, (states, labels, scales))
            weights = {**weights, **{_rdrop(k): weights[k] * self.rdrop / 2 for k in states}}
        rounded = ops.cast(ops.stop_gradient(matrix), self.dtype)
        names = [*states, *(map(_rdrop, states) if self.rdrop else ())]
        names += [self.distillation.name] if self.distillation else []
        total_row = ops.sum(_float32(rounded), axis=0)
        return sum_over_chunks(
            lambda states, given: self._chunk(states, rounded, total_row, given, weights),
            inputs=dict(states),
            constants=(labels, scales),
            shared=matrix,
            weights={name: weights[name] for name in names},
            logits_per_token=matrix.shape[0] * len(states),
            on_gpu=self.on_gpu,
            rest=self._label_gradient(states, labels, scales, weights, matrix.shape[0]),
        )

    def _label_gradient(
        self,
        states: Mapping[str, Tensor],
        labels: Tensor,
        scales: Tensor,
        weights: Mapping[str, Any],
        vocab: int,
    ) -> Tensor:
        """Return -q' h [vocab, hidden], the part of the matrix's gradient that needs no logits."""
        peak, low = smoothed_label(self.smoothing, vocab)
        rounded = {
            k: _float32(ops.cast(ops.stop_gradient(h), self.dtype)) for k, h in states.items()
        }
        pull = scales * sum(weights[name] * h for name, h in rounded.items())
        return kernels.sum_by_id(-peak * pull, labels, vocab) - low * ops.sum(pull, axis=0)

    def _chunk(
        self,
        states: dict[str, Tensor],
        matrix: Tensor,
        total_row: Tensor,
        given: tuple[Tensor, Tensor],
        weights: Mapping[str, Any],
    ) -> ChunkResult:
        labels, scales = (
            ops.cast(given[0], "int64"),
            given[1],
        )  # A GPU would compare int32 on the host.
        vocab = matrix.shape[0]
        peak, low = smoothed_label(self.smoothing, vocab)
        # tensor2tensor subtracts the entropy of q, so that a perfect model scores 0.
        entropy = -sum(n * p * math.log(p) for n, p in [(1, peak + low), (vocab - 1, low)] if p)
        label_rows = _float32(kernels.rows(matrix, labels))
        label_mean = peak * label_rows + low * total_row
        real = _column(labels != PAD)

        term = self.distillation
        needed = [(name, 1.0) for name in states]
        if term and term.temperature != 1:
            needed += [(term.teacher, term.temperature), (term.student, term.temperature)]
        predictions = {
            (name, t): self._predict(states[name] / t, matrix, labels, label_rows)
            for name, t in needed
        }

        sums, gradients = {}, []
        for name in states:
            p, weight = predictions[name, 1], weights[name] * scales
            sums[name] = ops.sum(scales * (p.log_partition - _dot(p.states, label_mean) - entropy))
            p.state_gradient += weight * (p.mean - label_mean)
            p.matrix_grad_coefficient += weight * p.states
            if self.rdrop:
                divergence, more = self._agree(p, matrix, weights[_rdrop(name)] * real)
                sums[_rdrop(name)] = ops.sum(real * divergence)
                gradients.append(more)

        if term:
            teacher = predictions[term.teacher, term.temperature]
            student = predictions[term.student, term.temperature]
            counted = real if term.includes_end else _column((labels != PAD) & (labels != EOS))
            words = counted * term.temperature**2
            gap, weight = teacher.states - student.states, weights[term.name] * words
            divergence = _dot(teacher.mean, gap) - teacher.log_partition + student.log_partition
            sums[term.name] = ops.sum(words * divergence)
            student.state_gradient += weight * (student.mean - teacher.mean)
            student.matrix_grad_coefficient += weight * student.states
            teacher.matrix_grad_coefficient -= weight * student.states
            if not term.stop_teacher_gradient:
                gradients.append(self._reach_teacher(teacher, gap, matrix, weight))

        state_gradients = dict.fromkeys(states, 0.0)
        for (name, temperature), p in predictions.items():
            state_gradients[name] += p.state_gradient / temperature
            gradients.append(self._product(p.probabilities, p.matrix_grad_coefficient, flip_a=True))
        return ChunkResult(sums, state_gradients, functools.reduce(ops.add, gradients))

    def _agree(self, p: _Prediction, matrix: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Add R-Drop's divergence between rows 2i and 2i + 1 (Liang et al. 2021, Eq. 2).

        Return each row's share [rows, 1], in which log Z has cancelled, and a gradient of the
        matrix. Each row is both the other's student and its teacher.
        """
        gap = p.states - partners(p.states)
        p.state_gradient += weight * (p.mean - partners(p.mean))
        p.matrix_grad_coefficient += weight * gap
        return _dot(p.mean, gap), self._reach_teacher(p, gap, matrix, weight)

    def _reach_teacher(self, p: _Prediction, gap: Tensor, matrix: Tensor, weight: Tensor) -> Tensor:
        """Send to p the gradient of KL(p || student), given the gap h - h_s [rows, hidden].

        In the logits it is p * (gap E' - m . gap). Return the first part's gradient of the matrix.
        """
        logit_gap = kernels.product(ops.cast(gap, self.dtype), matrix, flip_b=True)
        probs_times_logit_gap = p.probabilities * ops.cast(logit_gap, p.probabilities.dtype)
        mean_gap = _dot(p.mean, gap)
        p.state_gradient += weight * (
            self._product(probs_times_logit_gap, matrix) - mean_gap * p.mean
        )
        p.matrix_grad_coefficient -= weight * mean_gap * p.states
        return self._product(probs_times_logit_gap, weight * p.states, flip_a=True)

    def _predict(
        self, states: Tensor, matrix: Tensor, labels: Tensor, label_rows: Tensor
    ) -> _Prediction:
        rounded = ops.cast(states, self.dtype)
        logits = kernels.product(rounded, matrix, flip_b=True)
        # float16 cannot hold small probabilities; bfloat16 has the range of float32.
        probabilities = ops.softmax(_float32(logits) if self.dtype == "float16" else logits)
        at_label = _float32(kernels.pick(probabilities, ops.expand_dims(labels, 1)))
        states = _float32(rounded)
        # The floor caps a reported loss at 87 a token. The gradient does not pass through it.
        log_partition = _dot(states, label_rows) - ops.log(at_label + _SMALLEST)
        mean = self._product(probabilities, matrix)
        return _Prediction(states, probabilities, mean, log_partition)

    def _product(self, a: Tensor, b: Tensor, flip_a: bool = False) -> Tensor:
        a, b = ops.cast(a, self.dtype), ops.cast(b, self.dtype)
        return _float32(kernels.product(a, b, flip_a=flip_a))


def smoothed_label(smoothing: float, vocab: int) -> tuple[float, float]:
    """Return `peak` and `low` of q = peak * one_hot + low, in which the label has 1 - smoothing."""
    low = smoothing / (vocab - 1)
    return 1 - smoothing - low, low


def _float32(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


def _column(mask: Tensor) -> Tensor:
    return _float32(ops.expand_dims(mask, 1))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=1, keepdims=True)


def _interleave(x: Tensor) -> Tensor:
    """Put row i of each half of x [tokens, ...] side by side, so that no chunk parts them."""
    return side_by_side(*ops.split(x, 2))


def _rdrop(decoder: str) -> str:
    return f"{decoder}_rdrop"
