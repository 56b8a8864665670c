"""From run folders to a Translator: one model, an ensemble, or a pair that reranks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t2t_sbd.decoding.ensemble import Ensemble
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.reranking import Reranker
from t2t_sbd.decoding.search import Searchable
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.errors import UserError
from t2t_sbd.models.loading import load_backward_model, load_model
from t2t_sbd.run_folder import RunFolder


def open_translator(
    run: RunFolder,
    checkpoint_path: str | Path | None,
    ensemble: Sequence[RunFolder],
    rerank_with: RunFolder | None,
    changes: dict[str, Any],
) -> Translator:
    options = DecodeOptions.for_run(run, **changes)
    for other in ensemble:
        if other.vocabulary.pieces != run.vocabulary.pieces:
            raise UserError(
                f"{other.path} and {run.path} differ in vocabulary, so cannot be joined."
            )
    model: Searchable = load_model(run, checkpoint_path)
    if ensemble:
        model = Ensemble([model, *map(load_model, ensemble)])
    if rerank_with is None:
        return Translator(model, run.vocabulary, options)
    checkpoint = checkpoint_path if rerank_with.path.resolve() == run.path.resolve() else None
    load = load_model if model.right_to_left else load_backward_model
    judges = [(model, run.vocabulary), (load(rerank_with, checkpoint), rerank_with.vocabulary)]
    return Reranker(judges, options)
