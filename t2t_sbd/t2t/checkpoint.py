"""A tensor2tensor checkpoint's variables, under our names and in our layout."""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.paths import plainly_named
from t2t_sbd.runs.format import Arrays

_SPACES = "body/target_space_embedding/kernel"
_NOT_WEIGHTS = re.compile(
    r"^(training|losses_avg|train_stats)/|^global_step$|beta\d_power|/(Multistep)?Adam(_1)?$"
)


class OriginalCheckpoint:
    """The checkpoint that t2t-decoder would take from a run folder, which may have been moved."""

    def __init__(self, folder: Path) -> None:
        with plainly_named(folder) as link:
            self._read(folder, link)

    def _read(self, folder: Path, link: Path) -> None:
        found = {path.with_suffix(""): _step(path.stem) for path in folder.glob("*.index")}
        if not found:
            raise UserError(f"{folder} has no checkpoint, such as model.ckpt-1000.index.")
        state = tf.train.get_checkpoint_state(str(link))
        named = folder / Path(state.model_checkpoint_path).name if state else folder
        self.path = named if named in found else max(found, key=found.__getitem__)
        self.update = found[self.path]
        try:
            reader = tf.train.load_checkpoint(str(link / self.path.name))
            names = sorted(reader.get_variable_to_shape_map())
            self.variables = {
                name: reader.get_tensor(name) for name in names if not _NOT_WEIGHTS.search(name)
            }
            self._space_moments = [
                reader.get_tensor(name)
                for name in names
                if _modern_name(name) == f"{_SPACES}/Adam_1"
            ]
        except tf.errors.OpError as error:
            raise UserError(f"{self.path} cannot be read: {error.message}") from None

    @property
    def trained_space_id(self) -> int | None:
        """The target space id, if Adam's state is there to show that one row alone has learnt."""
        moved = [np.flatnonzero(moments.any(axis=1)) for moments in self._space_moments]
        return int(moved[0][0]) if moved and len(moved[0]) == 1 else None

    @property
    def has_target_spaces(self) -> bool:
        """Whether its encoder adds a target space vector."""
        return _SPACES in map(_modern_name, self.variables)

    @property
    def is_fused(self) -> bool:
        """Whether it dates from before release 1.3, whose attention also had biases."""
        return any("qkv_transform" in name for name in self.variables)


def convert_weights(original: Arrays, hparams: HParams, space_id: int) -> Arrays:
    """Rename, join and fuse variables, or their gradients. Each must find its place."""
    left = {_modern_name(name): _as_matrix(array) for name, array in original.items()}

    def take(name: str) -> np.ndarray:
        if name not in left:
            raise UserError(f"The checkpoint lacks {name}. It is no plain Transformer's.")
        return left.pop(name)

    ours = _embeddings(left, hparams)
    spaces = left.pop(_SPACES, np.zeros((space_id + 1, hparams.hidden_size), "float32"))
    ours["embedding/target_space"] = spaces[space_id]
    for theirs, mine in _layout(hparams, fused=any("qkv_transform" in name for name in left)):
        ours[mine] = np.concatenate([take(f"body/{name}") for name in theirs], axis=-1)
    if left:
        raise UserError(f"The checkpoint has {min(left)}, which no plain Transformer has.")
    return ours


def _step(name: str) -> int:
    number = name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _modern_name(name: str) -> str:
    """Drop the model's scope, and what early releases added for their 1x1 convolutions."""
    name = re.sub(r"^.*?(?=body/|symbol_modality_)", "", name)
    return re.sub(r"parallel_0/|conv_hidden_relu/|_single(?=/)", "", name)


def _as_matrix(array: np.ndarray) -> np.ndarray:
    return array[0, 0] if array.ndim == 4 and array.shape[:2] == (1, 1) else array


def _embeddings(left: Arrays, hparams: HParams) -> Arrays:
    """Each matrix is stored as blocks of rows, to be joined in numeric order."""
    blocks: dict[tuple[str, str], dict[int, np.ndarray]] = {}
    for name in list(left):
        if match := re.fullmatch(r"symbol_modality_(\d+)_\d+/(\w+)/weights_(\d+)", name):
            blocks.setdefault((match[1], match[2]), {})[int(match[3])] = left.pop(name)
    if len(sizes := sorted({size for size, _ in blocks})) > 1:
        raise UserError(
            f"The model has separate vocabularies, of {' and '.join(sizes)} pieces. "
            "Only a joint one can be imported."
        )
    found = {
        role: np.concatenate([rows[index] for index in sorted(rows)])
        for (_, role), rows in blocks.items()
    }
    roles = ["shared"]
    if not hparams.shared_embedding_and_softmax_weights:
        inputs = ["shared"] * 2 if "shared" in found else ["input_emb", "target_emb"]
        roles = [*inputs, "softmax"]
    if set(roles) != set(found):
        raise UserError(f"The checkpoint has the embeddings {sorted(found)}, not {roles}.")
    return {f"embedding/matrices/{index}": found[role] for index, role in enumerate(roles)}


def _layout(hparams: HParams, fused: bool) -> list[tuple[list[str], str]]:
    """Pair each of our stack weights with the original's that go side by side into it."""
    pre_norm = hparams.layer_norm_position == "pre"
    scope = "layer_prepostprocess" if pre_norm else "layer_postprocess"
    pairs: list[tuple[list[str], str]] = []

    def norm(theirs: str, mine: str) -> None:
        for part in ("scale", "bias"):
            pairs.append(([f"{theirs}/{scope}/layer_norm/layer_norm_{part}"], f"{mine}/{part}"))

    def dense(theirs: list[str], mine: str, bias: bool) -> None:
        for part in ("kernel", "bias") if bias else ("kernel",):
            pairs.append(([f"{name}/{part}" for name in theirs], f"{mine}/{part}"))

    def attention(theirs: str, mine: str, projections: tuple[str, ...]) -> None:
        inner = f"{theirs}/multihead_attention"
        for letters in projections:
            names = [f"{letters}_transform"] if fused else list(letters)
            dense([f"{inner}/{n}" for n in names], f"{mine}/{letters}", hparams.attention_bias)
        dense([f"{inner}/output_transform"], f"{mine}/merge", hparams.attention_bias)

    for stack, depth in [("encoder", hparams.encoder_layers), ("decoder", hparams.decoder_layers)]:
        for index in range(depth):
            theirs, mine = f"{stack}/layer_{index}", f"{stack}/blocks/{index}"
            attention(f"{theirs}/self_attention", f"{mine}/attention", ("qkv",))
            norm(f"{theirs}/self_attention", f"{mine}/attention_norm")
            if stack == "decoder":
                attention(f"{theirs}/encdec_attention", f"{mine}/cross/0", ("q", "kv"))
                norm(f"{theirs}/encdec_attention", f"{mine}/cross_norm/0")
            dense([f"{theirs}/ffn/conv1"], f"{mine}/feed_forward/expand", bias=True)
            dense([f"{theirs}/ffn/conv2"], f"{mine}/feed_forward/contract", bias=True)
            norm(f"{theirs}/ffn", f"{mine}/feed_forward_norm")
        if pre_norm:
            norm(stack, f"{stack}/norm")
    return pairs
