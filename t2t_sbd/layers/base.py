"""The base class of our layers, and the stable name that every weight has in a checkpoint."""

import functools
from collections.abc import Iterator, Mapping

import keras


class Layer(keras.Layer):
    """A layer that makes its weights in `__init__` and takes its precision from the `Context`.

    So one set of weights can train in bfloat16 and, between updates, validate in float32.
    """

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.built = True


def named_weights(root: keras.Layer) -> dict[str, keras.Variable]:
    """Return all weights by attribute path, such as "encoder/blocks/0/attention/qkv/kernel".

    Checkpoints store these names, so renaming an attribute needs a migration. Keras's own paths
    depend on the order of construction, and tf.train.Checkpoint skips layers kept in lists. The
    weights of one of Keras's own layers are numbered under its path. A shared one has one name.
    """
    by_identity: dict[int, tuple[str, keras.Variable]] = {}
    for path, weight in _walk(root, "", set()):
        by_identity.setdefault(id(weight), (path.removeprefix("/"), weight))
    return dict(by_identity.values())


def _walk(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, keras.Variable]]:
    if isinstance(value, keras.Variable):
        yield path, value
    elif id(value) not in seen:
        if isinstance(value, keras.Layer):
            seen.add(id(value))
        for key, member in _members(value):
            yield from _walk(member, f"{path}/{key}", seen)


def _members(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, keras.Layer):
        if not type(value).__module__.startswith("keras."):
            yield from ((k, member) for k, member in vars(value).items() if _is_own(k))
        yield from enumerate(value.weights)  # This also names any that no attribute holds.
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def _is_own(attribute: str) -> bool:
    """Return whether an attribute is none of those in which Keras or TensorFlow track parts."""
    return not attribute.startswith("_self_") and attribute not in _keras_attributes()


@functools.cache
def _keras_attributes() -> frozenset[str]:
    return frozenset(vars(keras.Model(name="bare")))
