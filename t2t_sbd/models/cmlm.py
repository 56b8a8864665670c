"""Distillation from BERT as a conditional masked language model (Chen et al. 2020).

First a pretrained BERT learns to fill in masked words of the target, given the rest and the source.
Then its likeliest pieces for each word, q, are stored, and the student learns

    (1 - α) CE(label, P) + α CE(q, P)  =  CE(label, P) + α h . (mean row of the label - that of q)

where h is the decoder's state and the rows are the output matrix's. So the teacher costs no logits.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.data.bpe import BpeVocabulary
from t2t_sbd.data.pretrained import PretrainedBert
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.data.word_pieces import cut_down, nearest_words
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.bert import Bert
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.losses.chunked import Losses, chunked_loss
from t2t_sbd.losses.vocabulary import smoothed_label
from t2t_sbd.models.base import Inference
from t2t_sbd.models.phases import STAGE, Phase, Point
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS

_MASKED = 0.15
_WARM_UP = 0.05  # of the teacher's stage, over the rest of which its rate falls to zero
_PASSES = 7  # Pass i masks the slots that are i modulo 7, which is about as many as in training.
_UNIT = 10_000  # A stored probability is a whole number of these parts.
_TEACHER_ONLY = "only the teacher learns within cmlm_fine_tuning"
_SIZES = {
    "cmlm_layers": "num_hidden_layers",
    "cmlm_hidden_size": "hidden_size",
    "cmlm_filter_size": "intermediate_size",
    "cmlm_heads": "num_attention_heads",
    "cmlm_positions": "max_position_embeddings",
}


def _size(default: int, what: str) -> Any:
    help = f"BERT's {what}, read from its files."
    return setting(default, help, least=1, architecture=True, training_only=True)


@dataclasses.dataclass(frozen=True)
class CmlmHParams(HParams):
    """The settings of `transformer_cmlm`."""

    cmlm_bert: str = setting(
        "google-bert/bert-base-multilingual-cased", "A folder, or a name on Hugging Face's hub."
    )
    cmlm_fine_tuning: float = setting(
        0.5, "The share of the run in which the teacher learns.", least=0, below=1
    )
    cmlm_rate: float = setting(5e-5, "The teacher's peak learning rate.", least=0)
    cmlm_weight: float = setting(0.5, "α: the teacher's share of the student's labels.", least=0)
    cmlm_temperature: float = setting(10.0, "It divides the teacher's logits.", least=0.1)
    cmlm_top_k: int = setting(8, "Pieces stored for each word.", least=1, below=65)
    cmlm_layers: int = _size(12, "depth")
    cmlm_hidden_size: int = _size(768, "width")
    cmlm_filter_size: int = _size(3072, "feed-forward width")
    cmlm_heads: int = _size(12, "attention heads")
    cmlm_positions: int = _size(512, "longest input")
    cmlm_checksum: str = setting(
        "",
        "That of BERT's weights, by which a warm start knows it.",
        architecture=True,
        training_only=True,
    )


@register_model
class TransformerCmlm(Transformer):
    """A Transformer that learns from what a fine-tuned BERT would put in each word's place."""

    hparams_class = CmlmHParams
    training_only = ("teacher",)
    cost = 3.0  # The student gets about a third of a run's minutes.

    def __init__(self, hparams: Any, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        dropout = 0.1 if hparams.layer_prepostprocess_dropout else 0.0
        shape = HParams(
            num_hidden_layers=hparams.cmlm_layers,
            hidden_size=hparams.cmlm_hidden_size,
            filter_size=hparams.cmlm_filter_size,
            num_heads=hparams.cmlm_heads,
            layer_norm_position="post",
            norm_epsilon=1e-12,
            attention_bias=True,
            layer_prepostprocess_dropout=dropout,
            attention_dropout=dropout,
        )
        self._teacher_activations = 2 * shape.encoder_layers * shape.block_activations  # two sides
        self.teacher = Bert(shape, vocab_size, hparams.cmlm_positions)

    @classmethod
    def found_settings(cls, hparams: Any) -> dict[str, Any]:
        """Return the sizes and the checksum of the pretrained model."""
        bert = PretrainedBert(hparams.cmlm_bert)
        sizes = {ours: bert.config[theirs] for ours, theirs in _SIZES.items()}
        return sizes | {"cmlm_checksum": bert.checksum()}

    @classmethod
    def own_vocabulary(cls, hparams: Any, texts: Iterable[str], usual: BpeVocabulary) -> Vocabulary:
        """Return those of the teacher's word pieces that the corpus uses."""
        return cut_down(PretrainedBert(hparams.cmlm_bert), texts, usual)

    def initialize(self, vocabulary: Vocabulary) -> None:
        """Give the teacher its pretrained weights."""
        bert = PretrainedBert(self.hparams.cmlm_bert)
        marks = [bert.words.index(word) for word in ("[CLS]", "[MASK]")]
        self.teacher.load(bert.weights(), nearest_words(bert, vocabulary) + marks)

    def projections(self) -> dict[str, int]:
        """Leave the teacher to Adam, with which it was pretrained."""
        return {k: n for k, n in super().projections().items() if not k.startswith("teacher/")}

    @classmethod
    def batch_features(cls, hparams: Any) -> tuple[str, ...]:
        """Return the teacher's pieces, and then their shares. A word with none keeps its label."""
        return tuple(f"{x}_{k}" for x in ("piece", "share") for k in range(hparams.cmlm_top_k))

    def phase(self, point: Point) -> Phase:
        """Fine-tune the teacher, and then train the student, whose schedule starts anew."""
        hparams = self.hparams
        if not point.stage([hparams.cmlm_fine_tuning]):
            done = point.fraction_done / hparams.cmlm_fine_tuning
            return Phase(
                {"masked": 1.0},
                frozen=(*self.translation_weights(),),
                rate=hparams.cmlm_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)),
                activations=self._teacher_activations,
                cannot_translate="" if point.inherited else _TEACHER_ONLY,
                preliminary=True,
                notice="BERT is being fine-tuned. The model that translates comes after it.",
            )
        return Phase(
            {"forward": 1.0, "teacher_gap": hparams.cmlm_weight},
            rewritten="teacher",
            restarts_schedule=True,
            notice="The student now learns from the labels and the teacher's predictions.",
            state={STAGE: 1},
        )

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the teacher's loss, or else the student's and CE(q, P) - CE(label, P)."""
        if "masked" in phase.weights:
            return self._masked_loss(batch, phase, context)
        memories = self.memories(batch.source, context)
        decoded = self.decode(self.decoder, teacher_forcing(batch.target), memories, context)
        losses = self.vocabulary_losses({"forward": decoded}, batch.target, phase, context)
        columns = [ops.reshape(batch.features[k], (-1,)) for k in self.batch_features(self.hparams)]
        pieces, shares = ops.split(ops.stack(columns, axis=1), 2, axis=1)
        shares, matrix = (
            ops.cast(shares, "float32"),
            ops.convert_to_tensor(self.embedding.output_matrix),
        )
        total = ops.sum(shares, axis=1, keepdims=True)
        taught = kernels.product(
            (shares / ops.maximum(total, 1))[:, None], kernels.rows(matrix, pieces)
        )
        peak, low = smoothed_label(self.hparams.label_smoothing, self.vocab_size)
        label = peak * kernels.rows(matrix, ops.reshape(batch.target, (-1,))) + low * ops.sum(
            matrix, 0
        )
        gap = ops.sum(ops.minimum(total, 1) * decoded.states * (label - taught[:, 0]))
        return losses.plus("teacher_gap", gap, phase.weights["teacher_gap"])

    def rewrite(self, batch: Batch, phase: Phase, inference: Inference) -> Iterator[Batch]:
        """Yield the pairs with the teacher's predictions."""
        turns = np.arange(batch.target.shape[1]) % _PASSES
        columns = np.zeros((*batch.target.shape, 2 * self.hparams.cmlm_top_k), "int32")
        for turn in range(min(_PASSES, len(turns)) if self.hparams.cmlm_weight else 0):
            masked = (turns == turn) & (batch.target > EOS)
            given = (batch.source, batch.target, masked.astype("int32"))
            columns[masked] = inference.call(self.predictions, *given)
        names = self.batch_features(self.hparams)
        yield batch._replace(features=dict(zip(names, np.moveaxis(columns, 2, 0), strict=True)))

    def predictions(
        self, source: Tensor, target: Tensor, masked: Tensor, context: Context
    ) -> Tensor:
        """Return the teacher's best pieces and their shares [masked slots, 2 * top_k]."""
        teacher, masked = self.teacher, masked > 0
        states = teacher(source, target=target, masked=masked, context=context)
        states = kernels.rows(states, ops.nonzero(ops.reshape(masked, (-1,)))[0])
        logits = teacher.logits(states, teacher.output_weights, context)
        best, pieces = ops.top_k(logits, self.hparams.cmlm_top_k)
        shares = ops.round(_UNIT * kernels.softmax(best / self.hparams.cmlm_temperature))
        return ops.concatenate([pieces, ops.cast(shares, "int32")], axis=1)

    def _masked_loss(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the cross-entropy at the masked words, scaled as if it were at all of them."""
        target, teacher = batch.target, self.teacher
        if context.training:
            chosen = context.uniform(ops.shape(target)) < _MASKED
        else:
            chosen = ops.arange(ops.shape(target)[1]) % _PASSES == 0
        masked = chosen & (target > EOS)
        states = teacher(batch.source, target=target, masked=masked, context=context)

        def terms(states: Tensor, labels: Tensor, shared: Any) -> dict[str, Tensor]:
            costs = kernels.cross_entropy(teacher.logits(states, shared, context), labels)
            return {"masked": ops.where(labels > EOS, costs / _MASKED, 0.0)}

        labels = ops.reshape(ops.where(masked, target, 0), (-1,))
        shared = teacher.output_weights
        return chunked_loss(
            terms, states, labels, shared, phase.weights, self.vocab_size, context.on_gpu
        )
