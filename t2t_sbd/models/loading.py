"""Making a registered model, and moving its weights to and from arrays."""

import logging
import re
from pathlib import Path

from t2t_sbd import registry
from t2t_sbd.checkpoints import Arrays
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.run_folder import RunFolder

log = logging.getLogger(__name__)


def build_model(hparams: HParams, vocab_size: int) -> Transformer:
    return registry.models[hparams.model](hparams, vocab_size)


def get_weights(model: Transformer) -> Arrays:
    return {name: variable.numpy() for name, variable in model.named_weights().items()}


def set_weights(model: Transformer, arrays: Arrays) -> None:
    """Sets all of a model's weights, or refuses."""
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


def load_model(run: RunFolder, checkpoint_path: str | Path | None = None) -> Transformer:
    """A run's model with its best weights, or those of the given checkpoint."""
    hparams = run.hparams
    checkpoint, arrays = run.choose(checkpoint_path)
    log.info("Using %s of %s.", checkpoint, run.path)
    model = build_model(hparams, run.vocabulary.size)
    set_weights(model, arrays)
    return model


def load_backward_model(run: RunFolder, checkpoint_path: str | Path | None = None) -> Transformer:
    """A run's right-to-left decoder as a model of its own, whatever else the run holds."""
    if registry.models[run.hparams.model].right_to_left:
        return load_model(run, checkpoint_path)
    checkpoint, arrays = run.choose(checkpoint_path)
    if not any(name.startswith("backward_decoder/") for name in arrays):
        raise UserError(f"{run.path} has no right-to-left decoder. Train a transformer_r2l.")
    log.info("Using the backward decoder of %s of %s.", checkpoint, run.path)
    model = build_model(run.hparams.replace(model="transformer_r2l"), run.vocabulary.size)
    stored = {
        name: re.sub("^decoder/", "backward_decoder/", name) for name in model.named_weights()
    }
    set_weights(model, {name: arrays[stored_name] for name, stored_name in stored.items()})
    return model
