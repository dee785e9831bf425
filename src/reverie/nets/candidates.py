"""A torso that gives each candidate features of its own, with weights that all candidates share.

Candidates learn of each other through means over groups: all of them, and in a grid each row and each column.

Where the rows match the actions only by chance, sharing is of no use. So beside it there is a learned vector for each
position, and the usual flat network. Both count for less the more candidates there are.
"""

import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.compiler.products import plus_bias
from reverie.kernels.dense import weighted_sums
from reverie.nets.config import NetConfig
from reverie.nets.convolution import Convolution, Filters
from reverie.nets.dense import Dense, key_stream
from reverie.nets.rows import Rows, RowScaler, other_parts, without_candidates
from reverie.nets.torsos import SpaceTorso, Torso, blank_inputs, build_torso
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces

FEW_CANDIDATES = 2  # at which the unshared parts would count in full; more lets them learn the noise by heart
BOARD_REACH = 3  # cells in each direction that the first layer sees

Each = Float[Array, "batch candidates width"]
Groups = Float[Array, "batch groups width"]


def unshared_gain(candidates: int) -> float:
    return FEW_CANDIDATES / candidates


class CandidateFeatures(NamedTuple):
    each: Each
    mean: Float[Array, "batch width"]  # of those, without padding
    whole: Float[Array, "batch features"]


class MixingLayer(eqx.Module):
    own: Dense
    whole: Dense
    lines: tuple[Dense, ...]  # for each axis of a grid


class CandidateTorso(eqx.Module):
    others: SpaceTorso | None
    flat: Torso
    first: tuple[Dense | Convolution, ...]  # for each table
    positions: tuple[Float[Array, "side width"], ...]  # for each axis
    context: Dense
    layers: tuple[MixingLayer, ...]
    spaces: Spaces = eqx.field(static=True)
    grid: tuple[int, ...] = eqx.field(static=True)
    gains: tuple[float, ...] = eqx.field(static=True)  # of `flat`, and of each axis's positions

    def __init__(self, spaces: Spaces, depth: int, config: NetConfig, key: PRNGKeyArray) -> None:
        assert spaces.candidates is not None
        self.spaces, found, keys, stack = spaces, spaces.candidates, key_stream(key), blank_inputs(spaces, depth)
        self.grid, widths = found.grid, [-(-width // 2) for width in config.hidden]
        tables = jax.eval_shape(lambda own: RowScaler(spaces, False)(None, own), stack).tables

        def layer(inputs: int, outputs: int) -> Dense:
            return Dense.create(inputs, outputs, config.init, next(keys))

        self.flat, size = build_torso(spaces, depth, config, next(keys))
        self.others = None
        if (rest := other_parts(spaces)).parts or config.elapsed_steps:
            self.others = others = SpaceTorso(rest, depth, config, next(keys))
            size += jax.eval_shape(lambda own: others(without_candidates(spaces, own)), stack).shape[-1]
        self.context = layer(size, widths[0])
        window = Filters(widths[0], 2 * min(BOARD_REACH, max(self.grid) - 1) + 1, 1, padded=True)
        self.first = tuple(
            Convolution.create(table.shape[-1] + 1, window, config.init, next(keys))
            if found.is_board
            else layer(table.shape[-1], widths[0])
            for table in tables
        )
        self.positions = tuple(0.3 * jax.random.normal(next(keys), (own, widths[0]), jnp.float32) for own in self.grid)
        gain, described = unshared_gain(found.count), {axis for own in found.spans for axis in own.covers}
        self.gains = (gain, *(gain if axis in described else 1.0 for axis in range(len(self.grid))))
        self.layers = tuple(
            MixingLayer(
                layer(inputs, outputs),
                layer(size + inputs, outputs),
                tuple(layer(inputs, outputs) for _ in self._line_sides),
            )
            for inputs, outputs in itertools.pairwise(widths)
        )

    def __call__(self, observation: Observation, rows: Rows) -> CandidateFeatures:
        batch, members = len(rows.is_real), self._members
        context = self.gains[0] * self.flat(observation)
        if self.others is not None:
            context = jnp.concatenate([context, self.others(without_candidates(self.spaces, observation))], axis=1)
        is_real = rows.is_real.reshape(batch, -1).astype(jnp.float32)
        counts = is_real @ members
        shares = members.T * is_real[:, None] / jnp.maximum(counts, 1)[..., None]

        x, summary = self._first_layer(rows.tables, context), [context, counts[:, :1] / len(members)]
        for layer in self.layers:
            whole, *lines = jnp.split(weighted_sums(shares, x), np.cumsum((1, *self._line_sides))[:-1], axis=1)
            summary.append(whole[:, 0])
            terms = [layer.whole(jnp.concatenate([context[:, None], whole], axis=2))]
            terms += [own(line) for own, line in zip(layer.lines, lines, strict=True)]
            x = self._joined(layer.own(x), terms)
        mean = weighted_sums(shares[:, :1], x)[:, 0]
        return CandidateFeatures(x, mean, jnp.concatenate([*summary, mean], axis=1))

    def _first_layer(self, tables: tuple[Array, ...], context: Float[Array, "batch features"]) -> Each:
        batch, own = len(context), []
        positions = [gain * vectors for gain, vectors in zip(self.gains[1:], self.positions, strict=True)]
        lines = [jnp.broadcast_to(vectors, (batch, *vectors.shape)) for vectors in positions]
        for layer, table in zip(self.first, tables, strict=True):
            if isinstance(layer, Convolution):  # a plane of ones tells the board from what lies beyond its edge
                table = jnp.concatenate([table, jnp.ones_like(table[..., :1])], axis=-1)
            outputs = layer(table).reshape(batch, -1, positions[0].shape[1])
            if table.shape[1:-1] == self.grid:
                own.append(outputs)
            else:
                lines[int(np.argmax(table.shape[1:-1]))] += outputs
        if not self._line_sides:
            own, lines = [plus_bias(own[0].reshape(batch, -1), positions[0].ravel()).reshape(own[0].shape)], []
        return self._joined(own[0] if own else None, [self.context(context)[:, None], *lines])

    def _joined(self, own: Each | None, terms: list[Groups]) -> Each:
        """The ReLU of each candidate's own term, plus those of its groups."""
        return weighted_sums(jnp.asarray(self._members), jnp.concatenate(terms, axis=1), own, relu=True)

    @property
    def _line_sides(self) -> tuple[int, ...]:
        return self.grid if len(self.grid) > 1 else ()

    @property
    def _members(self) -> Float[np.ndarray, "candidates groups"]:
        places = np.indices(self.grid).reshape(len(self.grid), -1, 1)
        lines = (place == np.arange(side) for place, side in zip(places, self._line_sides, strict=False))
        return np.concatenate([np.ones_like(places[0]), *lines], axis=1, dtype=np.float32)
