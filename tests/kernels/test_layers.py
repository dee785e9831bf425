import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernel_builds import assert_agree, normals, spoilt, with_gradients, with_kernels, without_kernels

from reverie.agents.config import OptimiserConfig
from reverie.agents.optimiser import Optimiser
from reverie.compiler import devices
from reverie.config.fields import Schedule
from reverie.kernels.dense import dense
from reverie.kernels.lstm import lstm, unrolled_lstm

ACTIVATIONS = {"none": (False, False), "relu": (True, False), "norm": (True, True)}
SIZES = st.integers(1, 70) | st.integers(250, 270)


def layer(activation):
    return lambda x, weight, bias: dense(x, weight, bias, *ACTIVATIONS[activation])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SIZES, SIZES, st.integers(1, 140), st.booleans())
@example(1, 1, 1, False)
@example(3, 300, 139, True)
@example(14, 40, 139, True)
@example(300, 9, 2, False)
@example(2, 5, 333, False)
@example(900, 131, 70, True)  # these two are shared between threads
@example(33, 700, 515, True)
def test_products_of_any_size_are_numpys(rows, inputs, outputs, relu):
    x, weight, bias, upstream = normals((rows, inputs), (inputs, outputs), outputs, (rows, outputs))
    # Halves, so that every sum is exact.
    x, weight, bias, upstream = (np.round(2 * own) / 2 for own in (x, weight, bias, upstream))
    y = x @ weight + bias
    slopes = upstream * (y > 0) if relu else upstream
    expected = [np.maximum(y, 0) if relu else y, slopes @ weight.T, x.T @ slopes, slopes.sum(axis=0)]

    def both_ways(x, weight, bias, upstream):
        y, pull_back = jax.vjp(lambda *own: dense(*own, relu), x, weight, bias)
        return y, *pull_back(upstream)

    for program in with_kernels(both_ways, x, weight, bias, upstream):
        for found, own in zip(program(x, weight, bias, upstream), expected, strict=True):
            np.testing.assert_array_equal(found, own)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 4, 3), (13, 21, 51)])
def test_a_layer_has_the_plain_values_and_gradients(activation, rows, inputs, outputs):
    arguments = normals((rows, inputs), (inputs, outputs), outputs)
    assert_agree(with_gradients(layer(activation)), arguments, tolerance=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("outputs", [4, 19])
def test_each_row_may_have_its_own_bias(activation, outputs):
    assert_agree(with_gradients(layer(activation)), normals((9, 5), (5, outputs), (9, outputs)), tolerance=1e-4)


@pytest.mark.parametrize(("activation", "outputs"), [("none", 2), ("relu", 19), ("norm", 19)])
def test_a_layer_passes_on_what_is_not_finite(activation, outputs):
    assert_agree(layer(activation), *spoilt(normals((5, 7), (7, outputs), outputs)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_its_gradients_do_too(activation):
    x, weight, bias, upstream = normals((5, 7), (7, 19), 19, (5, 19))
    bias[9] = 30  # so that the unit in the middle, which is spoilt, is on

    def gradients(upstream):
        return jax.vjp(layer(activation), x + 0 * upstream[0, 0], weight, bias)[1](upstream)

    assert_agree(gradients, *spoilt((upstream,), [np.nan]))


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, 0), (2, None, None)])
def test_seeds_and_heads_may_share_any_argument(axes):
    shapes = {0: lambda *own: (3, *own), 2: lambda *own: (*own, 3), None: lambda *own: own}
    arguments = normals(*((2, *shapes[axis](*own)) for axis, own in zip(axes, [(5, 7), (7, 11), (11,)], strict=True)))
    assert_agree(jax.vmap(with_gradients(jax.vmap(layer("norm"), axes))), arguments, tolerance=1e-4)


