"""The right-to-left Transformer, alone or as a part of another model."""

from typing import Any

from keras import ops

from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.layers.stacks import Decoder
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model


@register_model
class TransformerR2l(Transformer):
    """Writes a translation from its last word to its first. Search turns the result around."""

    right_to_left = True


class BackwardPart:
    """A model's encoder with its right-to-left decoder, which search can use. It copies nothing."""

    right_to_left, two_way = True, False

    def __init__(self, model: Transformer, decoder: Decoder) -> None:
        self.vocab_size = model.vocab_size
        self._model = model
        self._decoder = decoder

    def encode(self, source: Tensor) -> Any:
        """Return the cache before the first step."""
        return self._decoder.start([self._model.read_source(source, INFERENCE)], INFERENCE)

    def step(self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Run the decoder on one more token for each query."""
        decoded = self._model.advance(self._decoder, ids, positions, bias, cache, INFERENCE)
        return self._model.embedding.logits(decoded.states, INFERENCE), decoded.cache

    def logits(self, source: Tensor, target: Tensor) -> Tensor:
        """Return [batch, length, vocab], in which slot t predicts token t of the target."""
        flat, _ = self.step(*teacher_forcing(target, right_to_left=True), self.encode(source))
        return ops.reshape(flat, (*ops.shape(target), self.vocab_size))

    def attention(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the whole model's, since an alignment has no direction."""
        return self._model.attention(source, target)
