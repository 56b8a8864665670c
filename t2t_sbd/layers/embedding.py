"""Token embeddings, the output matrix and the position signal."""

import keras
import numpy as np
from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.tokens import PAD


def position_signal(positions: Tensor, hidden: int) -> Tensor:
    """Map positions [n] to [n, hidden]: all sines, then all cosines, as tensor2tensor does."""
    half = hidden // 2
    frequencies = (10000.0 ** -(np.arange(half) / (half - 1))).astype("float32")
    angles = ops.expand_dims(ops.cast(positions, "float32"), 1) * frequencies
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=1)


class Embedding(Layer):
    """The matrices [vocab, hidden] at both ends of a model: one if tied, three if not.

    Under rotary positions nothing is added to them, and a decoder's first input is the row of PAD.
    Otherwise that input is the position signal alone.
    """

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__()
        self._hidden = hparams.hidden_size
        self._dropout = hparams.layer_prepostprocess_dropout
        self.matrices = [
            self.add_weight(
                shape=(vocab_size, self._hidden),
                initializer=keras.initializers.RandomNormal(stddev=self._hidden**-0.5),
            )
            for _ in range(1 if hparams.shared_embedding_and_softmax_weights else 3)
        ]
        self._rotary = hparams.position_encoding == "rotary"
        if not self._rotary:
            # tensor2tensor adds to every source position one row of a Glorot matrix [32, hidden].
            limit = (6 / (32 + self._hidden)) ** 0.5
            self.target_space = self.add_weight(
                shape=(self._hidden,), initializer=keras.initializers.RandomUniform(-limit, limit)
            )

    @property
    def source_matrix(self) -> keras.Variable:
        return self.matrices[0]

    @property
    def target_matrix(self) -> keras.Variable:
        return self.matrices[len(self.matrices) // 2]

    @property
    def output_matrix(self) -> keras.Variable:
        return self.matrices[-1]

    def source(self, ids: Tensor, context: Context) -> Tensor:
        """Map ids [batch, length] to the encoder's input [tokens, hidden]."""
        if self._rotary:
            return self._embed(self.source_matrix, ids, None, context)
        signal = position_signal(ops.arange(ops.shape(ids)[1]), self._hidden) + self.target_space
        return self._embed(self.source_matrix, ids, signal, context)

    def target(self, ids: Tensor, positions: Tensor, context: Context) -> Tensor:
        """Map ids [batch, queries] to [tokens, hidden]. Positions are as ids, or one scalar."""
        if self._rotary:
            signal = None
        elif len(positions.shape) == 0:
            signal = position_signal(ops.expand_dims(positions, 0), self._hidden)
        else:
            table = position_signal(ops.arange(ops.shape(ids)[1]), self._hidden)
            signal = kernels.rows(table, positions)
        return self._embed(self.target_matrix, ids, signal, context)

    def logits(self, states: Tensor, context: Context) -> Tensor:
        """Map states [tokens, hidden] to [tokens, vocab], with no scale and no bias."""
        return context.project(states, self.output_matrix, flip=True)

    def _embed(
        self, matrix: Tensor, ids: Tensor, signal: Tensor | None, context: Context
    ) -> Tensor:
        x, scale = kernels.rows(ops.convert_to_tensor(matrix), ids), self._hidden**0.5
        if signal is None:
            x *= scale
        else:
            x = x * ops.where(ops.expand_dims(ids, 2) == PAD, 0.0, scale) + signal
        return context.token_dropout(ops.reshape(x, (-1, self._hidden)), self._dropout)
