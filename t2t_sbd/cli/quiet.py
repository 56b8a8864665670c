"""Starting TensorFlow for a command: with our thread settings, and without its noise."""

import gc
import importlib
import logging
import os
import sys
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
    # Its libraries write to descriptor 2 while they load, before they read that variable.
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    gc.disable()  # the import makes a million objects that all stay, and need never be scanned
    try:
        importlib.import_module("tensorflow").config.list_physical_devices()
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
