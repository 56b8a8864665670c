"""Moving a model's weights to and from the arrays that checkpoints hold."""

import logging
from pathlib import Path

from t2t_sbd.errors import UserError
from t2t_sbd.models.base import TranslationModel, build_model
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Arrays

log = logging.getLogger(__name__)


def get_weights(model: TranslationModel) -> Arrays:
    """Return a copy of every weight, by name."""
    return {name: variable.numpy() for name, variable in model.named_weights().items()}


def set_weights(model: TranslationModel, arrays: Arrays) -> None:
    """Set all of a model's weights, or refuse."""
    variables = model.named_weights()
    for name in sorted(variables.keys() | arrays.keys()):
        shapes = [tuple(d[name].shape) if name in d else "absent" for d in (arrays, variables)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The checkpoint does not fit hparams.json: {name} is {shapes[0]} in one "
                f"and {shapes[1]} in the other."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def load_model(run: RunFolder, checkpoint_path: str | Path | None = None) -> TranslationModel:
    """Return a run's model with its best weights, or with those of the given checkpoint."""
    hparams = run.hparams
    checkpoint, arrays = run.choose(checkpoint_path)
    log.info("Using %s of %s.", checkpoint, run.path)
    model = build_model(hparams, run.vocabulary.size)
    set_weights(model, arrays)
    # An average has no progress of its own.
    known = [each.info.progress for each in (checkpoint, *reversed(run.checkpoints.numbered()))]
    if progress := next(filter(None, known), None):
        model.continue_from(checkpoint.info.update, progress.model_state)
    return model
