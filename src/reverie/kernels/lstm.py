"""What an LSTM does with its gates: one call forward, and one for the gradients."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.kernels.calls import can_fuse, fused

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
