"""Pictures of scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from t2t_sbd import atomic
from t2t_sbd.errors import UserError, import_extra
from t2t_sbd.evaluation.comparison import LengthGroup


def plot_by_length(systems: Mapping[str, Sequence[LengthGroup]], path: Path) -> None:
    """Draw each system's BLEU by source length."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path} must end in .png, .svg or .pdf.")
    figure = import_extra("matplotlib.figure", "plots").Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, groups in systems.items():
        labels = [f"{group.lengths}\n({group.sentences})" for group in groups]
        axes.plot(labels, [group.bleu for group in groups], marker="o", label=name)
    axes.set(xlabel="source length (sentences)", ylabel="BLEU")
    axes.legend()
    with atomic.publishing(path) as new:
        figure.savefig(new)
