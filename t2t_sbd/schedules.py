"""The learning rate, which is a product of named factors as in tensor2tensor."""

import math

from t2t_sbd.hyperparameters import HParams


def learning_rate(hparams: HParams, update: int, fraction_done: float = 0.0) -> float:
    """Return the rate of an update, counted from 1, when so much of the run lies behind."""
    done, warmup = update - 1, hparams.learning_rate_warmup_steps
    factors = {
        "constant": hparams.learning_rate_constant,
        "linear_warmup": min(1.0, done / warmup),
        "linear_decay": 1 - fraction_done,
        "rsqrt_decay": max(done, warmup) ** -0.5,
        "rsqrt_warmup": warmup**-0.5,
        "rsqrt_hidden_size": hparams.hidden_size**-0.5,
        # Vaswani et al. 2017, Eq. 3
        "legacy": hparams.hidden_size**-0.5 * min(update * warmup**-1.5, update**-0.5),
    }
    return math.prod(factors[name] for name in hparams.schedule_factors)


def peak_rate(hparams: HParams) -> float:
    """Return the rate at the end of the warm-up, before any linear decay."""
    return learning_rate(hparams, hparams.learning_rate_warmup_steps + 1)
