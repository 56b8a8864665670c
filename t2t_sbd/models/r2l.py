"""The right-to-left Transformer, alone or as a part of another model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.stacks import Cache, Decoded, Decoder
from t2t_sbd.models.base import forced_logits
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model


@register_model
class TransformerR2l(Transformer):
    """Writes a translation from its last word to its first. Search turns the result around."""

    right_to_left = True


@dataclass(frozen=True)
class Part:
    """A model's encoder with one of its decoders, which search can use. It copies nothing."""

    model: Transformer
    decoder: Decoder
    right_to_left: bool
    advance: Callable[[Tensor, Tensor, Tensor, Cache, Context], Decoded] = field(compare=False)
    """Runs that decoder on the arguments of `step`. Equal parts share their traced graphs."""
    two_way = False

    @classmethod
    def backward(cls, model: Transformer, decoder: Decoder) -> "Part":
        """Return the part with an ordinary right-to-left decoder."""
        return cls(model, decoder, True, partial(model.advance, decoder))

    @property
    def vocab_size(self) -> int:
        return self.model.vocab_size

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the cache before the first step."""
        return self.decoder.start([self.model.read_source(source, context)], context)

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Run the decoder on one more token for each query."""
        decoded = self.advance(ids, positions, bias, cache, context)
        return self.model.embedding.logits(decoded.states, context), decoded.cache

    def logits(self, source: Tensor, target: Tensor, context: Context = INFERENCE) -> Tensor:
        """Return [batch, length, vocab], in which slot t predicts token t of the target."""
        return forced_logits(self, source, target, context)

    def attention(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the whole model's, since an alignment has no direction."""
        return self.model.attention(source, target)
