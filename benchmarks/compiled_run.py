"""Runs the compiled update that lies beside this file, and prints one line of JSON.

    python run.py [UPDATES]

It needs only JAX and NumPy, and uses JAX's first device.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def draw(index: int, spec: dict[str, Any]) -> np.ndarray:
    """Return a variable's first value. The weights are too large to store, so a seed gives them."""
    values = np.full(spec["shape"], spec["mean"], "float32")
    if spec["deviation"]:
        noise = np.random.default_rng(index).standard_normal(spec["shape"], "float32")
        values += np.float32(spec["deviation"]) * noise
    return values


def seconds(work: Callable[[], Any], times: int) -> list[float]:
    found = []
    for _ in range(times):
        started = time.perf_counter()
        work().block_until_ready()
        found.append(time.perf_counter() - started)
    return found


def peak_flops(dtype: str, size: int) -> float:
    """Return the speed of the device's best product of two random square matrices."""
    import jax

    a, b = jax.random.normal(jax.random.key(0), (2, size, size), dtype)
    product = jax.jit(jax.numpy.matmul)
    return 2 * size**3 / min(seconds(lambda: product(a, b), 20))


def main(folder: Path, updates: int) -> None:
    import jax
    import jax.extend

    facts = json.loads((folder / "step.json").read_bytes())
    backend = jax.extend.backend.get_backend()
    device = backend.devices()[0]
    options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = backend.compile_and_load((folder / "step.mlir").read_text(), [device], options)
    with np.load(folder / "arguments.npz") as archive:
        given = [jax.device_put(archive[name], device) for name in archive.files]
    state = [jax.device_put(draw(*each), device) for each in enumerate(facts["variables"])]
    written = [index for index, spec in enumerate(facts["variables"]) if spec["written"]]

    def update() -> Any:
        loss, *new = program.execute(given + state)
        for index, value in zip(written, new, strict=True):
            state[index] = value
        return loss

    loss = float(update())
    median = statistics.median(seconds(update, updates))
    last = float(update())
    planned = program.get_compiled_memory_stats()
    in_use = planned.argument_size_in_bytes + planned.temp_size_in_bytes
    in_use = (device.memory_stats() or {}).get("peak_bytes_in_use", in_use)
    peak = peak_flops(facts["dtype"], 1024 if device.platform == "cpu" else 8192)
    report = {
        "device": device.device_kind,
        "loss": loss,
        "expected_loss": facts["expected_loss"],
        "last_loss": last,
        "tokens_per_second": facts["tokens"] / median,
        "peak_memory_gib": in_use / 2**30,
        "peak_tflops": peak / 1e12,
        "share_of_peak": facts["flop"] / median / peak,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(__file__).parent, int(sys.argv[1]) if sys.argv[1:] else 10)
