"""Matrix products whose gradients are arranged for XLA's fast CPU kernel.

That kernel takes no transposed left side, and copies its right side first. So each product here transposes as few
numbers as it can, and puts the larger operand on the left where it can. Barriers keep XLA from undoing that.
They have no forward-mode derivative.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.compiler.barriers import fenced

Inputs = Float[Array, "rows inputs"]
Outputs = Float[Array, "rows outputs"]


@jax.custom_vjp
def times(x: Inputs, weight: Float[Array, "inputs outputs"]) -> Outputs:
    """`x @ weight`."""
    return x @ weight


@jax.custom_vjp
def by_transposed(x: Inputs, weight: Float[Array, "outputs inputs"]) -> Outputs:
    """`x @ weight.T`, for few rows."""
    return fenced(weight @ fenced(x.T)).T


@jax.custom_vjp
def plus_bias(x: Float[Array, "*batch outputs"], bias: Float[Array, " outputs"]) -> Float[Array, "*batch outputs"]:
    """`x + bias`, for many rows. A product with ones sums them ten times faster than XLA's own sum."""
    return x + bias


def _product_gradients(saved: tuple[Inputs, Array], upstream: Outputs) -> tuple[Inputs, Float[Array, "inputs outputs"]]:
    x, weight = saved
    if x.size <= upstream.size + weight.size:  # the other way also transposes its result
        return upstream @ weight.T, fenced(x.T) @ upstream
    return upstream @ weight.T, fenced(fenced(upstream.T) @ x).T


def _bias_gradients(_: None, upstream: Float[Array, "*batch outputs"]) -> tuple[Array, Float[Array, " outputs"]]:
    rows = upstream.reshape(-1, upstream.shape[-1])
    return upstream, (fenced(jnp.ones((2, len(rows)), rows.dtype)) @ rows)[0]


times.defvjp(lambda x, weight: (x @ weight, (x, weight)), _product_gradients)
by_transposed.defvjp(
    lambda x, weight: (by_transposed(x, weight), (x, weight)),
    lambda saved, upstream: (upstream @ saved[1], fenced(upstream.T) @ saved[0]),
)
plus_bias.defvjp(lambda x, bias: (x + bias, None), _bias_gradients)
