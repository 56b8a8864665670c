"""The hyperparameters that all models share. The defaults are those of `transformer_base`."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from t2t_sbd import registry
from t2t_sbd.errors import UserError, unknown_name
from t2t_sbd.settings import Settings, setting

SCHEDULE_FACTORS = (
    "constant",
    "linear_warmup",
    "linear_decay",
    "rsqrt_decay",
    "rsqrt_warmup",
    "rsqrt_hidden_size",
    "legacy",
)


@dataclasses.dataclass(frozen=True)
class HParams(Settings):
    """What decides a model and how it learns. A model adds its own settings in a subclass."""

    KIND: ClassVar[str] = "hyperparameter"
    REMEDIES: ClassVar[Mapping[str, str]] = {
        "learning_rate": "set learning_rate_constant",
        "dropout": "set layer_prepostprocess_dropout, attention_dropout or relu_dropout",
        "layer_preprocess_sequence": "set layer_norm_position to pre or post",
        "layer_postprocess_sequence": "set layer_norm_position to pre or post",
    }

    model: str = setting("transformer", "The registered model.", architecture=True)
    hidden_size: int = setting(512, "Width of embeddings and states.", least=4, architecture=True)
    filter_size: int = setting(
        2048, "Width inside feed-forward blocks.", least=1, architecture=True
    )
    num_heads: int = setting(8, "Attention heads.", least=1, architecture=True)
    num_hidden_layers: int = setting(6, "Layers of each stack.", least=1, architecture=True)
    num_encoder_layers: int = setting(
        0, "Encoder layers; 0 takes `num_hidden_layers`.", least=0, architecture=True
    )
    num_decoder_layers: int = setting(
        0, "Layers of each decoder; 0 takes `num_hidden_layers`.", least=0, architecture=True
    )
    layer_norm_position: str = setting(
        "pre",
        "Normalise before each block, or after its residual sum as in the 2017 paper.",
        choices=("pre", "post"),
        architecture=True,
    )
    position_encoding: str = setting(
        "sinusoidal",
        "Add a position signal to the embeddings, or rotate self-attention's queries and keys.",
        choices=("sinusoidal", "rotary"),
        architecture=True,
    )
    norm_epsilon: float = setting(1e-6, "Added to the variance.", least=1e-30, architecture=True)
    attention_bias: bool = setting(
        False, "Biases in attention, as tensor2tensor had before 1.3.", architecture=True
    )
    shared_embedding_and_softmax_weights: bool = setting(
        True, "One matrix embeds source and target and projects to logits.", architecture=True
    )

    layer_prepostprocess_dropout: float = setting(
        0.1, "Dropout on each stack's input and each block's result.", least=0, below=1
    )
    attention_dropout: float = setting(0.1, "Dropout on attention weights.", least=0, below=1)
    relu_dropout: float = setting(0.1, "Dropout inside feed-forward blocks.", least=0, below=1)
    label_smoothing: float = setting(0.1, "Probability given to wrong labels.", least=0, below=1)
    rdrop_weight: float = setting(
        0.0, "R-Drop's alpha: how hard two predictions under dropout are pulled together.", least=0
    )
    copy_examples: float = setting(
        0.0,
        "Made-up pairs for each real one, which teach the model to copy placeholders and numbers.",
        least=0,
        below=1,
    )
    replay: float = setting(
        0.0, "In a warm start, the parent's pairs for each new one.", least=0, inherited=False
    )

    batch_size: int = setting(4096, "Tokens a replica takes at once, padding included.", least=1)
    optimizer_multistep_accumulate_steps: int = setting(
        1, "Batches that each replica adds up for one update.", least=1
    )
    max_length: int = setting(256, "Pairs with more pieces on a side are not trained on.", least=2)
    tokens_per_pass: int = setting(
        0,
        "The most tokens in a micro-batch, into which batches are split; 0 fits the memory.",
        least=0,
    )
    precision: str = setting(
        "auto",
        "Of matrix products in training; `auto` takes 16 bits where the hardware has them.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    xla: bool | None = setting(
        None, "Compile the forward and backward pass with XLA. Default: on GPUs, if the model can."
    )

    optimizer: str = setting(
        "adam",
        "Muon updates the projections, and leaves the rest to Adam.",
        choices=("adam", "muon"),
    )
    learning_rate_schedule: str = setting(
        "constant*linear_warmup*rsqrt_decay*rsqrt_hidden_size", "Factors of the learning rate."
    )
    learning_rate_constant: float = setting(2.0, "The `constant` factor.", least=0)
    learning_rate_warmup_steps: int = setting(8000, "Updates to the peak rate.", least=1)
    optimizer_adam_beta1: float = setting(0.9, "Adam's decay of the mean.", least=0, below=1)
    optimizer_adam_beta2: float = setting(0.997, "Adam's decay of the square.", least=0, below=1)
    optimizer_adam_epsilon: float = setting(1e-9, "Adam's epsilon.", least=1e-30)
    optimizer_muon_momentum: float = setting(0.95, "Muon's momentum.", least=0, below=1)
    weight_decay: float = setting(
        0.0, "Each update shrinks every matrix by this share of the learning rate.", least=0
    )
    weight_average: float = setting(
        0.0,
        "Above 0, checkpoints hold a moving average of the weights over about this share of the "
        "updates so far.",
        least=0,
        below=1,
    )
    clip_grad_norm: float = setting(0.0, "Limit on an update's gradient norm; 0 is none.", least=0)

    max_epochs: int = setting(100, "Epochs in a run of no given length.", least=1)
    max_updates: int = setting(300_000, "Upper limit on such a run's updates.", least=1)
    checkpoint_steps: int = setting(1000, "The default of `--local_eval_frequency`.", least=1)
    average_checkpoints: int = setting(5, "Last checkpoints averaged when a run ends.", least=1)
    fit_search: bool = setting(
        False, "Bound translations' length by the training pairs, and choose `alpha` on dev."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % 2 or self.hidden_size % self.num_heads:
            raise UserError(
                f"hidden_size ({self.hidden_size}) must be even and a multiple of "
                f"num_heads ({self.num_heads})."
            )
        if self.position_encoding == "rotary" and self.hidden_size % (2 * self.num_heads):
            raise UserError(
                f"Rotary positions need hidden_size ({self.hidden_size}) to be a multiple of twice "
                f"num_heads ({self.num_heads})."
            )
        for factor in self.schedule_factors:
            if factor not in SCHEDULE_FACTORS:
                raise unknown_name("learning_rate_schedule factor", factor, SCHEDULE_FACTORS)

    @property
    def encoder_layers(self) -> int:
        return self.num_encoder_layers or self.num_hidden_layers

    @property
    def decoder_layers(self) -> int:
        return self.num_decoder_layers or self.num_hidden_layers

    @property
    def layer_weights(self) -> int:
        """The weights of a plain model's projections, which are nearly all but the embeddings."""
        layers, width = self.encoder_layers + self.decoder_layers, self.hidden_size
        return 4 * width**2 * (layers + self.decoder_layers) + 2 * width * self.filter_size * layers

    def plain_weights(self, vocab_size: int) -> int:
        """Return `layer_weights` together with those of one embedding."""
        return self.layer_weights + vocab_size * self.hidden_size

    @property
    def block_activations(self) -> int:
        """About how many values a token leaves for the backward pass in one layer."""
        return 24 * self.hidden_size + 3 * self.filter_size

    @property
    def activations(self) -> int:
        """The same in all layers, with two decoders."""
        return self.block_activations * (self.encoder_layers + 2 * self.decoder_layers)

    @property
    def passes(self) -> int:
        """How often an update computes its batch."""
        return 2 if self.rdrop_weight else 1

    @property
    def schedule_factors(self) -> list[str]:
        return [factor.strip() for factor in self.learning_rate_schedule.split("*")]

    def replace(self, **changes: Any) -> "HParams":
        """Return a copy with some values changed, of the class that its model declares.

        When the model changes, the settings that the new one lacks are dropped.
        """
        model = changes.get("model", self.model)
        cls = hparams_class(model, changes)
        kept = {name: value for name, value in self.values().items() if name in cls.declared()}
        return cls.of(**kept | changes)

    def with_changes(self, texts: Mapping[str, str]) -> "HParams":
        """Return a copy with the changes that a user wrote, as texts by name."""
        changed = self.replace(**hparams_class(texts.get("model", self.model), texts).parse(texts))
        changed.check_changes(texts.keys())
        return changed

    def check_changes(self, names: Collection[str]) -> None:
        """Refuse a change that has no effect beside the other values. A model's class may."""

    def architecture(self) -> dict[str, Any]:
        """Return the values that decide what the weights mean, the model's name among them."""
        return {name: v for name, v in self.values().items() if self.declared()[name].architecture}

    def differences(self, other: "HParams", *, architecture: bool) -> list[str]:
        """Return phrases that name where `other` differs, in or outside the architecture."""
        theirs = other.values()
        return [
            f"{name} is {value} in the run, {theirs[name]} now"
            for name, value in self.values().items()
            if self.declared()[name].architecture == architecture
            and value != theirs.get(name, value)
        ]


def hparams_class(model: str, names: Iterable[str] = ()) -> type[HParams]:
    """Return the class of a model's settings, and refuse any of `names` that is another's."""
    cls = registry.models[model].hparams_class
    for name in (name for name in names if name not in cls.declared()):
        for other in registry.models.names():
            if name in registry.models[other].hparams_class.declared():
                raise UserError(
                    f"The model {model} does not use {name}. Drop it, or choose --model={other}."
                )
    return cls
