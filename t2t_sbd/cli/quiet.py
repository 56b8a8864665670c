"""Starting TensorFlow for a command: with our thread settings, and without its noise."""

import gc
import importlib
import logging
import os
import sys

from t2t_sbd.lanes import share_cores


def import_tensorflow() -> None:
    """Set TF_CPP_MIN_LOG_LEVEL=0 to see all that TensorFlow has to say, such as about CUDA."""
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
