"""The base class of our layers, which gives every weight a stable name."""

from collections.abc import Iterator

import keras


class Layer(keras.Layer):
    """A layer that makes its weights in `__init__` and takes its precision from the `Context`.

    So one set of weights can train in bfloat16 and, between updates, translate in float32.
    """

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.built = True

    def named_weights(self) -> dict[str, keras.Variable]:
        """All weights by attribute path, such as "encoder/blocks/0/attention/qkv/kernel".

        Checkpoints store these names: renaming an attribute needs a migration. Keras's own paths
        depend on the order of construction, and tf.train.Checkpoint skips layers kept in lists.
        """
        return {name: part for name, part in self._parts() if isinstance(part, keras.Variable)}

    def named_layers(self) -> dict[str, "Layer"]:
        return {name: part for name, part in self._parts() if isinstance(part, Layer)}

    def _parts(self) -> Iterator[tuple[str, object]]:
        for name, value in vars(self).items():
            if name.startswith("_"):
                continue
            members = {name: value}
            if isinstance(value, list):
                members = {f"{name}/{index}": item for index, item in enumerate(value)}
            for path, member in members.items():
                yield path, member
                if isinstance(member, Layer):
                    yield from ((f"{path}/{inner}", part) for inner, part in member._parts())
