import jax
import jax.numpy as jnp
from updates import flops_of


def test_products_count_through_loops_and_gradients_but_not_when_unused():
    x, weight = jnp.ones((3, 5)), jnp.ones((5, 5))
    assert flops_of(jnp.matmul, x, weight) == 150
    assert flops_of(lambda: jax.lax.scan(lambda own, _: (own @ weight, None), x, length=4)[0]) == 600
    assert flops_of(jax.grad(lambda own: jnp.sin(x @ own).sum()), weight) == 300
    assert flops_of(lambda own: (own @ weight, own + 1)[1], x) == 0


def test_a_convolution_counts_each_output_s_window():
    images, kernel = jnp.ones((1, 2, 6, 6)), jnp.ones((4, 2, 3, 3))
    assert flops_of(lambda: jax.lax.conv(images, kernel, (1, 1), "VALID")) == 2 * (4 * 4 * 4) * (2 * 3 * 3)
