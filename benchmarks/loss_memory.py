"""The memory that SBD's loss takes at the paper's size, forward and backward pass.

python -m benchmarks.loss_memory
"""

import resource
import sys

from t2t_sbd.runtime import start_tensorflow

TOKENS, PIECES, HIDDEN = 8192, 33_700, 1024


def main() -> None:
    start_tensorflow()
    import tensorflow as tf

    from t2t_sbd.losses.vocabulary import Distillation, VocabularyLoss

    def peak_gib() -> float:
        if tf.config.list_physical_devices("GPU"):
            return tf.config.experimental.get_memory_info("GPU:0")["peak"] / 2**30
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30

    dtype = sys.argv[1] if len(sys.argv) > 1 else "float32"
    states = {name: tf.random.normal([TOKENS, HIDDEN]) for name in ("forward", "backward")}
    matrix = tf.random.normal([PIECES, HIDDEN], stddev=HIDDEN**-0.5)
    labels = tf.random.uniform([TOKENS], 1, PIECES, tf.int32)
    loss = VocabularyLoss(0.1, dtype, Distillation("kd", "backward", "forward", True))

    @tf.function(autograph=False)
    def gradients(states: dict[str, tf.Tensor], matrix: tf.Tensor, labels: tf.Tensor) -> object:
        with tf.GradientTape() as tape:
            tape.watch([states, matrix])
            total = loss(states, matrix, labels, dict.fromkeys([*states, "kd"], 0.5)).total
        return tape.gradient(total, [states, matrix])

    before = peak_gib()
    gradients(states, matrix, labels)
    print(f"The loss in {dtype}: {peak_gib() - before:.2f} GiB extra, its gradients included")


if __name__ == "__main__":
    main()
