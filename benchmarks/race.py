"""Minutes of training to 35 dev BLEU on raw Multi30k, beside OpenNMT-tf.

    python -m benchmarks.race FOLDER PLOT

Our rate falls to zero at a run's end, so each of our points is a whole run with no settings but
its minutes. OpenNMT-tf keeps its schedule. Its rate and warm-up are chosen on the smallest model,
then its size with those, and only the winner's own minutes count. Minutes include tracing, and
leave out evaluation. We take bfloat16 if the CPU has it, and OpenNMT-tf has only float32 there.
"""

import argparse
import contextlib
import itertools
import re
import subprocess
import tempfile
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks import opennmt, workload
from benchmarks.process import measure, ours
from t2t_sbd.data.lines import read_lines
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.runs.folder import RunFolder

Curve = list[tuple[float, float]]
"""Minutes, each with its dev BLEU, from `_UNTRAINED` on."""

GOAL = 35.0
_UNTRAINED = (0.0, 0.0)
_OUR_MINUTES = (0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5)
_MODELS = [
    opennmt.Model(2, width, 4, inner, attention_dropout=0, ffn_dropout=0)
    for width, inner in [(128, 384), (192, 384), (256, 512)]
]
_SCHEDULES = [(0.002, 400), (0.004, 200), (0.004, 400)]  # The smallest model's peak, and when.
_SCHEDULE_MINUTES, _SIZE_MINUTES, _MOST_MINUTES = 1, 3, 12
_BATCH_TOKENS, _UPDATES_APART = 2048, 400


class Recipe(NamedTuple):
    model: opennmt.Model
    peak_rate: float
    warm_up: int

    def __str__(self) -> str:
        layers, width, *_ = self.model
        return f"{layers}+{layers} layers of {width}, {self.peak_rate:.2g} at update {self.warm_up}"

    def resized(self, model: opennmt.Model) -> "Recipe":
        """Return the recipe for another model. The schedule divides by the root of the width."""
        rate = self.peak_rate * (self.model.num_units / model.num_units) ** 0.5
        return self._replace(model=model, peak_rate=rate)

    def config(self) -> dict[str, Any]:
        """Return its settings. As ours, it is judged by a moving average of the weights."""
        return {
            "params": {
                "learning_rate": self.peak_rate * (self.model.num_units * self.warm_up) ** 0.5,
                "decay_params": {"model_dim": self.model.num_units, "warmup_steps": self.warm_up},
                "length_penalty": 1.0,
                "maximum_decoding_length": 50,
            },
            "train": {
                "batch_size": _BATCH_TOKENS,
                "effective_batch_size": None,
                "moving_average_decay": 0.99,
            },
            "eval": {"steps": _UPDATES_APART, "save_eval_predictions": True, "batch_size": 64},
        }


def minutes_to_goal(curve: Curve) -> float:
    """Return when a curve first reaches the goal, between its points, or infinity."""
    for (earlier, low), (later, high) in itertools.pairwise(curve):
        if high >= GOAL:
            return float(np.interp(GOAL, [low, high], [earlier, later]))
    return np.inf


def _our_curve(multi30k: Path, work: Path) -> tuple[Curve, RunFolder]:
    curve = [_UNTRAINED]
    for minutes in _OUR_MINUTES:
        run, flags = RunFolder(work / f"ours-{minutes}"), workload.multi30k_flags(multi30k)
        limits = {"train_minutes": minutes, "local_eval_frequency": 10**6}
        flags |= {"data_dir": work / "data", "output_dir": run.path}
        measure(ours("trainer", **flags, **limits, random_seed=1))
        curve.append((minutes, run.checkpoints.last(1)[0].info.dev_bleu))
        print(f"t2t-sbd: {curve[-1][1]:.1f} after {minutes} minutes", flush=True)
        if curve[-1][1] >= GOAL:
            break
    return curve, run


def _evaluations(
    command: list[str], folder: Path, run: RunFolder
) -> Generator[tuple[float, float], None, None]:
    """Yield the minutes and dev BLEU of each evaluation. Meanwhile the training is suspended."""
    references = [[target for _, target in run.dev]]
    with psutil.Popen([*command, "--with_eval"], stderr=subprocess.PIPE, text=True) as process:
        try:
            seconds, since, line = 0.0, time.monotonic(), ""
            for line in process.stderr:
                if "Training on " in line:  # This follows its start-up, and comes before tracing.
                    since = time.monotonic()
                elif "Running evaluation" in line:
                    seconds += time.monotonic() - since
                elif found := re.search(r"Evaluation result for step (\d+)", line):
                    process.suspend()
                    lines = read_lines(folder / f"eval/predictions.txt.{found[1]}")
                    ids = [[int(i) for i in each.split() if i.isdecimal()] for each in lines]
                    score = make_bleu("13a").corpus_score(run.vocabulary.decode(ids), references)
                    yield seconds / 60, score.score
                    process.resume()
                    since = time.monotonic()
            raise SystemExit(f"OpenNMT-tf ended: {line}")
        finally:
            process.kill()


def _their_curves(multi30k: Path, run: RunFolder, work: Path) -> dict[str, Curve]:
    data = opennmt.write_data(multi30k, run.vocabulary, work)
    curves: dict[Recipe, Curve] = {}
    runs = {}
    with contextlib.ExitStack() as stack:

        def score(recipe: Recipe, minutes: float) -> float:
            """Start or continue a recipe's run, and return its BLEU after so many minutes."""
            if recipe not in runs:
                folder, config = work / f"theirs-{len(runs)}", recipe.config() | {"data": data}
                command = opennmt.train_command(folder, recipe.model, config)
                runs[recipe], curves[recipe] = _evaluations(command, folder, run), [_UNTRAINED]
                stack.callback(runs[recipe].close)
            curve = curves[recipe]
            while curve[-1][0] < minutes and curve[-1][1] < GOAL:
                curve.append(next(runs[recipe]))
                print(f"{recipe}: {curve[-1][1]:.1f} after {curve[-1][0]:.2f} minutes", flush=True)
            return float(np.interp(minutes, *np.transpose(curve)))

        schedules = [Recipe(_MODELS[0], *schedule) for schedule in _SCHEDULES]
        best = max(schedules, key=lambda recipe: score(recipe, _SCHEDULE_MINUTES))
        best = max(map(best.resized, _MODELS), key=lambda recipe: score(recipe, _SIZE_MINUTES))
        score(best, _MOST_MINUTES)
    return {f"OpenNMT-tf, {recipe}": curve for recipe, curve in curves.items()}


def plot(curves: Mapping[str, Curve], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker=".", label=name)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.set(xlabel="minutes of training", ylabel="dev BLEU")
    axes.legend(fontsize="small")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("multi30k", type=Path, help="holds train.en and so on")
    parser.add_argument("plot", type=Path, help="the picture to write")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        own, run = _our_curve(given.multi30k, Path(work))
        theirs = _their_curves(given.multi30k, run, Path(work))
    plot({"t2t-sbd, a whole run for each point": own} | theirs, given.plot)
    fast, slow = minutes_to_goal(own), min(map(minutes_to_goal, theirs.values()))
    bound = "more than " * (slow > _MOST_MINUTES)
    slow = min(slow, _MOST_MINUTES)
    print(f"To {GOAL:g} BLEU: {fast:.2f} minutes against {bound}{slow:.2f}.")
    print(f"That is {bound}{slow / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
