"""The devices that train, and what suits them."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.runtime import usable_cores

Made = TypeVar("Made")

DEVICE_FILES = Path("/dev")


class Replicas:
    """A distribution strategy over this machine's GPUs or CPU, or over the workers of TF_CONFIG."""

    def __init__(self, gpus: int | None = None, cpu_replicas: int | None = None) -> None:
        self._gpus = _choose_gpus(gpus, cpu_replicas)
        if self._gpus:
            devices = [f"GPU:{index}" for index in range(len(self._gpus))]
        else:
            devices = _split_cpu(cpu_replicas or 1)
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        self.workers = max(1, sum(len(cluster.get(job, [])) for job in ("chief", "worker")))
        if self.workers == 1:
            reduction = None if len(devices) > 1 else tf.distribute.ReductionToOneDevice()
            # A second run in one process would else reuse the first's keys, for other shapes.
            tf.distribute.MirroredStrategy._collective_key_base += 1
            self.strategy = tf.distribute.MirroredStrategy(devices, cross_device_ops=reduction)
            self.is_chief = True
        elif (cpu_replicas or 1) > 1:
            raise UserError("Under TF_CONFIG a CPU worker is one replica. Drop --cpu_replicas.")
        else:
            kinds = tf.distribute.experimental.CommunicationImplementation
            options = tf.distribute.experimental.CommunicationOptions(
                implementation=kinds.NCCL if self._gpus else kinds.RING
            )
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
            self.is_chief = self.strategy.extended.should_checkpoint
        self._sum = tf.function(self._sum_over_replicas, autograph=False)

    @property
    def count(self) -> int:
        """The number of replicas, over all workers."""
        return self.strategy.num_replicas_in_sync

    @property
    def on_gpu(self) -> bool:
        """Whether the replicas are GPUs."""
        return bool(self._gpus)

    def __str__(self) -> str:
        kind = "GPU" if self.on_gpu else "CPU replica"
        where = f" of {self.workers} workers" if self.workers > 1 else ""
        return f"{self.count} {kind}{'s' * (self.count > 1)}{where}"

    def precision(self, requested: str) -> str:
        """Resolve "auto" to the fastest type that the hardware computes natively."""
        if requested != "auto":
            return requested
        if not self.on_gpu:
            return "bfloat16" if _cpu_has_bfloat16() else "float32"
        major = self._compute_capability()
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"

    def flops(self, precision: str) -> float:
        """Return roughly what all replicas compute a second in training.

        It goes by the kind of device and is not measured, so that a command always gives the same
        model. The CPU figures are from two cores. The GPU's are a third of published peaks.
        """
        narrow = self.precision(precision) == self.precision("auto") != "float32"
        if self.on_gpu:
            peak = {7: 1.2e14, 8: 3e14}.get(self._compute_capability(), 9e14) if narrow else 1.2e13
            return self.count * peak / 3
        # The small ops of a model that a CPU can train do not keep many cores busy.
        return self.workers * min(8, usable_cores()) * (2.2e11 if narrow else 1.1e11)

    def _compute_capability(self) -> int:
        details = [tf.config.experimental.get_device_details(gpu) for gpu in self._gpus]
        return min(gpu.get("compute_capability", (0, 0))[0] for gpu in details)

    def all_reduce(self, vectors: list[Any]) -> list[Any]:
        """Give every replica the sum of each of their vectors. Call it in a tf.function."""
        if self.count == 1:
            return vectors
        # A function's arguments have no device, and without one TensorFlow takes a slow path.
        placed = self.strategy.run(as_written(lambda own: [*map(tf.identity, own)]), (vectors,))
        apart = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1)  # No more copies.
        return self.strategy.extended.batch_reduce_to("SUM", [(v, v) for v in placed], apart)

    def sum_over_workers(self, values: Sequence[float]) -> list[float]:
        """Wait for every worker, and add up what each gives."""
        if self.workers == 1:
            return list(values)
        total = self._sum(tf.constant(values, tf.float64)).numpy()
        return (total * self.workers / self.count).tolist()

    def broadcast_from_chief(self, value: float) -> float:
        """Return the chief's value, so that a decision from a clock or a score is everyone's."""
        return self.sum_over_workers([value if self.is_chief else 0.0])[0]

    def chief_first(self, make: Callable[[], Made]) -> Made:
        """Return what a function makes on the chief, and then finds on the other workers."""
        made = [make()] if self.is_chief else []
        self.sum_over_workers([0])
        return made[0] if made else make()

    @contextlib.contextmanager
    def naming_lost_workers(self) -> Iterator[None]:
        """Turn the failure of a collective into a message."""
        errors = tf.errors
        try:
            yield
        except (errors.UnavailableError, errors.AbortedError, errors.CancelledError):
            if self.workers == 1:
                raise
            raise UserError(
                "Another worker has gone. Start them all again with the same commands, and they "
                "go on from the last checkpoint."
            ) from None

    def _sum_over_replicas(self, values: tf.Tensor) -> tf.Tensor:
        return self.strategy.reduce("SUM", self.strategy.run(tf.identity, args=(values,)), None)


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep strategy.run from rewriting a function with AutoGraph, which takes seconds."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))


def _choose_gpus(wanted: int | None, cpu_replicas: int | None) -> list[tf.config.PhysicalDevice]:
    visible = tf.config.get_visible_devices("GPU")
    if wanted and cpu_replicas:
        raise UserError("Give --worker_gpu or --cpu_replicas, not both.")
    if wanted and wanted > len(visible):
        raise UserError(
            f"--worker_gpu={wanted}, but TensorFlow sees {len(visible)} GPUs. Drop the flag, or "
            "check CUDA_VISIBLE_DEVICES and install the CUDA libraries with the extra [cuda]."
        )
    if wanted is None and not cpu_replicas and _has_unusable_gpu():
        raise UserError(
            "This machine has an NVIDIA GPU that TensorFlow cannot use. Install the CUDA libraries "
            "with the extra [cuda]; TF_CPP_MIN_LOG_LEVEL=0 shows what is missing. To train on the "
            "CPU, give --worker_gpu=0."
        )
    chosen = [] if cpu_replicas else visible[:wanted]
    if chosen != visible:
        # Once TensorFlow is running it is too late to hide the others, which only stand idle.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(chosen, "GPU")
    return chosen


def _has_unusable_gpu() -> bool:
    """Return whether the driver shows a GPU that the user has not hidden, and TensorFlow none."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    found = any(DEVICE_FILES.glob("nvidia[0-9]*"))
    return found and not hidden and not tf.config.list_physical_devices("GPU")


def _split_cpu(count: int) -> list[str]:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if count > len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        try:
            tf.config.set_logical_device_configuration(cpu, parts)
        except RuntimeError:
            raise UserError(
                "TensorFlow can split the CPU into replicas only before its first op. "
                "Restart Python and train first, or drop cpu_replicas."
            ) from None
    return [f"CPU:{index}" for index in range(count)]


def _cpu_has_bfloat16() -> bool:
    """Only oneDNN uses the instructions, and it is on by default where they exist on x86 Linux."""
    if sys.platform != "linux" or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    return bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
