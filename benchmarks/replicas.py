"""The host's share of training on 8 GPUs: start-up, and Python's time in an update.

    python -m benchmarks.replicas

CPU replicas stand in for the GPUs, and trace the same graphs. The model is `transformer_big_sbd`
at its real depth, but narrow, since the host's work depends only on how many tensors there are.
"""

import statistics
import time
from unittest import mock

import numpy as np
from tensorflow.python.eager import execute

from benchmarks.compiled_step import AsOnGpus
from t2t_sbd import registry
from t2t_sbd.data.batch import Batch
from t2t_sbd.models.base import build_model
from t2t_sbd.models.phases import Point
from t2t_sbd.runtime import start_tensorflow
from t2t_sbd.training import packing
from t2t_sbd.training.gradients import Trace
from t2t_sbd.training.update import Updater

REPLICAS = 8


def main() -> None:
    start_tensorflow()
    narrow = {"hidden_size": 32, "filter_size": 32, "xla": False}
    hparams = registry.hparams_sets["transformer_big_sbd"]().replace(**narrow)
    started, replicas = time.perf_counter(), AsOnGpus(cpu_replicas=REPLICAS)
    with replicas.strategy.scope():
        model = build_model(hparams, 100)
    updater = Updater(model, replicas)
    phase = model.phase(Point(2, state={"warm_steps": 1}))
    batches = [Batch(*np.full((2, 8, 8), 2, "int32"))] * REPLICAS
    print(f"Making the weights: {time.perf_counter() - started:.0f} s")
    with mock.patch.object(packing, "_LEAST_PACK", 1):  # as at the real width
        updater.gradients.function(Trace.of(phase))
    print(f"With tracing the pass: {time.perf_counter() - started:.0f} s", flush=True)
    updater(batches, (0, 1), phase, 1e-4)
    print(f"To the end of the first update, without XLA: {time.perf_counter() - started:.0f} s")

    inside, native, times = [], execute.quick_execute, []

    def timed(*arguments, **keywords):
        entered = time.perf_counter()
        results = native(*arguments, **keywords)
        inside.append(time.perf_counter() - entered)
        return results

    with mock.patch.object(execute, "execute", timed):
        for update in range(2, 13):
            inside.clear()
            started = time.perf_counter()
            updater(batches, (0, update), phase, 1e-4)
            times.append(time.perf_counter() - started - sum(inside))
    print(f"Python in an update: {1000 * statistics.median(times):.1f} ms")


if __name__ == "__main__":
    main()
