"""How a CPU is kept busy: two computations side by side, each op on half of the cores.

The ops of a small model are too short to share well among all cores, and many use only one.
"""

import os

import psutil

LANES = 2


def share_cores() -> None:
    """For a command to call before TensorFlow starts. TF_NUM_INTRAOP_THREADS overrides it."""
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else psutil.cpu_count()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, cores // LANES)))
