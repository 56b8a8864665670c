"""Dropout, Adam and mixed precision, on one replica and two."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import NO_DROPOUT, phase_at, random_batch, rows_of, tiny_model, unpacked

from t2t_sbd.errors import UserError
from t2t_sbd.layers.context import Context
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.loading import get_weights
from t2t_sbd.training.muon import orthogonalize
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.update import Updater

FORWARD = Phase({"forward": 1.0})


OUR_RECIPE = {
    "position_encoding": "rotary",
    "optimizer": "muon",
    "weight_decay": 0.1,
    "weight_average": 0.9,
}


def make(replicas=1, name="transformer", **changes):
    replicas = Replicas(cpu_replicas=replicas)
    with replicas.strategy.scope():
        model = tiny_model(name, **changes)
    return model, Updater(model, replicas)


def assert_same_weights(first, second, tolerance=0.0):
    for name, value in first.items():
        np.testing.assert_allclose(second[name], value, 0, tolerance, err_msg=name)


@pytest.mark.parametrize(("method", "distinct"), [("dropout", 8000), ("token_dropout", 256)])
def test_dropout_is_unbiased_and_independent_but_for_its_shared_masks(method, distinct):
    context, ones = Context(seed=tf.constant([1, 2])), tf.ones([8000, 512])
    first, second = (getattr(context, method)(ones, 0.2).numpy() for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert len(np.unique(first, axis=0)) == distinct
    # Two tokens, or one token at two places, have the same mask only by that chance.
    for a, b in [(first, second), (first[1:], first[:-1])]:
        same = (a == b).all(axis=1).mean()
        assert same == pytest.approx(0 if method == "dropout" else 1 / 256, abs=0.002)
    assert abs(np.corrcoef(first[:, 1:].ravel(), first[:, :-1].ravel())[0, 1]) < 0.01
    another = getattr(Context(seed=tf.constant([1, 3])), method)(ones, 0.2).numpy()
    assert len(np.unique(np.vstack([first, another]), axis=0)) == 2 * distinct
    assert getattr(Context(), method)(ones, 0.2) is ones


def test_replicas_and_updates_draw_their_own_masks():
    _, updater = make(2)

    def losses(update):
        packing, packs = updater.gradients([random_batch()] * 2, (0, update), FORWARD)
        return [float(packing.unpack([pack])["loss"]) for pack in packs[0].values]

    assert len({*losses(1), *losses(2)}) == 4
    assert losses(1) == losses(1)


def test_clipping_is_of_the_summed_gradient_and_both_replicas_follow_it():
    batch = random_batch()
    changes = {"clip_grad_norm": 0.1, "optimizer_adam_epsilon": 1e-3, **NO_DROPOUT}
    model, updater = make(2, **changes)
    halves = [rows_of(batch, [0]), rows_of(batch, [1, 2, 3])]
    before = get_weights(model)
    gradients = unpacked(updater.gradients(halves, (0, 1), FORWARD), updater.replicas)
    norm = np.sqrt(sum(np.square(gradients[name]).sum() for name in before))
    assert norm > 0.5
    assert updater(halves, (0, 1), FORWARD, 0.01)["gradient_norm"] == pytest.approx(norm, rel=1e-5)
    for name, weight in model.named_weights().items():
        g = gradients[name] * 0.1 / norm
        step = 0.01 * 0.003**0.5 * g / (np.sqrt(0.003 * g**2) + 1e-3)
        for copy in weight.value.values:
            np.testing.assert_allclose(copy.numpy(), before[name] - step, atol=1e-6)


@pytest.mark.parametrize(("wake_steps", "first_step"), [(0, 1e-3), (100, 1e-5)])
def test_the_teacher_only_phase_leaves_the_student_whose_first_step_is_then_the_rate(
    wake_steps, first_step
):
    model, updater = make(name="transformer_sbd", sbd_wake_steps=wake_steps)
    initial = get_weights(model)
    for update in range(1, 41):
        updater([random_batch()], (0, update), phase_at(model, update, 40), 1e-3)
    warmed = get_weights(model)
    for name in initial:
        untouched = name.startswith(("decoder/", "hidden_map/"))
        assert np.array_equal(initial[name], warmed[name]) == untouched, name
    updater([random_batch()], (0, 41), phase_at(model, 41, 40), 1e-3)
    moved = {name: np.abs(value - warmed[name]) for name, value in get_weights(model).items()}
    np.testing.assert_allclose(moved["decoder/norm/scale"], first_step, rtol=0.02)
    assert moved["backward_decoder/norm/scale"].max() > 7e-4  # past any ramp of 41 in 100


@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [({"precision": "bfloat16"}, 0.05), ({"precision": "float16"}, 0.01), ({"xla": True}, 1e-4)],
)
def test_other_precisions_and_xla_follow_float32(changes, tolerance):
    runs = []
    for given in (changes, {}):
        model, updater = make(name="transformer_sbd", **given, **NO_DROPOUT, **OUR_RECIPE)
        phase = phase_at(model, 30, 10)
        runs.append([updater([random_batch()], (0, n), phase, 3e-3) for n in range(5)])
    for ours, expected in zip(*runs, strict=True):
        assert ours == pytest.approx(expected, rel=tolerance)
    assert ("xla" in changes) or runs[0] != runs[1]


@pytest.mark.parametrize("xla", [False, True])
def test_xla_compiles_the_products_if_and_only_if_it_is_asked_to(xla):
    _, updater = make(xla=xla)
    updater([random_batch()], (0, 1), FORWARD, 0.01)
    (function,) = updater.gradients._functions.values()
    graph = function.graph.as_graph_def()
    compiled = [f for f in graph.library.function if f.attr["_XlaMustCompile"].b]
    assert any(node.op == "MatMul" for f in compiled for node in f.node_def) == xla
    assert any(node.op == "MatMul" for node in graph.node) != xla
    with pytest.raises(UserError, match="XLA cannot compile transformer_abd"):
        make(name="transformer_abd", xla=True)


def test_the_optimizer_takes_any_update_rule():
    class Descent:
        def slots(self, name):
            return ["last"]

        def step(self, weights, taken):
            for weight in weights:
                weight.slots["last"].assign(weight.gradient)
                weight.variable.assign_sub(weight.rate * weight.gradient)

    variables = {"a": tf.Variable([1.0, 1.0]), "b": tf.Variable([5.0])}
    optimizer = Optimizer(variables, Descent(), clip_norm=1.0)
    assert optimizer.apply({"a": tf.constant([3.0, 4.0])}, tf.constant([0.5, 9.0])) == {
        "gradient_norm": 5
    }
    np.testing.assert_allclose(variables["a"], [0.7, 0.6], rtol=1e-6)
    state = optimizer.get_state()
    assert (state["steps/a"], state["steps/b"], variables["b"][0]) == (1, 0, 5)
    np.testing.assert_allclose(state["last/a"], [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("recipe", [{}, OUR_RECIPE])
def test_an_overflow_on_one_replica_skips_the_update_on_all(recipe):
    model, updater = make(2, precision="float16", **recipe)
    batches = [random_batch(), random_batch(seed=3)]
    updater(batches, (0, 1), FORWARD, 0.01)
    before, state = get_weights(model), updater.optimizer.get_state()
    sums = updater.gradients(batches, (0, 2), FORWARD)
    (pack,) = sums.packs
    spoilt = type(pack)(
        [pack.values[0], tf.tensor_scatter_nd_update(pack.values[1], [[3]], [np.inf])]
    )
    results = updater.function(sums)([spoilt], tf.constant(updater.rates(FORWARD, 0.01)))
    assert not np.isfinite(results["gradient_norm"])
    for key, weight in model.named_weights().items():
        for copy in weight.value.values:
            np.testing.assert_array_equal(copy.numpy(), before[key])
    state |= {"loss_scale": state["loss_scale"] / 2, "good_updates": 0}
    assert_same_weights(state, updater.optimizer.get_state())


def test_new_shapes_trace_nothing(monkeypatch):
    model, updater = make(2, "transformer_sbd")
    traces, objective = [], model.objective
    monkeypatch.setattr(model, "objective", lambda *given: traces.append(1) or objective(*given))
    for update in range(11, 19):
        batches = [
            random_batch([update - i] * (update - 9), [i + 1] * (update - 9)) for i in (0, 5)
        ]
        updater(batches * 2, (0, update), phase_at(model, update, 10), 1e-3 / update)
    assert len(traces) == 2  # one for each replica
    assert updater.gradients._add.experimental_get_tracing_count() == 1
    assert len(updater._functions) == 1


def test_running_out_of_memory_halves_the_micro_batches(monkeypatch):
    _, updater = make(batch_size=64, tokens_per_pass=64, **NO_DROPOUT)
    batches = [random_batch()]
    expected = unpacked(updater.gradients(batches, (0, 1), FORWARD), updater.replicas)["loss"]
    (function,), room = updater.gradients._functions.values(), [8]

    def small_device(part, *rest):
        if part[0].source.size > room[0]:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        return function(part, *rest)

    monkeypatch.setattr(updater.gradients, "function", lambda *_: small_device)
    found = unpacked(updater.gradients(batches, (0, 1), FORWARD), updater.replicas)["loss"]
    assert float(found) == pytest.approx(float(expected))
    assert updater.gradients.micro_batch_tokens == 8
    room[0] = 0
    with pytest.raises(UserError, match="tokens_per_pass"):
        updater.gradients(batches, (0, 1), FORWARD)


@pytest.mark.parametrize(("dtype", "room"), [("float32", 0.01), ("bfloat16", 0.08)])
@pytest.mark.parametrize("shape", [(48, 48), (96, 32), (32, 96)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape, dtype, room):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=(3, *shape)), full_matrices=False)
    values = np.geomspace(1, 0.02, min(shape)) * np.array([[1e-9], [1], [1e6]])
    found = orthogonalize(tf.constant(left * values[:, None] @ right, tf.float32), dtype).numpy()
    inner = left.transpose(0, 2, 1) @ found @ right.transpose(0, 2, 1)
    diagonal = np.einsum("bii->bi", inner)
    assert np.abs(diagonal - 1).max() < 0.3 + room
    assert np.abs(inner - diagonal[:, None] * np.eye(min(shape))).max() < 3 * room
    assert not orthogonalize(tf.zeros([1, *shape]), dtype).numpy().any()


def test_muon_decay_and_the_average_equal_numpy_on_both_replicas():
    model, updater = make(2, **OUR_RECIPE | {"weight_decay": 0.5}, **NO_DROPOUT)
    batches, rate = [random_batch(), random_batch(seed=3)], 0.02
    fused = {"qkv": 3, "kv": 2}
    kernels = {k: fused.get(k.split("/")[-2], 1) for k in get_weights(model) if "kernel" in k}
    expected, momentum = get_weights(model), dict.fromkeys(kernels, 0)
    average = get_weights(model)
    for update in (1, 2, 3):
        gradients = unpacked(updater.gradients(batches, (0, update), FORWARD), updater.replicas)
        updater(batches, (0, update), FORWARD, rate)
        for name, parts in kernels.items():
            gradient = gradients[name].numpy()
            momentum[name] = 0.95 * momentum[name] + gradient
            matrices = np.stack(np.split(gradient + 0.95 * momentum[name], parts, axis=1))
            step = np.hstack(list(orthogonalize(tf.constant(matrices), "float32").numpy()))
            step *= 0.2 * max(matrices.shape[1:]) ** 0.5
            expected[name] = expected[name] * (1 - 0.5 * rate) - rate * step
        for name, value in get_weights(model).items():
            average[name] += (value - average[name]) / max(1, 0.9 * update)
    for name in kernels:
        for copy in model.named_weights()[name].value.values:
            np.testing.assert_allclose(copy.numpy(), expected[name], 0, 1e-5, err_msg=name)
    last = get_weights(model)
    with updater.optimizer.averaged():
        assert_same_weights(average, get_weights(model), 1e-6)
    assert_same_weights(last, get_weights(model))
    state = updater.optimizer.get_state()
    assert "square/embedding/matrices/0" in state and f"square/{min(kernels)}" not in state
