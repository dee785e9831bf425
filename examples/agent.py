"""A whole agent: tabular Q-learning from replay. It trains in both loops, resumes and loads like the built-in one.

reverie train dqn FrozenLake-v1 --steps 50k --agent.kind examples/agent.py:Tabular --agent.kwargs rate=0.05
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

import reverie

Table = Float[Array, "states actions"]


class Tabular(reverie.Agent):
    """Its state is the table alone. The preset gives the rest: γ, n, the batch size and the replay."""

    blueprint: reverie.Blueprint = eqx.field(static=True)
    rate: float = 0.1
    epsilon: float = 0.3

    def __check_init__(self) -> None:
        if self.blueprint.spaces.vector_size or self.blueprint.spaces.images:
            raise reverie.InputError("A table needs discrete observations. Use another environment.")

    def init(self, key: PRNGKeyArray) -> Table:
        spaces = self.blueprint.spaces
        return jnp.zeros((math.prod(spaces.code_sizes), spaces.actions.count), jnp.float32)

    def init_replay(self) -> Any:
        return self.blueprint.sampler().empty(self.blueprint.spaces.blank())

    def act(
        self,
        actor: Table,
        carry: None,
        observation: reverie.Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: reverie.Mode,
    ) -> reverie.Decision:
        scores = self.values(actor, carry, observation)
        if mode is reverie.Mode.TRAIN:
            coin_key, score_key = jax.random.split(key)
            explores = jax.random.bernoulli(coin_key, self.epsilon, (len(scores), 1))
            noise = jax.random.uniform(score_key, scores.shape)
            scores = jnp.where(explores, noise, scores + 1e-6 * noise)  # the small share breaks ties
        return reverie.Decision(allowed(scores, observation).argmax(axis=1))

    def values(self, actor: Table, carry: None, observation: reverie.Observation) -> Float[Array, "batch actions"]:
        return actor[self.row(observation)]

    def observe(self, state: Table, replay: Any, block: reverie.Transition, key: PRNGKeyArray) -> tuple[Table, Any]:
        return state, self.blueprint.sampler().add(replay, block)

    def learn(
        self, state: Table, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Table, Any, dict[str, Float[Array, ""]]]:
        batch = self.blueprint.sampler().sample(replay, key, self.blueprint.batch_size, step)
        window, gamma = batch.window, self.blueprint.agent.gamma
        following = allowed(self.values(state, None, window.next_observation), window.next_observation).max(axis=1)
        target = window.rewards @ gamma ** jnp.arange(window.rewards.shape[1])
        target += jnp.where(window.terminated, 0, gamma**window.length * following)
        cell = self.row(window.observation), window.action
        error = batch.weight * (target - state[cell])
        repeats = jnp.zeros_like(state).at[cell].add(1)[cell]  # a cell drawn twice moves by its mean error
        return state.at[cell].add(self.rate * error / repeats), replay, {"loss": jnp.mean(error**2)}

    def row(self, observation: reverie.Observation) -> Int[Array, " batch"]:
        newest = observation.codes[:, -1]  # codes are shaped [batch, frames, codes]
        return jnp.ravel_multi_index(tuple(newest.T), self.blueprint.spaces.code_sizes, mode="clip")


def allowed(scores: Float[Array, "batch actions"], observation: reverie.Observation) -> Float[Array, "batch actions"]:
    return scores if observation.mask is None else jnp.where(observation.mask, scores, -jnp.inf)
