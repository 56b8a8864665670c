"""SBD-NMT: self-knowledge distillation with a bidirectional decoder. Equations are the paper's."""

import dataclasses
import math
from collections.abc import Collection, Mapping

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.layers.stacks import Decoded, Decoder
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.losses.vocabulary import Distillation
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.models.r2l import Part
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS, PAD

_TEACHER_EPOCHS = 15  # The paper's w is about this many epochs of each of its corpora.
_TEACHER_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class SbdHParams(HParams):
    """The settings of `transformer_sbd`."""

    sbd_annealing: bool = setting(True, "Weigh the terms by λ (Eq. 10), or add them (Eq. 8).")
    sbd_warm_steps: int = setting(
        0,
        "Updates in which only the teacher learns, w of Eq. 11; 0 takes 15 epochs, but at most a "
        "tenth of the run.",
        least=0,
        inherited=False,
    )
    sbd_lambda_floor: float = setting(0.0, "λ falls no lower than this.", least=0, below=1)
    sbd_wake_steps: int = setting(
        0, "Updates after w over which the weights that then start reach the full rate.", least=0
    )
    sbd_temperature: float = setting(1.0, "Temperature of logit distillation.", least=0.1)
    sbd_logit_weight: float = setting(1.0, "Weight of logit distillation.", least=0)
    sbd_hidden_weight: float = setting(1.0, "Weight of hidden-state distillation.", least=0)
    sbd_stop_teacher_gradient: bool = setting(
        True, "Keep the distillation gradient out of the backward decoder."
    )

    def check_changes(self, names: Collection[str]) -> None:
        """Refuse a length for a phase that the run will not have."""
        if "sbd_warm_steps" in names and not self.sbd_annealing:
            raise UserError(
                "Without sbd_annealing both decoders always learn. Drop sbd_warm_steps."
            )


@register_model
class TransformerSbd(Transformer):
    """A Transformer whose decoder learns from a second, right-to-left one during training."""

    hparams_class = SbdHParams
    training_only = ("backward_decoder", "hidden_map")
    cost = 1.65

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.backward_decoder = Decoder(hparams, block=self.block_class)
        self.hidden_map = Dense(hparams.hidden_size, hparams.hidden_size)

    def backward_model(self) -> Part:
        """Return the teacher."""
        return Part.backward(self, self.backward_decoder)

    def phase(self, point: Point) -> Phase:
        """Let the teacher learn alone up to update w, and then fade."""
        if not self.hparams.sbd_annealing:
            return Phase(self._weights(1.0, 1.0, 1.0))  # Eq. 8
        if not self.hparams.sbd_warm_steps:  # A parent's teacher goes on fading.
            point = dataclasses.replace(point, update=point.update + point.earlier_updates)
        w = self._teacher_updates(point)
        λ = max(min(1.0, (w or math.inf) / point.update), self.hparams.sbd_lambda_floor)  # Eq. 11
        weights = self._weights((1 - λ) ** 2, λ, (1 - λ) * λ)  # Eq. 10
        phase = Phase(weights, {"sbd/lambda": λ}, state={"warm_steps": w})
        if w is None or point.update <= w:
            return self._teacher_only(phase, point, w)
        if point.update - w < self.hparams.sbd_wake_steps:
            late = [
                "hidden_map/",
                *(self.translation_weights() if point.inherited else ["decoder/"]),
            ]
            ramp = (point.update - w) / self.hparams.sbd_wake_steps
            return dataclasses.replace(phase, rate_factors=dict.fromkeys(late, ramp))
        return phase

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return those of the two cross-entropies and two distillations that have a weight."""
        memories = self.memories(batch.source, context)
        decoded = {}
        for name, decoder in [("forward", self.decoder), ("backward", self.backward_decoder)]:
            if name in phase.weights:
                forcing = teacher_forcing(batch.target, right_to_left=name == "backward")
                decoded[name] = self.decode(decoder, forcing, memories, context)

        logit_kd = None
        if "logit_kd" in phase.weights:  # Eq. 5, 6
            stop, temperature = self.hparams.sbd_stop_teacher_gradient, self.hparams.sbd_temperature
            logit_kd = Distillation("logit_kd", "backward", "forward", stop, temperature)
        losses = self.vocabulary_losses(decoded, batch.target, phase, context, logit_kd)
        if "hidden_kd" in phase.weights:
            distance = self._hidden_distance(decoded, batch.target, context)
            losses = losses.plus("hidden_kd", distance, phase.weights["hidden_kd"])
        return losses

    def _weights(self, forward: float, backward: float, distillation: float) -> dict[str, float]:
        weights = {
            "forward": forward,
            "backward": backward,
            "logit_kd": distillation * self.hparams.sbd_logit_weight,
            "hidden_kd": distillation * self.hparams.sbd_hidden_weight,
        }
        return {name: weight for name, weight in weights.items() if weight}

    def _teacher_updates(self, point: Point) -> int | None:
        """Return w. Under a time limit it may be unknown until it has passed; then it is fixed."""
        if known := self.hparams.sbd_warm_steps or point.state.get("warm_steps"):
            return known
        done, default = point.update - 1, self._default_teacher_updates(point)
        if point.seconds >= _TEACHER_SHARE * point.max_seconds:
            return max(1, done)
        if done >= default or point.max_seconds == math.inf:
            return max(1, done, default)
        return None

    def _default_teacher_updates(self, point: Point) -> int:
        suggested = getattr(point.problem, "sbd_warm_steps", None)
        wanted = suggested or _TEACHER_EPOCHS * point.updates_per_epoch
        return int(min(wanted, _TEACHER_SHARE * point.max_updates))

    def _teacher_only(self, phase: Phase, point: Point, w: int | None) -> Phase:
        until = w or f"{self._default_teacher_updates(point)}, or for a tenth of the time"
        notice = f"Only the backward decoder learns until update {until} (sbd_warm_steps)."
        if (w or 0) >= point.max_updates:
            notice += " That is the whole run: the decoder that translates will learn nothing."
        if point.inherited:  # It goes on translating as its parent did.
            return dataclasses.replace(phase, notice=notice, frozen=(*self.translation_weights(),))
        reason = "only the backward decoder learns within sbd_warm_steps"
        return dataclasses.replace(phase, notice=notice, cannot_translate=reason)

    def _hidden_distance(
        self, decoded: Mapping[str, Decoded], target: Tensor, context: Context
    ) -> Tensor:
        """Return Eq. 7, MSE(forward states W, backward states), summed over y1..yn."""
        student = ops.cast(self.hidden_map(decoded["forward"].states, context=context), "float32")
        teacher = decoded["backward"].states
        if self.hparams.sbd_stop_teacher_gradient:
            teacher = ops.stop_gradient(teacher)
        words = ops.cast(ops.reshape((target != PAD) & (target != EOS), (-1, 1)), "float32")
        return ops.sum(words * ops.square(student - teacher)) / self.hparams.hidden_size
