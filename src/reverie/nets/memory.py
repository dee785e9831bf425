"""A torso that remembers: an LSTM over another torso's features and the action before (R2D2, ICLR 2019)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.kernels.lstm import lstm, unrolled_lstm
from reverie.nets.dense import Dense
from reverie.spaces.data import Observation

LONGEST_SPAN = 100.0  # steps for which a unit remembers at first


class Cells(NamedTuple):
    hidden: Float[Array, "*batch width"]
    cell: Float[Array, "*batch width"]


class MemoryTorso(eqx.Module):
    """Its features are the inner torso's and the LSTM's, so what is in plain sight need not pass through the memory."""

    inner: Any
    inputs: Dense
    recurrent: Float[Array, "width gates"]

    def __init__(self, inner: Any, features: int, actions: int, width: int, key: PRNGKeyArray) -> None:
        input_key, recurrent_key, span_key = jax.random.split(key, 3)
        self.inner, self.recurrent = inner, Dense.create(width, 4 * width, "glorot", recurrent_key).matrix
        # Units start out forgetting at all rates, or no gradient would reach a cue from long ago (arXiv 1804.11188).
        keep = jax.random.uniform(span_key, (width,), jnp.float32, 0, jnp.log(LONGEST_SPAN))
        bias = jnp.concatenate([-keep, keep, jnp.zeros(2 * width, jnp.float32)])
        self.inputs = Dense.of(Dense.create(features + actions, 4 * width, "glorot", input_key).matrix, bias)

    def step(
        self, observation: Observation, before: Float[Array, "batch actions"], cells: Cells
    ) -> tuple[Float[Array, "batch features"], Cells]:
        """`before` flags the action that led to `observation`."""
        seen = self.inner(observation)
        gates = self.inputs(jnp.concatenate([seen, before], axis=1))
        cells = Cells(*lstm(gates + cells.hidden @ self.recurrent, cells.cell))
        return jnp.concatenate([seen, cells.hidden], axis=1), cells

    def unroll(
        self,
        observations: Observation,
        before: Float[Array, "time batch actions"],
        cells: Cells,
        is_detached: Bool[Array, "time batch"],
    ) -> Float[Array, "time batch features"]:
        """`observations` are flattened in the same order. No gradient flows back from a step that `is_detached`."""
        seen = self.inner(observations).reshape(*before.shape[:2], -1)
        gates = self.inputs(jnp.concatenate([seen, before], axis=2))
        return jnp.concatenate([seen, unrolled_lstm(gates, self.recurrent, *cells, is_detached)], axis=2)
