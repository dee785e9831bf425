"""`simplified` changes no result, and leaves little."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from untrained import untrained

from reverie.exporting import converter
from reverie.exporting.api import export
from reverie.exporting.lean import simplified
from reverie.exporting.sessions import open_session
from reverie.settings.policy_file import read_policy

RANDOM = np.random.default_rng(0)
MATRIX, CUBE = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((4, 4), (3, 4, 5)))


def converted(function, batch=("batch",)):
    """As a policy is: traced first, so that the converter sees JAX's primitives."""
    with jax.disable_jit():
        traced = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(function)(np.zeros((3, 4), np.float32)))
    return converter.convert(jax.vmap(traced) if batch else traced, [jax.ShapeDtypeStruct((*batch, 3, 4), np.float32)])


def results(model, x):
    return open_session(model.SerializeToString()).run(None, {model.graph.input[0].name: x})[0]


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def like_layer_norm(x):
    mean = x.sum(axis=-1, keepdims=True) / 5
    return (x - mean) * jax.lax.rsqrt(jnp.maximum((x * x).mean(axis=-1, keepdims=True) - mean**2, 0) + 1e-3)


FUNCTIONS = {
    "softmax of rows": jax.nn.softmax,
    "softmax of columns": lambda x: jax.nn.softmax(x[:, :3], axis=0),
    "standardised rows": jax.nn.standardize,
    "standardised columns": lambda x: jax.nn.standardize(x[:, :3], axis=0, epsilon=0.1),
    "nearly standardised": like_layer_norm,
    "reversed": lambda x: x[::-1] - x[:, ::-1],
    "sliced": lambda x: x[1:, 1:3] + x[::2, :1],
    "transposed twice": lambda x: (x[None, :, :, None] * CUBE[:, :, :2]).transpose(3, 0, 1, 2).swapaxes(0, 3),
    "neutral on the left": lambda x: (0 - x) + 1 / (2 + abs(x)) + (1 * x - 0),
    "broadcast by a neutral": lambda x: x[:, :1] + np.zeros((3, 4), np.float32),
    "two broadcasts": lambda x: jnp.broadcast_to(x[0, 0], (3, 4)) * jnp.broadcast_to(x[1], (3, 4)),
    "weights on the left": lambda x: MATRIX @ x.T,
    "stacked weights": lambda x: jnp.einsum("hi,hio->oh", x, CUBE),
    "attention": lambda x: (x @ x.T) @ x,
    "weighted sums": lambda x: (x * MATRIX[0]).sum(axis=-1) + (x[:, :3] * MATRIX[:3, :1]).sum(axis=-1),
    "clipped": lambda x: jnp.clip(x, -0.5, 0.5) + jnp.clip(x, MATRIX[0], 3) + jnp.maximum(x, 0),
    "best": lambda x: x[None, :, None].argmax(axis=1) + x[:1].argmax(axis=0),
    "split": lambda x: jnp.subtract(*jnp.split(x, 2, axis=1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_is_that_of_jax_for_any_batch_and_for_one_row(name):
    function, x = FUNCTIONS[name], np.random.default_rng(1).normal(size=(4, 3, 4)).astype(np.float32)
    expected, for_batches = jax.jit(jax.vmap(function))(x), simplified(converted(function))
    onnx.checker.check_model(for_batches, full_check=True)
    for batch in (1, 4):
        np.testing.assert_allclose(results(for_batches, x[:batch]), expected[:batch], atol=1e-4, strict=False)
    np.testing.assert_allclose(results(simplified(converted(function, ())), x[0]), expected[0], atol=1e-4)


def test_a_subgraph_still_finds_what_it_reads_outside():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        choice (float[batch, 2] x) => (float[batch, 2] y) <float zero = {0}, float two = {2}> {
            twice = Mul(x, two)
            total = ReduceSum<keepdims = 0>(x)
            is_positive = Greater(total, zero)
            y = If(is_positive) <
                then_branch = yes () => (float[batch, 2] a) { a = Add(twice, two) },
                else_branch = no () => (float[batch, 2] b) { b = Neg(x) }
            >
        }""")
    assert [results(simplified(model), np.float32([x])).tolist() for x in ([1, 2], [-1, 0])] == [[[4, 6]], [[1, 0]]]


def test_a_constant_is_stored_unless_it_is_far_larger_than_its_source():
    def function(x):
        return x.ravel() @ jnp.sin(jnp.arange(12.0)[:, None] * jnp.arange(1000.0)) + jnp.cos(MATRIX).sum()

    model = simplified(converted(function))
    assert model.ByteSize() < 12 * 1000 and "Cos" not in operators(model)
    x = np.ones((1, 3, 4), np.float32)
    np.testing.assert_allclose(results(model, x)[0], function(x[0]), atol=1e-3)


def test_rainbow_is_its_mean_weights_each_used_once_and_little_else(tmp_path):
    policy = untrained(tmp_path, "rainbow", "CartPole-v1", {"net.hidden": [64, 64], "agent.atoms": 51})
    file = export(policy, tmp_path / "policy.onnx")
    arrays, counts = read_policy(policy).arrays, operators(onnx.load(file))
    weights = sum(own.nbytes for name, own in arrays.items() if "network" in name and "sigma" not in name)
    assert weights < file.stat().st_size < 1.3 * weights
    assert (counts["MatMul"], counts["LayerNormalization"], counts["Softmax"]) == (6, 3, 1)
    assert counts.total() < 60 and not {"Shape", "Expand", "Scan"} & set(counts)


def test_a_graph_that_cannot_be_simplified_is_still_exported(tmp_path, monkeypatch):
    policy, feed = untrained(tmp_path, "dqn", "CartPole-v1", {}), {"observation": MATRIX}
    lean = export(policy, tmp_path / "lean.onnx")
    monkeypatch.setattr("reverie.exporting.onnx_file.simplified", lambda _: 1 / 0)
    plain = export(policy, tmp_path / "plain.onnx")
    values = [open_session(file.read_bytes()).run(["values"], feed)[0] for file in (lean, plain)]
    np.testing.assert_allclose(*values, atol=1e-5)
