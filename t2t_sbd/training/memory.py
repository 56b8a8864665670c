"""What fits a CPU's memory. Running out of it kills the process, so it cannot be tried."""

import psutil

from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams

_MOST_ACTIVATION_BYTES = 3 * 2**30


def cpu_micro_batch_tokens(hparams: HParams, at_once: int, activations: int = 0) -> int:
    """Return the size of a micro-batch, of which `at_once` are computed side by side.

    `activations` is a phase's.
    """
    per_token = 4 * max(activations, hparams.activations) * hparams.passes
    budget = min(_MOST_ACTIVATION_BYTES, psutil.virtual_memory().total // 6)
    return max(1, budget // (per_token * at_once))


def require_memory(hparams: HParams, vocab_size: int) -> None:
    """Refuse a model whose weights, gradients and optimizer state alone exceed the machine's.

    That holds on a GPU too, since a checkpoint passes through the host.
    """
    weights = hparams.plain_weights(vocab_size)
    needed, total = 3 * 4 * weights, psutil.virtual_memory().total
    if needed > total:
        raise UserError(
            f"This model needs over {needed / 2**30:,.0f} GiB to train, and the machine has "
            f"{total / 2**30:.0f}. Lower hidden_size, filter_size or num_hidden_layers."
        )
