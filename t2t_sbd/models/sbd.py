"""SBD-NMT: self-knowledge distillation with a bidirectional decoder. Equations are the paper's."""

from collections.abc import Mapping

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.layers.stacks import Decoder
from t2t_sbd.layers.vocabulary_loss import Distillation
from t2t_sbd.models.transformer import Losses, Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.tokens import EOS, PAD


@register_model
class TransformerSbd(Transformer):
    """A Transformer whose decoder learns from a second, right-to-left one during training."""

    setting_prefixes = ("sbd_",)

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.backward_decoder = Decoder(hparams)
        self.hidden_map = Dense(hparams.hidden_size, hparams.hidden_size)

    @property
    def has_warm_start(self) -> bool:
        return self.hparams.sbd_annealing

    def schedule(self, update: int, warm_steps: float) -> dict[str, float]:
        if self.hparams.sbd_annealing:
            λ = max(min(1.0, warm_steps / update), self.hparams.sbd_lambda_floor)  # Eq. 11
            forward, backward, distillation = (1 - λ) ** 2, λ, (1 - λ) * λ  # Eq. 10
            reported = {"sbd/lambda": λ}
        else:
            forward = backward = distillation = 1.0  # Eq. 8
            reported = {}
        weights = {
            "forward": forward,
            "backward": backward,
            "logit_kd": distillation * self.hparams.sbd_logit_weight,
            "hidden_kd": distillation * self.hparams.sbd_hidden_weight,
        }
        return {name: weight for name, weight in weights.items() if weight} | reported

    def objective(self, batch: Batch, schedule: Mapping[str, Tensor], context: Context) -> Losses:
        memories = self._memories(batch.source, context)
        states = {}
        for name, decoder in [("forward", self.decoder), ("backward", self.backward_decoder)]:
            if name in schedule:
                forcing = teacher_forcing(batch.target, right_to_left=name == "backward")
                states[name] = self._decode(decoder, forcing, memories, context)

        logit_kd = None
        if "logit_kd" in schedule:  # Eq. 5, 6
            stop, temperature = self.hparams.sbd_stop_teacher_gradient, self.hparams.sbd_temperature
            logit_kd = Distillation("logit_kd", "backward", "forward", stop, temperature)
        total, terms = self._vocabulary_losses(states, batch.target, schedule, context, logit_kd)
        if "hidden_kd" in schedule:
            terms["hidden_kd"] = self._hidden_distance(states, batch.target, context)
            total += schedule["hidden_kd"] * terms["hidden_kd"]
        return Losses(total, terms)

    def _hidden_distance(
        self, states: Mapping[str, Tensor], target: Tensor, context: Context
    ) -> Tensor:
        """Eq. 7: MSE(forward states W, backward states), summed over y1..yn."""
        student = ops.cast(self.hidden_map(states["forward"], context=context), "float32")
        teacher = states["backward"]
        if self.hparams.sbd_stop_teacher_gradient:
            teacher = ops.stop_gradient(teacher)
        words = ops.cast(ops.reshape((target != PAD) & (target != EOS), (-1,)), "float32")
        return ops.sum(words * ops.mean(ops.square(student - teacher), axis=1))
