import numpy as np
import pytest

import pushforward as pf
from pushforward.evaluate.compiled import Compiled
from pushforward.evaluate.expansion import Depth
from pushforward.graph import ops
from pushforward.graph.lowering import lower
from pushforward.graph.stages import SMOOTH_KINDS
from pushforward.laws.rows import Frames, as_row
from pushforward.methods.lines.walk import walk
from pushforward.sampling.points import Runs, seed_key
from pushforward.sampling.rotation import Rotation
from tests.networks import RELU, GraphBuilder, chain, dense, random_mlp

RECTIFIERS = [RELU, ops.Rectifier(leak=0.1), ops.Rectifier(leak=-1.0), ops.Rectifier(-0.5, 0.7)]
SMOOTH = [ops.Smooth(kind, 1.3) for kind in SMOOTH_KINDS if kind != "exp"]


def residual_network(activation, seed):
    """Two skip connections, a duplicated unit and a dead one."""
    rng, builder = np.random.default_rng(seed), GraphBuilder((4,))
    first = rng.normal(size=(7, 4))
    first[1], first[2] = first[0], 0
    position = builder.add(activation, builder.add(dense(first), 0))
    for _ in range(2):
        inner = builder.add(dense(rng.normal(size=(7, 7)) / 2, rng.normal(size=7)), position)
        position = builder.add(ops.Add(), position, builder.add(activation, inner))
    return builder.finish(builder.add(dense(rng.normal(size=(2, 7))), position))


def networks(activation):
    return [random_mlp([4, 9, 34, 3], activation), residual_network(activation, 1), random_mlp([4, 1])]


def compiled_outputs(net, law, z, depth):
    compiled = Compiled(net, as_row(law).frames, None, depth)
    return compiled(np.zeros(1, np.intp), np.array([0, z.shape[1]]), z).reshape(
        -1, z[0].size
    ), compiled.expansion


def exact_outputs(net, law, z):
    return net(law.from_normal(np.float64(z.reshape(len(z), -1).T))).T


@pytest.mark.parametrize("activation", RECTIFIERS + SMOOTH)
@pytest.mark.parametrize("depth", Depth)
@pytest.mark.parametrize(("lines", "noise"), [(1, 1), (41, 1), (41, 0.05)])
def test_the_kernel_agrees_with_double_precision(activation, depth, lines, noise):
    law = pf.Normal([0.3, -1, 2, 0], std=noise * np.array([1, 0.5, 0, 2]))
    z = np.random.default_rng(lines).standard_normal((3, lines, 16), dtype=np.float32)
    for net in [*networks(activation), random_mlp([4, 37, 35, 33, 6, 2], activation)]:
        expected = exact_outputs(net, law, z)
        found, _ = compiled_outputs(net, law, z, depth)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=3e-5)


def test_an_exponential_unit_agrees_until_it_overflows():
    net, law = chain(1, dense([10]), ops.Smooth("exp"), dense([1])), pf.Normal([0], std=1.0)
    z = np.linspace(0, 10, 32, dtype=np.float32).reshape(1, 2, 16)
    found, expected = compiled_outputs(net, law, z, Depth.PLAIN)[0], exact_outputs(net, law, z)
    np.testing.assert_allclose(found, np.where(expected < 1e38, expected, np.inf), rtol=1e-5)


@pytest.mark.parametrize("activation", RECTIFIERS + SMOOTH)
def test_controls_have_mean_zero_and_follow_the_outputs(activation):
    law = pf.Normal([0.3, -1, 0.5, 0], std=0.05)
    z = Runs(seed_key(0), np.zeros(1, np.intp), np.array([0, 2**13])).normal(4)
    for net in networks(activation):
        found, expansion = compiled_outputs(net, law, z, Depth.SURROGATE)
        y, first, second = np.split(found, 3)
        y = y - (expansion.outputs + expansion.surrogate.moments[..., 0]).T
        for power, control in ((y, first), (y**2, second)):
            assert (abs(control.mean(axis=1)) < 5e-4 * power.std(axis=1)).all()
            assert ((power - control).std(axis=1) < power.std(axis=1)).all()
        design = np.vstack([np.ones(y.shape[1]), z.reshape(4, -1)]).T
        left_by_a_line = (y.T - design @ np.linalg.lstsq(design, y.T)[0]).std(axis=0)
        assert ((y - first).std(axis=1) < 0.8 * left_by_a_line + 1e-6).all()


@pytest.mark.parametrize("activation", [*RECTIFIERS, ops.Smooth("tanh")])
@pytest.mark.parametrize("depth", [Depth.SURROGATE, Depth.MOMENTS])
def test_controls_have_mean_zero_where_most_units_change_side(activation, depth):
    law = pf.Normal([0.3, -1, 0.5, 0], std=[1, 0, 0.7, 0])
    z = Runs(seed_key(0), np.zeros(1, np.intp), np.array([0, 2**13])).normal(2)
    rng = np.random.default_rng(0)
    layers = [
        dense(rng.normal(size=shape) / 2, rng.normal(size=shape[0])) for shape in [(5, 4), (5, 5), (2, 5)]
    ]
    mixed = chain(4, layers[0], activation, layers[1], RELU, layers[2])
    for net in [*networks(activation)[:2], mixed]:
        for control in np.split(compiled_outputs(net, law, z, depth)[0], 3)[1:]:
            assert (abs(control.mean(axis=1)) < 1e-3 * control.std(axis=1)).all()


