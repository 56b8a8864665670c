"""The sets that choose their own values from the corpus, the devices and the time allowed."""

import dataclasses
import math

from t2t_sbd.budget import Budget
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import hparams_sets, models, register_hparams

_SHAPES = [  # width, feed-forward width, heads, encoder layers, decoder layers
    (128, 256, 4, 2, 2),
    (128, 384, 4, 3, 2),
    (192, 384, 4, 3, 2),
    (256, 512, 4, 3, 2),
    (256, 1024, 4, 4, 3),
    (384, 1024, 8, 6, 3),
    (512, 2048, 8, 6, 6),
    (1024, 4096, 16, 6, 6),
]
_PUBLISHED_WIDTH = 512  # From here on, the recipe is a published one.
_EPOCHS = 40
_LEAST_UPDATES = 500
_LEAST_RDROP_DROPOUT = 0.1
_HOURS_ON_A_CPU, _HOURS_ON_GPUS = 3, 72


@register_hparams
def transformer_auto(budget: Budget = Budget()) -> HParams:
    """The default: the largest model that the corpus and the time can train well."""
    sizes = [_sized(*shape) for shape in _SHAPES]
    affordable = [size for size in sizes if _can_train(size, budget)]
    size = max(affordable, key=lambda size: size.layer_weights, default=sizes[0])
    tokens, batch = _tokens_and_batch(size, budget)
    updates, epochs = tokens / batch, tokens / budget.corpus_tokens
    # These two limits are for a run of no given length, such as a later warm start from this one.
    in_time = math.ceil(_tokens_in(_longest_wait(budget), size, budget) / batch)
    length = {"max_epochs": _EPOCHS, "max_updates": min(HParams.max_updates, in_time)}
    length["batch_size"] = max(256, batch // budget.replicas)
    if size.hidden_size >= _PUBLISHED_WIDTH:
        return _published(size).replace(**length)
    # Dropout begins where the corpus repeats, and matters as far as the model could memorise it.
    capacity = min(1.0, size.layer_weights / budget.corpus_tokens) ** 0.5
    dropout = round(min(0.3, max(0.0, 0.1 * math.log2(epochs / 5)) * capacity), 2)
    if budget.passes > 1:  # Without dropout, R-Drop would compare two equal predictions.
        dropout = max(dropout, _LEAST_RDROP_DROPOUT)
    warmup = int(min(500, max(10, updates / 15)))
    peak = 0.02 * min(1.0, (800 / updates) ** 0.3) * (128 / size.hidden_size) ** 0.5
    return size.replace(
        **length,
        layer_prepostprocess_dropout=dropout,
        learning_rate_warmup_steps=warmup,
        learning_rate_constant=round(peak * (warmup * size.hidden_size) ** 0.5, 2),
        checkpoint_steps=1000 if updates > 5000 else 500,
    )


@register_hparams
def transformer_auto_sbd(budget: Budget = Budget()) -> HParams:
    """`transformer_auto` with the backward teacher, and sized for what that costs."""
    slower = dataclasses.replace(budget, cost=models["transformer_sbd"].cost)
    return transformer_auto(slower).replace(model="transformer_sbd")


def _sized(width: int, inner: int, heads: int, encoder: int, decoder: int) -> HParams:
    return hparams_sets["transformer_cpu"]().replace(
        hidden_size=width,
        filter_size=inner,
        num_heads=heads,
        num_hidden_layers=encoder,
        num_decoder_layers=0 if decoder == encoder else decoder,
    )


def _can_train(size: HParams, budget: Budget) -> bool:
    """Return whether a model has enough text to learn from, and enough time. Adam needs more."""
    weights, tokens_per_weight = size.layer_weights, 2 if size.hidden_size < _PUBLISHED_WIDTH else 6
    has_text = weights <= 3 * budget.corpus_tokens + 2_000_000
    return has_text and weights * tokens_per_weight <= _tokens_and_batch(size, budget)[0]


def _tokens_and_batch(size: HParams, budget: Budget) -> tuple[float, int]:
    """Return how many tokens a model of this size will train on, in all and in an update."""
    usual = _EPOCHS * budget.corpus_tokens
    if budget.seconds == budget.updates == math.inf:
        tokens = min(usual, _tokens_in(_longest_wait(budget), size, budget))
    else:
        tokens = min(budget.updates * _batch(usual), _tokens_in(budget.seconds, size, budget))
    # The published warm-up needs more updates.
    batch = _batch(tokens if size.hidden_size < _PUBLISHED_WIDTH else tokens / 3)
    if budget.updates < math.inf:
        batch = min(batch, _batch(usual))
    return min(tokens, budget.updates * batch), batch


def _tokens_in(seconds: float, size: HParams, budget: Budget) -> float:
    weights = size.plain_weights(budget.vocab_size)
    return seconds * budget.tokens_per_second(weights)


def _longest_wait(budget: Budget) -> float:
    """Return the most seconds that a run of no given length takes."""
    return 3600 * (_HOURS_ON_GPUS if budget.on_gpu else _HOURS_ON_A_CPU)


def _batch(tokens: float) -> int:
    """Return the tokens of an update: the root of the run's, but enough updates to learn from."""
    wanted = min(max(2048, 1.2 * tokens**0.5), tokens / _LEAST_UPDATES)
    return 2 ** min(15, max(8, round(math.log2(wanted))))


def _published(size: HParams) -> HParams:
    """Return the recipe of the large models, for which Muon's gain is not established."""
    name = "transformer_base_sbd" if size.hidden_size == _PUBLISHED_WIDTH else "transformer_big_sbd"
    return hparams_sets[name]().replace(model="transformer", fit_search=True, copy_examples=0.01)
