"""The value network: a torso, IQN's embedding of fractions, and one or more heads."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.protocol import Blueprint
from reverie.agents.value.distributions import MEAN
from reverie.agents.value.factors import Factors
from reverie.agents.value.heads import CandidateHead, Head
from reverie.compiler.cosines import cos_pi
from reverie.nets.candidates import CandidateFeatures, CandidateTorso
from reverie.nets.dense import Dense, with_noise
from reverie.nets.memory import MemoryTorso
from reverie.nets.rows import RowScaler
from reverie.nets.torsos import blank_inputs, build_torso
from reverie.spaces.data import Observation

Features = Float[Array, "*torsos batch features"] | CandidateFeatures


def cosines(fractions: Float[Array, "*batch"], count: int) -> Float[Array, "*batch count"]:
    """cos(πkτ) for k from 1 (arXiv 1806.06923, eq. 4)."""
    return cos_pi(jnp.arange(1, count + 1, dtype=jnp.float32) * fractions[..., None])


class ValueNetwork(eqx.Module):
    """With several heads, their arrays are stacked on a first axis; so are those of several torsos."""

    torso: Any
    embedding: Dense | None
    head: Head | CandidateHead
    factors: Factors | None = eqx.field(static=True)
    heads: int = eqx.field(static=True)
    torsos: int = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, atoms: int, embeds_fractions: bool, key: PRNGKeyArray) -> None:
        torso_key, embedding_key, head_key = jax.random.split(key, 3)
        config, spaces, self.heads = blueprint.net, blueprint.spaces, blueprint.ensemble.heads
        self.torsos = 1 if blueprint.ensemble.shared_torso else self.heads
        self.torso, sizes = _stacked(lambda own: _torso(blueprint, own), self.torsos, torso_key)
        self.embedding, self.factors = None, Factors(spaces.actions) if spaces.actions.factored else None
        if embeds_fractions:
            self.embedding = _stacked(
                lambda own: Dense.create(blueprint.agent.cosines, sum(sizes), config.init, own),
                self.torsos,
                embedding_key,
            )

        def head(own: PRNGKeyArray) -> Head | CandidateHead:
            if spaces.candidates is not None:
                return CandidateHead(sizes, spaces.candidates, atoms, config, own)
            return Head(sum(sizes), spaces.actions.width, atoms, config, own, self.torsos < self.heads)

        self.head = _stacked(head, self.heads, head_key)

    def with_noise(self, key: PRNGKeyArray) -> "ValueNetwork":
        if self.heads == 1:
            return with_noise(self, key)
        head = jax.vmap(with_noise)(self.head, jax.random.split(key, self.heads))
        return eqx.tree_at(lambda network: network.head, self, head)  # type: ignore[no-any-return]

    def features(self, observation: Observation, beside: Any = None) -> Features:
        given = (observation,) if beside is None else (observation, beside)
        if self.torsos == 1:
            return self.torso(*given)  # type: ignore[no-any-return]
        return jax.vmap(lambda torso: torso(*given))(self.torso)  # type: ignore[no-any-return]

    def outputs(
        self, features: Features, fractions: Float[Array, "#batch atoms"] | None
    ) -> Float[Array, "batch heads actions atoms"]:
        """The heads' outputs for the torso's features. With IQN there is an atom for each fraction."""

        def of_one(embedding: Dense | None, head: Any, own: Features) -> Float[Array, "batch actions atoms"]:
            if embedding is None or fractions is None:
                outputs = head(own)
            else:
                embedded = embedding(cosines(fractions, len(embedding.matrix)), relu=True)
                outputs = head.at_fractions(own, jnp.where(fractions[..., None] == MEAN, 1, embedded))
            return outputs if self.factors is None else self.factors.from_utilities(outputs)  # type: ignore[no-any-return]

        if self.heads == 1:
            return of_one(self.embedding, self.head, features)[:, None]
        axis = None if self.torsos == 1 else 0
        return jax.vmap(of_one, (axis, 0, axis), 1)(self.embedding, self.head, features)

    def with_torso_gradient_divided(self) -> "ValueNetwork":
        """The same network, but the gradient of what its heads share is divided by their number."""
        if self.torsos == self.heads:
            return self
        shared = optax.scale_gradient((self.torso, self.embedding), self.torsos / self.heads)
        return eqx.tree_at(lambda net: (net.torso, net.embedding), self, shared, is_leaf=lambda node: node is None)  # type: ignore[no-any-return]


def _torso(blueprint: Blueprint, key: PRNGKeyArray) -> tuple[Any, tuple[int, ...]]:
    """With the number of its features; for candidates, those of each and those of the whole."""
    config, spaces, depth = blueprint.net, blueprint.spaces, blueprint.stacking.depth
    if spaces.candidates is not None:
        scorer, stack = CandidateTorso(spaces, depth, config, key), blank_inputs(spaces, depth)
        rows: Any = RowScaler(spaces, normalise=False)
        shapes = jax.eval_shape(lambda own: scorer(own, rows(None, own)), stack)
        return scorer, (shapes.each.shape[-1], shapes.whole.shape[-1])
    torso, features = build_torso(spaces, depth, config, key)
    if not config.memory:
        return torso, (features,)
    remembering = MemoryTorso(torso, features, spaces.actions.width, config.memory, jax.random.fold_in(key, 1 << 20))
    return remembering, (features + config.memory,)


def _stacked(create: Callable[[PRNGKeyArray], Any], count: int, key: PRNGKeyArray) -> Any:
    return create(key) if count == 1 else eqx.filter_vmap(create)(jax.random.split(key, count))
