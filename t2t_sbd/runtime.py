"""Starting TensorFlow as the product needs it, for the commands and for Python alike."""

import contextlib
import errno
import functools
import logging
import os
import sys
import threading
from collections.abc import Iterator

import psutil

from t2t_sbd.errors import UserError

LANES = 2
"""How many computations run side by side on a CPU, each op on its share of the cores.

The ops of a small model are too short to share well among all cores, and many use only one.
"""

_BACKEND = "tensorflow"
_MUTING = threading.RLock()
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EFBIG)


@functools.cache
def start_tensorflow() -> None:
    """Import TensorFlow quietly, with our thread settings and with exact float32 products.

    A variable that the user has set wins. TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own log.
    """
    if "keras" in sys.modules and (backend := sys.modules["keras"].backend.backend()) != _BACKEND:
        raise UserError(
            f"Keras is running on {backend}. Set KERAS_BACKEND={_BACKEND} before importing it."
        )
    os.environ["KERAS_BACKEND"] = _BACKEND
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, usable_cores() // LANES)))
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with muted():  # Its libraries write while they load, before they read that variable.
        import tensorflow as tf

        tf.config.list_physical_devices()
    # Recent GPUs would otherwise keep only 10 bits of a float32 product's inputs.
    tf.config.experimental.enable_tensor_float_32_execution(
        os.environ.get("NVIDIA_TF32_OVERRIDE") == "1"
    )
    if _is_quiet():
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)


def usable_cores() -> int:
    """Return the number of cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if psutil.LINUX else psutil.cpu_count()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discard what native code writes to standard error, unless the user asked for its log."""
    with _MUTING:  # A second thread would save the muted descriptor, and restore that one last.
        saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        if _is_quiet():
            os.dup2(nowhere, 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            os.close(nowhere)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn TensorFlow's reports of a disk fault into OSError, and of no memory into UserError."""
    start_tensorflow()
    import tensorflow as tf

    try:
        yield
    except (tf.errors.OpError, RuntimeError, MemoryError) as error:
        for number in _DISK_FAULTS:
            if os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number)) from None
        if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
            raise UserError("Memory ran out. Choose a smaller model or batch_size.") from None
        raise


def _is_quiet() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"