def test_the_known_variance_of_a_surrogate_leaves_one_hidden_layer_nothing_to_chance():
    net = chain(2, dense([[1, 0], [0.6, 0.8]]), ops.Rectifier(leak=-1.0), dense([[1, -1]]))
    y = pf.propagate(net, pf.Normal([0, 0], std=1), "sobol", tol=1e-4, need="moments")
    # The mean of |a| |b| at a correlation of 0.6.
    product = 2 / np.pi * (0.8 + 0.6 * np.arcsin(0.6))
    assert y.std() == pytest.approx(np.sqrt(2 - 2 * product), rel=2e-6)
    assert y.info.work["evaluations"] <= 2**15


def test_later_kinks_are_placed_by_the_means_of_earlier_units():
    # The second layer sees a mean of 12 ramps, near 0.4, where the middle of the law gives 0.
    net = chain(12, dense(np.eye(12)), RELU, dense([np.full(12, 1 / 12)], [-0.1]), RELU, dense([[1]]))
    z = np.random.default_rng(0).standard_normal((12, 64, 16), dtype=np.float32)
    (y, control, _), _ = compiled_outputs(net, pf.Normal(np.zeros(12), std=1), z, Depth.SURROGATE)
    assert (y - control).std() < 0.15 * y.std()


def test_each_run_is_evaluated_in_its_own_frame():
    net, rng = random_mlp([4, 9, 34, 3]), np.random.default_rng(0)
    frames = Frames(rng.normal(size=(3, 4)), np.array([[0, 1], [3, 2], [1, 4]]), rng.normal(size=(3, 2, 2)))
    chosen, bounds, z = np.array([2, 0, 1, 0]), np.array([0, 1, 4, 5, 8]), rng.normal(size=(2, 8, 16))
    found = Compiled(net, frames, rng.normal(size=(3, 2)), Depth.TANGENTS)(chosen, bounds, z)
    for frame, first, end in zip(chosen, bounds, bounds[1:], strict=False):
        moves = z[:, first:end].reshape(2, -1).T @ frames.factors[frame] @ np.eye(5, 4)[frames.at[frame]]
        expected = net(frames.offsets[frame] + moves).T
        np.testing.assert_allclose(found[:, first:end].reshape(3, -1), expected, atol=3e-5)


@pytest.mark.parametrize("depth", Depth)
def test_round_off_follows_the_spread_and_not_the_size(depth):
    net, law = random_mlp([2, 20, 1]), pf.Normal([1e3, -1e3], std=1e-3)
    z = np.random.default_rng(0).standard_normal((2, 4, 16), dtype=np.float32)
    expected = exact_outputs(net, law, z)
    assert abs(compiled_outputs(net, law, z, depth)[0][:1] - expected).max() < 1e-5 * expected.std()


@pytest.mark.parametrize("activation", RECTIFIERS)
def test_walked_lines_agree_with_torch_between_their_knots(activation):
    rng, law = np.random.default_rng(0), pf.Normal(np.zeros(4), std=1.0)
    bases, direction = rng.normal(size=(20, 4)), np.full(4, 0.5)
    bases[0] = 0  # Every unit without a bias turns at once.
    line, t = rng.integers(20, size=2000), rng.uniform(-6, 6, 2000)
    for net in networks(activation):
        lines, _ = walk(lower(net, law.parts()[0].embedding), bases, direction, 6.0)
        np.testing.assert_allclose(lines.at(line, t), net(bases[line] + t[:, None] * direction), atol=1e-11)


def test_flat_pieces_share_one_value():
    rng = np.random.default_rng(2)
    net = chain(3, dense(rng.normal(size=(5, 3)), -np.ones(5)), RELU, dense(rng.normal(size=5), 0.1))
    stages = lower(net, pf.Normal(np.zeros(3), std=1.0).parts()[0].embedding)
    y = walk(stages, rng.normal(size=(200, 3)), np.array([0.6, 0, 0.8]), 6.0)[0].y
    assert set(y[abs(y - 0.1) < 1e-9]) == {0.1}


def test_rotation_is_orthogonal_and_leads_with_the_eigenvectors():
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(50, 6)) * 3.0 ** -np.arange(6) @ np.linalg.qr(rng.normal(size=(6, 6)))[0]
    q = Rotation.onto(gradients[None]).apply(np.eye(6))
    np.testing.assert_allclose(q.T @ q, np.eye(6), atol=1e-14)
    np.testing.assert_allclose(abs(np.linalg.svd(gradients)[2] @ q), np.eye(6), atol=1e-3)


def test_close_values_of_many_outputs_are_not_taken_for_a_point_mass():
    # So wide a layer is not expanded. The inputs' offset makes round-off as large as many gaps between values.
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(800, 800)) / 28
    net = chain(800, RELU, dense(weight, -100 * weight.sum(axis=1)))
    run = pf.methods.Sobol(256).start(net, pf.Normal(np.full(800, 100), std=0.3), 0.1, 0, "distribution")
    assert run.sampler.evaluator.single.all()
