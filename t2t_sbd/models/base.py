"""The contract between a model and the rest: training, search, storage and export."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Protocol, Self

import keras
import numpy as np
from keras import ops

from t2t_sbd import registry
from t2t_sbd.data.batch import Batch
from t2t_sbd.data.bpe import BpeVocabulary
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.base import named_weights
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.models.fitting import PhaseCallback
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.tokens import EOS, PAD


class Searchable(Protocol):
    """What search and scoring ask of a model. `TranslationModel` describes each part."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def right_to_left(self) -> bool: ...

    @property
    def two_way(self) -> bool: ...

    def encode(self, source: Tensor, context: Context) -> Any: ...

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context
    ) -> tuple[Tensor, Any]: ...

    def logits(self, source: Tensor, target: Tensor) -> Tensor: ...

    def attention(self, source: Tensor, target: Tensor) -> Tensor: ...


class Inference(Protocol):
    """What `TranslationModel.rewrite` may ask of the model or its parts, on NumPy arrays of ids."""

    def translate(self, part: Searchable, source: np.ndarray, beam_size: int) -> np.ndarray:
        """Return the best translations [batch, length], in reading order and with EOS."""

    def log_prob(self, part: Searchable, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return log P of each whole target, [batch]."""

    def call(self, method: Callable[..., Tensor], *ids: np.ndarray) -> np.ndarray:
        """Return what a method gives for int32 matrices. It is traced once.

        It also gets `context`, which has training's precision and no dropout.
        """


class TranslationModel(keras.Model):
    """The base of every model. A subclass writes `objective`, `encode` and `step`.

    All ids are int32 [batch, length]. Each sentence ends in EOS and is padded with PAD.
    """

    hparams_class: ClassVar[type[HParams]] = HParams
    """The settings that this model takes."""
    training_only: ClassVar[tuple[str, ...]] = ()
    """The attributes whose weights translation does not read, which exports leave out."""
    cost: ClassVar[float] = 1.0
    """Its training time as a multiple of a plain model's, for which `transformer_auto` allows."""
    right_to_left = False
    """Whether `step` writes the last word first."""
    two_way = False
    """Whether `encode` gives each sentence two rows, which `step` writes from either end."""

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(name=registry.registered_name(type(self)), autocast=False, dtype="float32")
        self.hparams: Any = hparams
        self.vocab_size = vocab_size
        self._dropout_seeds = keras.random.SeedGenerator(0)  # for Keras's own training only
        self._fitting = PhaseCallback()

    # What a new run asks.

    @classmethod
    def found_settings(cls, hparams: Any) -> dict[str, Any]:
        """Return settings that follow from outside, as from a pretrained model. They are stored."""
        return {}

    @classmethod
    def own_vocabulary(cls, hparams: Any, texts: Iterable[str], usual: BpeVocabulary) -> Vocabulary:
        """Return the vocabulary to train with, given the corpus and the one learnt from it."""
        return usual

    def initialize(self, vocabulary: Vocabulary) -> None:
        """Set the weights that do not start at random."""

    # What the training loop asks.

    @classmethod
    def batch_features(cls, hparams: Any) -> tuple[str, ...]:
        """Return the names of what `objective` reads from `Batch.features`."""
        return ()

    def phase(self, point: Point) -> Phase:
        """Return what the update at this point of the run is to do."""
        return Phase({"backward" if self.right_to_left else "forward": 1.0})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the phase's loss terms, each summed over the batch."""
        raise NotImplementedError

    def rewrite(self, batch: Batch, phase: Phase, inference: Inference) -> Iterable[Batch]:
        """Return what takes the place of some training pairs in a phase that is `rewritten`.

        The arrays are NumPy's. Each batch has all of `batch_features`.
        """
        raise NotImplementedError

    def batch(self, source: Any, target: Any) -> Batch:
        """Return a batch of these ids, in which every feature that the model reads is zero."""
        source, target = ops.cast(source, "int32"), ops.cast(target, "int32")
        features = {name: ops.zeros_like(target) for name in self.batch_features(self.hparams)}
        return Batch(source, target, features)

    def training_losses(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return `objective`. Under R-Drop it is the mean over two sets of dropout masks."""
        if not self.hparams.rdrop_weight:
            return self.objective(batch, phase, context)
        twice = batch.map(lambda field: ops.concatenate([field, field]))
        losses = self.objective(twice, phase, dataclasses.replace(context, twice=True))
        return Losses(losses.total / 2, {name: value / 2 for name, value in losses.terms.items()})

    # What search asks.

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the cache before the first step.

        It is any nest of tensors whose first axis is the batch. Search shares it among a
        sentence's beams, except for the tensors that are wrapped in `PerBeam`.
        """
        raise NotImplementedError

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Read one more token for each query. Return logits [batch * queries, vocab] and the cache.

        Args:
            ids: [batch, queries], the tokens written last; PAD at position 0.
            positions: a scalar when the queries are beams; [batch, queries] when they are the
                whole of a given sentence.
            bias: [batch, 1, queries, past + queries], which keys each query descends from.
            cache: from `encode` or the step before.
        """
        raise NotImplementedError

    def logits(self, source: Tensor, target: Tensor, context: Context = INFERENCE) -> Tensor:
        """Return [batch, length, vocab], in which slot t predicts token t of the target.

        A model with a state for each beam overrides this, to run its recurrence over the target.
        """
        return forced_logits(self, source, target, context)

    def attention(self, source: Tensor, target: Tensor) -> Tensor:
        """Return how much each target token draws on each source token, [batch, target, source].

        Word alignments come from it. This default assumes that both keep the same order.
        """
        real = [ops.cast(ids != PAD, "float32") for ids in (source, target)]
        ours, theirs = ((ops.cumsum(x, 1) - 0.5) / ops.sum(x, 1, keepdims=True) for x in real)
        return ops.exp(-20 * ops.abs(theirs[:, :, None] - ours[:, None, :]))

    def backward_model(self) -> Searchable | None:
        """Return the part of this model that can translate from right to left, if any can."""
        return self if self.right_to_left else None

    # What storage and export ask.

    def named_weights(self) -> dict[str, keras.Variable]:
        """Return every weight under the name that checkpoints give it."""
        return named_weights(self)

    def projections(self) -> dict[str, int]:
        """Return, for the kernel of each `Dense` layer, how many matrices it holds side by side."""
        fused = {id(x.kernel): x.fused for x in self._flatten_layers() if isinstance(x, Dense)}
        return {name: fused[id(w)] for name, w in self.named_weights().items() if id(w) in fused}

    def translation_weights(self) -> dict[str, keras.Variable]:
        """Return the weights that `encode` and `step` may read."""
        weights = self.named_weights().items()
        return {name: w for name, w in weights if name.split("/")[0] not in self.training_only}

    # What Keras asks.

    def build(self, input_shape: Any = None) -> None:
        """Make the weights of Keras's own layers, which wait for their first input."""
        if len(self._unbuilt_layers()) > 1:  # The model itself is one.
            batch = self.batch(*[np.array([[EOS + 1, EOS]])] * 2)
            for update in (1, 10**9):
                self.objective(batch, self.phase(Point(update, max_updates=10**9)), INFERENCE)
        if unbuilt := [layer for layer in self._unbuilt_layers() if layer is not self]:
            raise UserError(f"{self.name} did not call {unbuilt[0].name}. Build it in __init__.")

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        """Map (source, target) to `logits`."""
        source, target = (ops.cast(ids, "int32") for ids in inputs)
        return self.logits(source, target, self._keras_context(training))

    def fit(self, *arguments: Any, callbacks: Any = None, **keywords: Any) -> Any:
        """Train on one device. With no compiled loss, the model's own objective is minimised."""
        own = [self._fitting] if getattr(self, "loss", None) is None else []
        return super().fit(*arguments, callbacks=[*own, *(callbacks or ())], **keywords)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Return the compiled loss. With none, it is the objective, or in validation -log P."""
        if self.loss is not None or sample_weight is not None:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        real = ops.cast(x[1] != PAD, "float32")
        if not training:
            total = ops.sum(real * ops.sparse_categorical_crossentropy(x[1], y_pred, True))
        elif self.batch_features(self.hparams) or self._fitting.phase is None:
            raise UserError("Compile a loss, or train this model with t2t_sbd.train.")
        else:
            batch, context = self.batch(*x), self._keras_context(training)
            total = self.training_losses(batch, self._fitting.phase, context).total
        return total / ops.sum(real)

    def get_config(self) -> dict[str, Any]:
        """Return what `from_config` needs."""
        config = {"hparams": self.hparams.values(), "vocab_size": self.vocab_size}
        return config | {"updates": self._fitting.updates, "phase_state": self._fitting.state}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """Make a model with fresh weights."""
        model = cls(cls.hparams_class.of(**config["hparams"]), config["vocab_size"])
        model.build()
        model.continue_from(config.get("updates", 0), config.get("phase_state", {}))
        return model

    def continue_from(self, updates: int, phase_state: Mapping[str, Any]) -> None:
        """Tell `fit` how far these weights have come through the model's phases."""
        self._fitting.updates, self._fitting.state = updates, dict(phase_state)

    def _keras_context(self, training: bool) -> Context:
        return (
            Context(seed=ops.cast(self._dropout_seeds.next(), "int32")) if training else INFERENCE
        )

    def _unbuilt_layers(self) -> list[keras.Layer]:
        return [layer for layer in self._flatten_layers() if not layer.built]


def forced_logits(model: Searchable, source: Tensor, target: Tensor, context: Context) -> Tensor:
    """Return `logits` from one `step` whose queries are the whole target."""
    forcing = teacher_forcing(target, model.right_to_left)
    flat, _ = model.step(*forcing, model.encode(source, context), context)
    return ops.reshape(flat, (*ops.shape(target), model.vocab_size))


def build_model(hparams: HParams, vocab_size: int) -> TranslationModel:
    """Make the registered model that `hparams` names, with fresh weights."""
    config = {"hparams": hparams.replace().values(), "vocab_size": vocab_size}
    return registry.models[hparams.model].from_config(config)
