"""Training speed against OpenNMT-tf, in alternation, on the same pieces and the same model."""

import re
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import opennmt, workload
from benchmarks.process import measure, ours
from t2t_sbd.data.prepared import load_vocabulary
from t2t_sbd.runtime import LANES, start_tensorflow

UPDATES, WINDOW = 90, 30  # the first window holds the start-up, and is not counted

_ONE_GPU = {"CUDA_VISIBLE_DEVICES": "0"}


class Speed(NamedTuple):
    tokens_per_second: float
    """Target tokens, padding excluded."""
    peak_gib: float


def compare(multi30k: Path, work: Path, rounds: int) -> None:
    prepared = workload.prepare(multi30k, work)
    sbd = "model=transformer_sbd,sbd_warm_steps="
    systems: dict[str, Callable[[], Speed]] = {
        "OpenNMT-tf": _opennmt(multi30k, prepared, work),
        "plain": lambda: _ours(prepared, work, ""),
        "plain, float32": lambda: _ours(prepared, work, "precision=float32"),
        "SBD": lambda: _ours(prepared, work, f"{sbd}1"),
        "SBD, teacher only": lambda: _ours(prepared, work, f"{sbd}{UPDATES}"),
    }
    results = [{name: system() for name, system in systems.items()} for _ in range(rounds)]
    peaks = _matrix_peaks()
    print("| system | tokens/s | by round | to OpenNMT-tf | cost to plain | GiB | of peak |")
    print("|---|---|---|---|---|---|---|")
    for name in systems:
        speeds = [result[name].tokens_per_second for result in results]
        to_peer, cost = (
            statistics.median(r[a].tokens_per_second / r[b].tokens_per_second for r in results)
            for a, b in [(name, "OpenNMT-tf"), ("plain", name)]
        )
        peak = peaks["float32" if name in ("OpenNMT-tf", "plain, float32") else "auto"]
        share = statistics.median(speeds) * workload.FLOP_PER_TOKEN / peak
        print(
            f"| {name} | {statistics.median(speeds):,.0f} | {' '.join(f'{s:,.0f}' for s in speeds)}"
            f" | {to_peer:.2f} | {cost:.2f} | {max(r[name].peak_gib for r in results):.1f}"
            f" | {'' if 'SBD' in name else f'{share:.0%}'} |"
        )
    print("Peak GFLOP/s:", {name: round(peak / 1e9) for name, peak in peaks.items()})
    print(f"Waiting for input: {_input_share(prepared):.2%} of a plain update")


def _ours(prepared: Path, work: Path, changes: str) -> Speed:
    shutil.rmtree(work / "run", ignore_errors=True)
    command = ours(
        "trainer",
        hparams=f"{workload.HPARAMS},{changes}",
        data_dir=prepared.parent,
        output_dir=work / "run",
        train_steps=UPDATES,
        log_step_count_steps=WINDOW,
        eval_steps=1,
    )
    done = measure(command, _ONE_GPU)
    windows = re.findall(r"([\d,]+) tokens/s", done.output)[2:]  # update 1 has a line too
    return Speed(statistics.harmonic_mean(int(w.replace(",", "")) for w in windows), done.peak_gib)


def _opennmt(multi30k: Path, prepared: Path, work: Path) -> Callable[[], Speed]:
    config = {
        "data": opennmt.write_data(multi30k, load_vocabulary(prepared), work),
        "train": {
            "batch_size": workload.BATCH_TOKENS,
            "effective_batch_size": None,
            "max_step": UPDATES,
            "save_summary_steps": WINDOW,
            "average_last_checkpoints": 0,
        },
    }
    model = opennmt.Model(workload.LAYERS, workload.HIDDEN, workload.HEADS, workload.FILTER)
    command = opennmt.train_command(work / "opennmt", model, config)

    def train() -> Speed:
        shutil.rmtree(work / "opennmt", ignore_errors=True)
        done = measure(command, _ONE_GPU)
        windows = re.findall(r"(\d+) target\)", done.output)[1:]
        return Speed(statistics.harmonic_mean(map(int, windows)), done.peak_gib)

    return train


def _matrix_peaks() -> dict[str, float]:
    """FLOP/s of the fastest of many large products, in float32 and in the default precision."""
    start_tensorflow()
    import tensorflow as tf

    from t2t_sbd.training.replicas import Replicas

    peaks = {}
    for name in ("float32", "auto"):
        matrices = tf.unstack(tf.random.normal([LANES, 2048, 2048]))
        matrices = [tf.cast(matrix, Replicas().precision(name)) for matrix in matrices]
        product = tf.function(lambda xs: sum(tf.matmul(x, x)[0, 0] for x in xs), autograph=False)
        times = []
        for _ in range(30):
            start = time.perf_counter()
            product(matrices).numpy()
            times.append(time.perf_counter() - start)
        peaks[name] = LANES * 2 * 2048**3 / min(times)
    return peaks


def _input_share(prepared: Path) -> float:
    from t2t_sbd.data.batching import BatchStream, Buckets, Position
    from t2t_sbd.data.prepared import PreparedData
    from t2t_sbd.models.base import build_model
    from t2t_sbd.models.phases import Phase
    from t2t_sbd.training.options import RecipeOptions
    from t2t_sbd.training.recipe import Recipe
    from t2t_sbd.training.replicas import Replicas
    from t2t_sbd.training.update import Updater

    hparams = Recipe.of(RecipeOptions((workload.HPARAMS,))).resolve()
    data, replicas = PreparedData.open(prepared), Replicas()
    with replicas.strategy.scope():
        updater = Updater(build_model(hparams, data.vocabulary.size), replicas)
    stream = BatchStream(data, Buckets(hparams.batch_size, hparams.max_length), seed=1)
    batches = stream.read(Position(0, stream.batches_per_epoch - 20))  # an epoch ends on the way
    waiting = working = 0.0
    for update in range(41):
        start = time.perf_counter()
        fetched = [next(batches)[0] for _ in range(replicas.count)]
        middle = time.perf_counter()
        updater(fetched, (1, update), Phase({"forward": 1.0}), 1e-4)
        if update:
            waiting, working = waiting + middle - start, working + time.perf_counter() - middle
    return waiting / (waiting + working)
