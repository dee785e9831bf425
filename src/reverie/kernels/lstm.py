"""What an LSTM does with its gates: one call forward, and one for the gradients."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.compiler.barriers import fenced
from reverie.kernels.calls import can_fuse, fused
from reverie.kernels.dense import dense

Gates = Float[Array, "*batch gates"]
Vectors = Float[Array, "*batch width"]


def lstm(gates: Gates, cell: Float[Array, "*#batch width"] | None) -> tuple[Vectors, Vectors]:
    """The new state and cell. The gates are entry, forget, candidate and exit; without a `cell`, none forgets."""
    if cell is not None:
        cell = jnp.broadcast_to(cell, (*gates.shape[:-1], cell.shape[-1]))
    return _fused_lstm(gates, cell) if can_fuse(*jax.tree.leaves((gates, cell))) else _forward(gates, cell)[:2]


@fused("lstm")
def _forward(gates: Gates, cell: Vectors | None) -> tuple[Vectors, Vectors, Vectors, Gates]:
    """Also the tanh of the new cell, and the gates after their sigmoid or tanh."""
    *first, candidate, exit_gate = jnp.split(gates, 3 if cell is None else 4, axis=-1)
    opened = entry, *forget, candidate, exit_gate = (
        *map(jax.nn.sigmoid, first),
        jnp.tanh(candidate),
        jax.nn.sigmoid(exit_gate),
    )
    cell = entry * candidate if cell is None else forget[0] * cell + entry * candidate
    squashed = jnp.tanh(cell)
    return exit_gate * squashed, cell, squashed, jnp.concatenate(opened, axis=-1)


@fused("lstm_gradients")
def _gradients(
    of_state: Vectors, of_cell: Vectors, squashed: Vectors, opened: Gates, cell: Vectors | None
) -> tuple[Gates, Vectors | None]:
    entry, *forget, candidate, exit_gate = jnp.split(opened, 3 if cell is None else 4, axis=-1)
    of_cell += of_state * exit_gate * (1 - squashed**2)
    of_gates = [
        of_cell * candidate * entry * (1 - entry),
        *(of_cell * cell * own * (1 - own) for own in forget),  # type: ignore[operator]
        of_cell * entry * (1 - candidate**2),
        of_state * squashed * exit_gate * (1 - exit_gate),
    ]
    return jnp.concatenate(of_gates, axis=-1), None if cell is None else of_cell * forget[0]


@jax.custom_vjp
def _fused_lstm(gates: Gates, cell: Vectors | None) -> tuple[Vectors, Vectors]:
    return _forward(gates, cell)[:2]


def _keep(gates: Gates, cell: Vectors | None) -> tuple[tuple[Vectors, Vectors], Any]:
    results = _forward(gates, cell)
    return results[:2], (*results[2:], cell)


_fused_lstm.defvjp(_keep, lambda saved, upstream: _gradients(*upstream, *saved))


@jax.custom_vjp
def unrolled_lstm(
    gates: Float[Array, "time batch gates"],
    weight: Float[Array, "width gates"],
    state: Vectors,
    cell: Vectors,
    is_detached: Bool[Array, "time batch"],
) -> Float[Array, "time batch width"]:
    """The state after each step, to whose `gates` it adds `state @ weight`.

    No gradient flows back from a step that `is_detached`, nor into the first state and cell. The weight's gradient is
    one product over all steps, where JAX would transpose the weight and add to its gradient in each.
    """
    return _unroll(gates, weight, state, cell, is_detached)[0]


def _unroll(gates: Array, weight: Array, state: Vectors, cell: Vectors, is_detached: Array) -> tuple[Array, Any]:
    def advance(carry: tuple[Vectors, Vectors], own: Gates) -> Any:
        state, cell, *kept = _forward(dense(carry[0], weight, own), carry[1])
        return (state, cell), (state, (*kept, carry[1]))

    states, kept = jax.lax.scan(advance, (state, cell), gates)[1]
    return states, (jnp.concatenate([state[None], states[:-1]]), weight, kept, is_detached)


def _roll_back(saved: Any, upstream: Float[Array, "time batch width"]) -> Any:
    earlier, weight, kept, is_detached = saved
    turned = fenced(weight.T)

    def step_back(carry: tuple[Vectors, Vectors], step: Any) -> Any:
        of_state, own, stops = step
        of_gates, of_cell = _gradients(carry[0] + of_state, carry[1], *own)
        return jax.tree.map(
            lambda one: jnp.where(stops[:, None], 0, one), (_times(of_gates, turned), of_cell)
        ), of_gates

    nothing = jnp.zeros_like(upstream[0])
    of_gates = jax.lax.scan(step_back, (nothing, nothing), (upstream, kept, is_detached), reverse=True)[1]
    of_weight = _times(earlier.reshape(-1, len(weight)).T, of_gates.reshape(-1, weight.shape[1]))
    return of_gates, of_weight, None, None, None


def _times(x: Float[Array, "rows inputs"], weight: Float[Array, "inputs outputs"]) -> Float[Array, "rows outputs"]:
    return dense(x, weight, jnp.zeros(weight.shape[1], weight.dtype))


unrolled_lstm.defvjp(_unroll, _roll_back)
