"""Trains the runs that `compiled.py` has written beside this file. It needs only JAX and NumPy.

    python replay.py RESULTS [RUN ...]

Every pass and every step of the optimizer is a program that TensorFlow wrote. This file draws the
first weights, cuts the batches and calls those programs. A run waits for the one that it starts
from, which must be named before it.
"""

import functools
import itertools
import json
import lzma
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

AVERAGE = "average/"
"""The start of the name of a weight's moving average."""


def padded(ids: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Map sentences that lie end to end to [sentences, width]."""
    rows = np.zeros((len(lengths), width), ids.dtype)
    rows[np.arange(width) < lengths[:, None]] = ids
    return rows


def batches(
    lengths: np.ndarray, tokens: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each batch's row numbers and longest side for ever, by the rule of `BatchStream`.

    `lengths` is [2, pairs].
    """
    longer = lengths.max(0)
    while True:
        order = rng.permutation(len(longer))
        order = order[np.lexsort((lengths[0, order] - lengths[1, order], -longer[order]))]
        starts = [0]
        while starts[-1] < len(order):
            starts.append(starts[-1] + max(1, tokens // longer[order[starts[-1]]]))
        for index in rng.permutation(len(starts) - 1):
            yield order[starts[index] : starts[index + 1]], longer[order[starts[index]]]


def first_values(variables: Mapping[str, Any], seed: int) -> dict[str, np.ndarray]:
    """Return normal values of each variable's mean and deviation. An average has its weight's."""
    rng, values = np.random.default_rng(seed), {}
    for name, spec in variables.items():
        noise = rng.standard_normal(spec["shape"], "float32") if spec["deviation"] else 0
        values[name] = np.full(spec["shape"], spec["mean"] + spec["deviation"] * noise, "float32")
    return {name: values[name.removeprefix(AVERAGE)] for name in values}


class Replay:
    """The runs of a folder, on one device."""

    def __init__(self, folder: Path, results: Path, device: Any) -> None:
        self._folder, self._results, self._device = folder, results, device
        self._compilers = ThreadPoolExecutor()
        self._programs: dict[str, Future[Any]] = {}

    def prepare(self, name: str) -> None:
        """Begin to compile a run's programs."""
        run = self._description(name)
        phases = ([*phase["passes"], phase["step"]] for phase in run["phases"])
        for program in [*itertools.chain(*phases), run["dev_loss"]]:
            if program not in self._programs:
                self._programs[program] = self._compilers.submit(self._compile, program)

    def train(self, name: str) -> None:
        """Write <name>.npz: the weights that translate, in float16, and the curve of dev loss."""
        import jax

        run, put = self._description(name), functools.partial(jax.device_put, device=self._device)
        tape, corpus = (dict(np.load(self._folder / f"{x}.npz")) for x in (name, run["corpus"]))
        lengths, shapes = corpus["lengths"], run["shapes"]
        sides = [padded(corpus[f"ids_{i}"], lengths[i], shapes[-1][1]) for i in (0, 1)]
        dev = [put(list(batch)) for batch in corpus["dev"]]
        state = put(self._first_state(run))
        rng, curve, started = np.random.default_rng([run["seed"], 1]), [], time.monotonic()
        updates = zip(tape["phases"], batches(lengths, run["batch_size"], rng), strict=False)
        for update, (phase, (rows, longest)) in enumerate(updates):
            programs = run["phases"][phase]
            bucket = next(i for i, (_, width) in enumerate(shapes) if width >= longest)
            ids = np.zeros((2, *shapes[bucket]), "int32")
            ids[:, : len(rows)] = [side[rows, : ids.shape[2]] for side in sides]
            values = tape["values"][update, : programs["values"]].copy()
            values[0] = 1 / lengths[1, rows].sum()
            seed = rng.integers(2**31, size=2, dtype="int32")
            *given, rates = put([*ids, seed, values, tape["rates"][update]])
            packs = self._call(programs["passes"][bucket], given, state)
            self._call(programs["step"], [*packs, rates], state)
            if tape["evaluated"][update]:
                averaged = {k: state.get(AVERAGE + k, state[k]) for k in state}
                sums = [self._call(run["dev_loss"], batch, averaged)[0] for batch in dev]
                loss = sum(map(float, sums)) / np.count_nonzero(corpus["dev"][:, 1])
                curve.append((update + 1, loss))
                seconds = time.monotonic() - started
                print(f"{name} {update + 1}: dev loss {loss:.4f}, {seconds:.1f} s", flush=True)
        weights = {k: state.get(AVERAGE + k, state[k]) for k in run["translating"]}
        kept: dict[str, Any] = {k: np.asarray(v).astype("float16") for k, v in weights.items()}
        np.savez_compressed(self._results / f"{name}.part.npz", curve=curve, **kept)
        (self._results / f"{name}.part.npz").replace(self._results / f"{name}.npz")

    def _description(self, name: str) -> Any:
        return json.loads((self._folder / f"{name}.json").read_bytes())

    def _first_state(self, run: Any) -> dict[str, np.ndarray]:
        values = first_values(run["variables"], run["seed"])
        if run["parent"]:
            parent = np.load(self._results / f"{run['parent']}.npz")
            for name in values:
                if name.removeprefix(AVERAGE) in parent:
                    values[name] = parent[name.removeprefix(AVERAGE)].astype("float32")
        return values

    def _compile(self, name: str) -> tuple[Any, list[str], list[str]]:
        import jax.extend

        program = json.loads(lzma.decompress((self._folder / f"{name}.xz").read_bytes()))
        options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
        compiled = self._device.client.compile_and_load(program["text"], [self._device], options)
        return compiled, program["reads"], program["writes"]

    def _call(self, name: str, given: list[Any], state: dict[str, Any]) -> list[Any]:
        """Return a program's own results, and put the variables that it changes into `state`."""
        compiled, reads, writes = self._programs[name].result()
        results = compiled.execute([*given, *(state[name] for name in reads)])
        own = len(results) - len(writes)
        state.update(zip(writes, results[own:], strict=True))
        return results[:own]


def main(folder: Path, results: str, *names: str) -> None:
    import jax

    Path(results).mkdir(parents=True, exist_ok=True)
    replay = Replay(folder, Path(results), jax.devices()[0])
    runs = names or [
        path.stem for path in sorted(folder.glob("*.json"), key=lambda p: p.stat().st_mtime)
    ]
    for name in runs:
        replay.prepare(name)
    for name in runs:
        replay.train(name)


if __name__ == "__main__":
    main(Path(__file__).parent, *sys.argv[1:])