def test_a_row_gets_the_same_bits_alone_as_in_a_batch():
    def whole_and_last(x, weight, bias, last):
        return [layer("none")(layer("norm")(own, weight, bias), last, bias[:2])[-1] for own in (x, x[-1:])]

    arguments = normals((15, 33), (33, 70), 70, (70, 2))
    for program in with_kernels(whole_and_last, *arguments):
        np.testing.assert_array_equal(*program(*arguments))


def test_a_penalty_on_a_gradient_has_a_gradient():
    def penalty(x, weight, bias):
        return (jax.grad(lambda x: (layer("norm")(x, weight, bias) ** 2).sum())(x) ** 2).sum()

    assert_agree(jax.value_and_grad(penalty, (0, 1, 2)), normals((3, 5), (5, 9), 9), tolerance=1e-4)


def test_an_input_that_needs_no_gradient_gets_none():
    x, weight, bias = normals((3, 5), (5, 9), 9)
    program = jax.make_jaxpr(jax.grad(lambda weight, x: dense(x, weight, bias).sum()))(weight, x)
    [_, backward] = [own for own in program.eqns if own.primitive.name == "reverie_kernel"]
    assert [own.aval.shape for own in backward.outvars] == [(5, 9), (9,)]


@pytest.mark.parametrize(("gates", "cell"), [((3, 2, 4 * 19), (3, 1, 19)), ((5, 4 * 3), (5, 3)), ((5, 3 * 19), None)])
def test_an_lstm_has_the_plain_values_and_gradients(gates, cell):
    gates, earlier = normals(gates, cell or ())
    earlier = earlier if cell else None
    cases = [(scale * gates, earlier) for scale in (1, 1e-3, 100)]
    assert_agree(with_gradients(lstm), *cases, *spoilt(cases[0], [np.nan]))
    assert_agree(lstm, *spoilt(cases[0]))


def test_the_gradients_of_an_lstm_have_gradients_under_vmap():
    def penalty(gates, cell):
        return (jax.grad(lambda own: sum(map(jax.numpy.sum, lstm(own, cell))))(gates) ** 2).sum()

    assert_agree(jax.vmap(jax.value_and_grad(penalty, (0, 1))), normals((2, 3, 20), (2, 3, 5)))


def test_threads_change_no_bit_of_a_large_layer_or_of_its_step():
    optimiser = Optimiser(OptimiserConfig(learning_rate=Schedule.constant(0.01), max_norm=0.1))

    def step(x, *weights):
        gradients = jax.grad(lambda own: dense(x, *own, relu=True)[:, 0::3].sum())(weights)
        return optimiser.step(weights, gradients, optimiser.init(weights), np.int32(0))

    arguments, results = normals((50, 701), (701, 403), 403), []
    for threads in (1, 3):
        with jax.default_device(devices._own_cpu(0, threads)):
            results.append(jax.device_get(jax.jit(step)(*arguments)))
    jax.tree.map(np.testing.assert_array_equal, *results)
    assert_agree(lambda *own: step(*own)[1:], arguments, tolerance=1e-4)


def test_an_unrolled_lstm_has_the_values_and_gradients_of_a_scan():
    gates, weight, state, cell = normals((6, 3, 20), (5, 20), (3, 5), (3, 5))
    is_detached = np.arange(6)[:, None] == np.array([0, 2, 5])

    def scanned(gates, weight):
        def step(carry, own):
            carry = [jax.numpy.where(own[1][:, None], jax.lax.stop_gradient(one), one) for one in carry]
            carry = lstm(own[0] + carry[0] @ weight, carry[1])
            return carry, carry[0]

        return jax.lax.scan(step, (state, cell), (gates, is_detached))[1]

    expected = without_kernels(with_gradients(scanned), gates, weight)(gates, weight)
    unrolled = with_gradients(lambda *own: unrolled_lstm(*own, state, cell, is_detached))
    for program in (without_kernels(unrolled, gates, weight), *with_kernels(unrolled, gates, weight)):
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), program(gates, weight), expected)
