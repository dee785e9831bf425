"""A torso of your own, under any preset's head.

reverie train rainbow CartPole-v1 --steps 50k --net.torso examples/torso.py:Residual
"""

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

import reverie

WIDTH = 64


class Residual(eqx.Module):
    """One residual block over the numbers of an observation. Its float arrays are trained and saved."""

    entry: eqx.nn.Linear
    block: eqx.nn.MLP

    def __init__(self, spaces: reverie.Spaces, depth: int, key: PRNGKeyArray) -> None:
        entry_key, block_key = jax.random.split(key)
        self.entry = eqx.nn.Linear(depth * spaces.vector_size, WIDTH, key=entry_key)
        self.block = eqx.nn.MLP(WIDTH, WIDTH, WIDTH, depth=1, key=block_key)

    def __call__(self, observation: reverie.Observation) -> Float[Array, " features"]:
        """One observation, already scaled. Its `vector` is shaped [depth, numbers]."""
        features = self.entry(observation.vector.ravel())
        return jax.nn.relu(features + self.block(features))
