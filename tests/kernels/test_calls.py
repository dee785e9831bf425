import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_builds import normals, with_kernels

from reverie.compiler.devices import _gains_from_threads, product_flops
from reverie.kernels.calls import fused
from reverie.kernels.dense import dense
from reverie.replay import trees

ARGUMENTS = normals((3, 5), (5, 7), 7)


def calls_a_kernel(*arguments, **options):
    return "@reverie_" in jax.jit(lambda *own: dense(*own)).trace(*arguments).lower(**options).as_text()


def test_only_float32_programs_for_a_cpu_call_kernels():
    assert calls_a_kernel(*ARGUMENTS)
    assert not calls_a_kernel(*ARGUMENTS, lowering_platforms=("cuda",))
    assert not calls_a_kernel(*(own.astype(jnp.bfloat16) for own in ARGUMENTS))
    assert not calls_a_kernel(*normals((0, 5), (5, 7), 7))
    with jax.enable_x64():
        assert not calls_a_kernel(*ARGUMENTS)


def test_outside_jit_the_plain_version_runs():
    x, weight, bias = ARGUMENTS
    found = jax.vmap(lambda row: dense(row[None], weight, bias)[0])(x)
    np.testing.assert_allclose(found, x @ weight + bias, atol=1e-5)


def test_a_kernel_refuses_arrays_that_the_plain_version_would_broadcast():
    x, weight, bias = ARGUMENTS
    for program in with_kernels(dense, x, weight, bias[:1]):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="does not fit"):
            jax.block_until_ready(program(x, weight, bias[:1]))


def test_a_kernels_products_are_counted_one_example_at_a_time():
    layers = jax.make_jaxpr(jax.vmap(dense))(*normals((9, 32, 256), (9, 256, 256), (9, 256))).jaxpr
    assert product_flops(layers) == [2 * 32 * 256 * 256] * 9
    assert not _gains_from_threads(layers, 25e6)
    assert _gains_from_threads(jax.make_jaxpr(dense)(*normals((9 * 64, 256), (256, 256), 256)).jaxpr, 25e6)


def test_a_tree_is_changed_in_place_but_not_under_its_readers():
    def churn(tree, fractions):
        def turn(_, tree):
            index, masses = trees.find(tree, fractions)
            return trees.assign_sums(tree, index, masses + 1)

        return jax.lax.fori_loop(0, 5, turn, tree)

    tree, fractions = jax.tree.map(lambda level: jnp.stack([level] * 2), trees.build(100_000, 0)), np.float32([0.5])
    program = jax.jit(jax.vmap(churn, (0, None)), donate_argnums=0).lower(tree, fractions).compile()
    assert "reverie_tree_assign" in program.as_text()
    assert program.memory_analysis().temp_size_in_bytes < tree[-1].nbytes / 10

    def old_and_new(tree):
        return tree[0] + 0, trees.assign_sums(tree, np.int32([1]), np.float32([2]))[0]

    assert np.array(jax.jit(old_and_new)(trees.build(2, 0))).tolist() == [[[0, 0]], [[0, 2]]]


def test_the_kernel_runs_and_not_the_function_that_it_stands_in_for():
    impostor = fused("histogram_mean")(lambda logits, values: logits[0])
    arguments = np.zeros(2, np.float32), np.float32([1, 3])
    assert impostor(*arguments) == 0
    assert {float(program(*arguments)) for program in with_kernels(impostor, *arguments)} == {2}
