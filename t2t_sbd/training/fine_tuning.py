"""What a warm start chooses and recalls, so that it learns new text and keeps what it knew."""

import collections
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import regex

from t2t_sbd.budget import Budget
from t2t_sbd.data.batching import IdPair, encoded, sample_pairs
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.schedules import peak_rate

log = logging.getLogger(__name__)

SCHEDULE = "constant*linear_warmup*linear_decay"
_SHARE_OF_PEAK = 0.15
_EPOCHS = 3
REPLAY = 4.0
_EVALUATIONS = 4
_MOST_REPLAYED = 50_000
_LEAST_SHARED_WORDS = 0.12  # Two domains of one language shared 0.14 or more, two languages 0.08.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]|[\p{L}\p{M}]+")


def tuning_recipe(parent: HParams, budget: Budget, keep_schedule: bool) -> HParams:
    """Return the parent's hyperparameters, changed for a short run at a lower rate."""
    recipe = parent.replace(replay=REPLAY)
    if keep_schedule:
        return recipe
    batch = parent.batch_size * parent.optimizer_multistep_accumulate_steps * budget.replicas
    updates = min(budget.updates, _EPOCHS * (1 + REPLAY) * budget.corpus_tokens / batch)
    peak = peak_rate(parent)
    if parent.learning_rate_schedule != SCHEDULE:  # Else the parent is itself tuned.
        peak *= _SHARE_OF_PEAK
    if budget.updates == budget.seconds == math.inf:
        interval = max(10, math.ceil(1.05 * updates / _EVALUATIONS))
        recipe = recipe.replace(checkpoint_steps=min(parent.checkpoint_steps, interval))
    return recipe.replace(
        learning_rate_schedule=SCHEDULE,
        learning_rate_constant=float(f"{peak:.2g}"),
        learning_rate_warmup_steps=int(min(200, max(10, updates / 10))),
        max_epochs=_EPOCHS,
    )


def writes_another_language(parent: Sequence[Pair], new: Sequence[Pair]) -> bool:
    """Return whether the targets of two dev sets have few of their running words in common."""
    theirs, ours = _words(parent), _words(new)
    our_total, their_total = ours.total(), theirs.total()
    shared = sum(min(ours[w] / our_total, theirs[w] / their_total) for w in ours & theirs)
    return shared < _LEAST_SHARED_WORDS


def _words(pairs: Iterable[Pair]) -> collections.Counter[str]:
    return collections.Counter(w for _, target in pairs for w in _WORD.findall(target.casefold()))


def parent_dev(parent: RunFolder, data: PreparedData) -> dict[str, list[Pair]]:
    """Return the parent's dev set by the name "parent", if it is there and tells anything new."""
    dev = parent.dev if parent.exists and parent.record.data else []
    return {"parent": dev} if dev and dev != data.dev else {}


def replayed_pairs(parent: RunFolder, data: PreparedData, backwards: bool) -> list[IdPair]:
    """Return a sample of the parent's training pairs, if they are still there."""
    try:
        known = parent.record.data
        theirs = PreparedData.open(Path(known["data_dir"], known["folder"]))
    except (UserError, OSError, KeyError):
        theirs = None
    if theirs is None:
        log.warning("%s has no prepared data to replay, so its text may be forgotten.", parent.path)
        return []
    if theirs.digest == data.digest:
        return []
    log.info("Replaying pairs from %s, so that they are not forgotten.", theirs.folder)
    pairs = sample_pairs(
        theirs if known["swapped"] == backwards else theirs.reversed(), _MOST_REPLAYED
    )
    if theirs.vocabulary.pieces == data.vocabulary.pieces[: theirs.vocabulary.size]:
        return pairs
    sides = (
        theirs.vocabulary.decode([ids[:-1] for ids in side]) for side in zip(*pairs, strict=True)
    )
    return encoded(list(zip(*sides, strict=True)), data.vocabulary)
