"""Turning a tensor2tensor run folder into one of ours."""

import logging
from pathlib import Path
from typing import Any

from t2t_sbd import atomic
from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import build_model
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Info, Record
from t2t_sbd.runs.loading import set_weights
from t2t_sbd.t2t.checkpoint import OriginalCheckpoint, convert_weights
from t2t_sbd.t2t.hparams_json import convert_hparams, read_flags, read_hparams

log = logging.getLogger(__name__)


def import_run(
    t2t_dir: Path, vocab_file: Path, output_dir: Path, target_space_id: int | None = None
) -> None:
    """Make a run folder from the original's output_dir and its .subwords file."""
    if not atomic.is_vacant(output_dir):
        raise UserError(f"{output_dir} is not empty. Give a new --output_dir.")
    flags, original = read_flags(t2t_dir), read_hparams(t2t_dir)
    if flags.get("model", "transformer") != "transformer":
        raise UserError(f"The run's model is {flags['model']}. Only transformer can be imported.")
    vocabulary = SubwordVocabulary(vocab_file.read_bytes())
    checkpoint = OriginalCheckpoint(t2t_dir)
    hparams = convert_hparams(original, attention_bias=checkpoint.is_fused)
    space_id = _space_id(checkpoint, original, target_space_id)
    weights = convert_weights(checkpoint.variables, hparams, space_id)
    if (size := len(weights["embedding/matrices/0"])) != vocabulary.size:
        raise UserError(
            f"The model has {size} pieces but {vocab_file} has {vocabulary.size}. "
            "Give the file from the data_dir that it was trained on."
        )
    set_weights(build_model(hparams, size), weights)  # refuses shapes that hparams.json belies

    # Imported models keep the original's search, and so its results.
    search = DecodeOptions(
        beam_size=4, alpha=0.6, extra_length=100, lookahead=0, min_length=0, process_text=False
    ).remembered()
    record = Record(flags.get("hparams_set", ""), hparams.values(), decode_defaults=search)
    with atomic.publishing(output_dir.resolve()) as new:
        run = RunFolder(new)
        run.write(record, hparams, vocabulary, dev=[])
        run.checkpoints.save(Info(checkpoint.update), weights)
    log.info("Imported %s into %s.", checkpoint.path, output_dir)


def _space_id(checkpoint: OriginalCheckpoint, original: dict[str, Any], given: int | None) -> int:
    """Return the row of the target space table that the encoder added; once, problems chose it."""
    trained = checkpoint.trained_space_id
    if given is not None and trained not in (None, given):
        raise UserError(f"Adam's state shows the target space id {trained}, not {given}.")
    for known in (given, trained):
        if known is not None:
            return known
    # This hparam came after 1.5.2, from which on every text problem has the id 0.
    modern = "use_target_space_embedding" in original and not checkpoint.is_fused
    if modern or not checkpoint.has_target_spaces:
        return 0
    raise UserError(
        "This checkpoint is from an old release and does not tell its target space id. Give "
        "--target_space_id: the problem's, such as 8 for German subwords or 3 for English ones."
    )
