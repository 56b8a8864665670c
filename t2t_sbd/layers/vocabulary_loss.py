"""Projection, cross-entropy and logit distillation in one, with their own gradient.

The logits [tokens, vocab] of a real batch take a gigabyte, and autodiff keeps several of them.
Here they exist for one chunk of tokens at a time, and only a softmax ever reads them.

With E the output matrix, h a state, p = softmax(h E') and q the smoothed label, let m = p E and
c = q E, the mean rows of E under each. Then all that is needed has the size of the states:

    log Z             = h . E[label] - log p[label]
    cross-entropy     = log Z - h . c                       gradient in h:   m - c
    KL(p_t || p_s)    = m_t . (h_t - h_s) - log Z_t + log Z_s          in h_s: m_s - m_t
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.tokens import EOS, PAD

CHUNK_LOGITS = 2**25
"""The most logits alive at once, over all decoders."""

_SMALLEST = float(np.finfo("float32").tiny)


@dataclasses.dataclass(frozen=True)
class Distillation:
    """The term KL(teacher || student) over y1..yn, between two of the named decoders."""

    name: str
    teacher: str
    student: str
    stop_teacher_gradient: bool


class _Prediction(NamedTuple):
    states: Tensor  # h: [rows, hidden]
    logits: Tensor  # [rows, vocab]
    probabilities: Tensor  # p: [rows, vocab]
    mean: Tensor  # m: [rows, hidden]
    log_partition: Tensor  # log Z: [rows, 1]


class _Result(NamedTuple):
    sums: dict[str, Tensor]
    state_gradients: dict[str, Tensor]  # [rows, hidden]
    matrix_gradient: Tensor  # [vocab, hidden]


@dataclasses.dataclass(frozen=True)
class VocabularyLoss:
    """The loss of one or more decoders that predict the same labels through the same matrix."""

    smoothing: float
    dtype: str
    distillation: Distillation | None = None

    def __call__(
        self,
        states: Mapping[str, Tensor],
        matrix: Tensor,
        labels: Tensor,
        weights: Mapping[str, Any],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the weighted total, to differentiate, and each term's sum, to report.

        Args:
            states: each decoder's top states [tokens, hidden], by the name of its cross-entropy.
            matrix: [vocab, hidden].
            labels: [tokens]; padding counts for nothing.
            weights: a scalar for each decoder and for the distillation.
        """
        matrix = ops.convert_to_tensor(matrix)
        constant = {name: ops.stop_gradient(value) for name, value in states.items()}
        result = self._in_chunks(constant, ops.stop_gradient(matrix), labels, weights)
        total = sum(weights[name] * value for name, value in result.sums.items())
        inputs = [matrix, *states.values()]
        gradients = [result.matrix_gradient, *(result.state_gradients[name] for name in states)]
        return kernels.with_gradients(total, inputs, gradients), result.sums

    def _in_chunks(
        self, states: dict[str, Tensor], matrix: Tensor, labels: Tensor, weights: Mapping[str, Any]
    ) -> _Result:
        tokens = ops.shape(labels)[0]
        most_rows = max(8, CHUNK_LOGITS // (matrix.shape[0] * len(states)))
        chunks = (tokens + most_rows - 1) // most_rows
        rows = (tokens + 8 * chunks - 1) // (8 * chunks) * 8

        def cut(x: Tensor) -> Tensor:
            """[tokens, ...] -> [chunks, rows, ...]; the added rows are padding."""
            padding = [[0, chunks * rows - tokens]] + [[0, 0]] * (len(x.shape) - 1)
            return ops.reshape(ops.pad(x, padding), (chunks, rows, *x.shape[1:]))

        def add_chunk(totals: Any, chunk: Any) -> tuple[Any, Any]:
            result = self._chunk(chunk[0], rounded, chunk[1], weights)
            new = (result.sums, result.matrix_gradient)
            return tree.map_structure(ops.add, totals, new), result.state_gradients

        rounded = ops.cast(matrix, self.dtype)
        names = [*states, *([self.distillation.name] if self.distillation else [])]
        zeros = ({name: ops.zeros(()) for name in names}, ops.zeros_like(matrix))
        pieces = tree.map_structure(cut, (states, labels))
        (sums, matrix_gradient), gradients = kernels.scan(add_chunk, zeros, pieces, like=pieces[0])
        joined = {k: ops.reshape(v, (-1, matrix.shape[1]))[:tokens] for k, v in gradients.items()}
        return _Result(sums, joined, matrix_gradient)

    def _chunk(
        self, states: dict[str, Tensor], matrix: Tensor, labels: Tensor, weights: Mapping[str, Any]
    ) -> _Result:
        vocab = matrix.shape[0]
        # The label gets 1 - smoothing and every other id `low`: q = peak * one_hot + low.
        low = self.smoothing / (vocab - 1)
        peak = 1 - self.smoothing - low
        # tensor2tensor subtracts the entropy of q, so that a perfect model scores 0.
        entropy = -sum(n * p * math.log(p) for n, p in [(1, peak + low), (vocab - 1, low)] if p)
        label_rows = _float32(kernels.rows(matrix, labels))
        label_mean = peak * label_rows + low * ops.sum(_float32(matrix), axis=0)
        real = _column(labels != PAD)

        predictions = {k: self._predict(h, matrix, labels, label_rows) for k, h in states.items()}
        sums, state_gradients, pulls = {}, {}, {}
        for name, p in predictions.items():
            sums[name] = ops.sum(real * (p.log_partition - _dot(p.states, label_mean) - entropy))
            state_gradients[name] = weights[name] * real * (p.mean - label_mean)
            # The matrix's gradient is the sum over decoders of p' pull - q' push.
            pulls[name] = weights[name] * real * p.states
        push = sum(pulls.values())
        gradient = kernels.sum_by_id(-peak * push, labels, vocab) - low * ops.sum(push, axis=0)

        if term := self.distillation:
            teacher, student = predictions[term.teacher], predictions[term.student]
            words = _column((labels != PAD) & (labels != EOS))
            mean_gap = _dot(teacher.mean, teacher.states - student.states)
            sums[term.name] = ops.sum(
                words * (mean_gap - teacher.log_partition + student.log_partition)
            )
            weight = weights[term.name] * words
            state_gradients[term.student] += weight * (student.mean - teacher.mean)
            pulls[term.student] += weight * student.states
            pulls[term.teacher] -= weight * student.states
            if not term.stop_teacher_gradient:
                gap = _float32(teacher.logits) - _float32(student.logits) - mean_gap
                in_logits = weight * _float32(teacher.probabilities) * gap
                state_gradients[term.teacher] += self._product(in_logits, matrix)
                gradient += self._product(in_logits, teacher.states, flip_a=True)

        for name, p in predictions.items():
            gradient += self._product(p.probabilities, pulls[name], flip_a=True)
        return _Result(sums, state_gradients, gradient)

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
        return _Prediction(states, logits, probabilities, mean, log_partition)

    def _product(self, a: Tensor, b: Tensor, flip_a: bool = False) -> Tensor:
        a, b = ops.cast(a, self.dtype), ops.cast(b, self.dtype)
        return _float32(kernels.product(a, b, flip_a=flip_a))


def _float32(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


def _column(mask: Tensor) -> Tensor:
    return _float32(ops.expand_dims(mask, 1))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a * b, axis=1, keepdims=True)
