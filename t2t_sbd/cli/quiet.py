"""Starting TensorFlow for a command: with our thread settings, and without its noise."""

import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import Literal

from t2t_sbd.lanes import share_cores


def import_tensorflow(gpu: Literal["none", "shared", "whole"] = "shared") -> None:
    """Only the trainer takes a GPU's whole memory, so that the others can run beside it.

    Set TF_CPP_MIN_LOG_LEVEL=0 to see all that TensorFlow has to say, such as about CUDA.
    """
    if gpu == "none":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if gpu == "shared":
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Recent GPUs would otherwise keep only 10 bits of a float32 product's inputs.
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    share_cores()
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    gc.disable()  # the import makes a great many objects that all stay, and need never be scanned
    with muted():  # its libraries write while they load, before they read that variable
        importlib.import_module("tensorflow").config.list_physical_devices()
    gc.freeze()
    gc.enable()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discards what native code writes to standard error, unless the user asked for its log."""
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
