"""The position-wise layers: projection, feed-forward layer and layer norm."""

import math

import keras
from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor


class Dense(Layer):
    """A projection from [tokens, inputs] to [tokens, fused * outputs].

    It is `fused` Glorot matrices side by side, so that they take one product.
    """

    def __init__(self, inputs: int, outputs: int, *, fused: int = 1, bias: bool = False) -> None:
        super().__init__()
        self.fused = fused
        limit = math.sqrt(6 / (inputs + outputs))
        initializer = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight(shape=(inputs, fused * outputs), initializer=initializer)
        self.bias = self.add_weight(shape=(fused * outputs,), initializer="zeros") if bias else None

    def call(self, x: Tensor, *, context: Context) -> Tensor:
        y = context.project(x, self.kernel)
        return y if self.bias is None else kernels.add_bias(y, context.cast(self.bias))


class FeedForward(Layer):
    """max(0, x W1 + b1) W2 + b2 (Vaswani et al. 2017, Eq. 2), on [tokens, hidden]."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__()
        self.expand = Dense(hparams.hidden_size, hparams.filter_size, bias=True)
        self.contract = Dense(hparams.filter_size, hparams.hidden_size, bias=True)
        self._dropout = hparams.relu_dropout

    def call(self, x: Tensor, *, context: Context) -> Tensor:
        inner = ops.relu(self.expand(x, context=context))
        return self.contract(context.token_dropout(inner, self._dropout), context=context)


class LayerNorm(Layer):
    """Layer normalisation of float32 [tokens, hidden], with epsilon inside the root."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__()
        self.scale = self.add_weight(shape=(hparams.hidden_size,), initializer="ones")
        self.bias = self.add_weight(shape=(hparams.hidden_size,), initializer="zeros")
        self._epsilon = hparams.norm_epsilon

    def call(self, x: Tensor) -> Tensor:
        scale, bias = ops.convert_to_tensor(self.scale), ops.convert_to_tensor(self.bias)
        return kernels.layer_norm(x, scale, bias, self._epsilon)
