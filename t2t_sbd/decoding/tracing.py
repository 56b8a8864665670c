"""Graphs that are traced when they are first needed, and are then cheap to call."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *signature: Any) -> Callable[[], Any]:
    """Return what gives the function's graph.

    A call of a tf.function itself would first hash every variable that it has captured.
    """
    return functools.cache(tf.function(function, signature, autograph=False).get_concrete_function)
