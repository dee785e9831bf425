"""What Muesli learns towards. All of it comes from the target network and the observed states."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.agents.config import MuesliConfig
from reverie.agents.muesli.model import Model
from reverie.agents.protocol import traced
from reverie.maths.improvement import cmpo, log_policy
from reverie.maths.returns import monte_carlo, retrace
from reverie.maths.two_hot import IntegerCodec
from reverie.replay.sequences import Sequences
from reverie.spaces.data import Observation


class Estimates(NamedTuple):
    policy: Float[Array, "*batch actions"]
    value: Float[Array, "*batch"]
    action_values: Float[Array, "*batch actions"]


class AdvantageScale(NamedTuple):
    """A running mean of squared advantages, for each depth or for the root alone."""

    variance: Float[Array, " depths"]
    weight: Float[Array, " depths"]  # 1 − βⁿ

    def update(
        self, advantages: Float[Array, "depths batch roots"], counts: Bool[Array, "depths batch roots"], decay: Array
    ) -> "AdvantageScale":
        total = counts.sum(axis=(1, 2))
        mean = jnp.where(counts, advantages**2, 0).sum(axis=(1, 2)) / jnp.maximum(total, 1)
        rate = jnp.where(total > 0, 1 - decay, 0)
        return AdvantageScale(self.variance + rate * (mean - self.variance), self.weight + rate * (1 - self.weight))

    def deviation(self, epsilon: float) -> Float[Array, " depths"]:
        return jnp.sqrt(self.variance / jnp.where(self.weight > 0, self.weight, 1) + epsilon)


class Unrolled(NamedTuple):
    """For each depth k and root t, what belongs to step t + k. The reward is the one that leads there."""

    policy: Float[Array, "depths batch roots actions"]
    mask: Bool[Array, "depths batch roots actions"] | None
    value: Float[Array, "depths batch roots"]
    reward: Float[Array, "depths-1 batch roots"]
    action: Float[Array, "depths-1 batch roots actions"]  # one-hot; zero after the end
    has_policy: Bool[Array, "depths batch roots"]
    has_value: Bool[Array, "depths batch roots"]  # and a reward
    advantage: Float[Array, "batch roots"]
    behaviour: Float[Array, "batch roots"]  # the probability with which the root's action was taken


def look_ahead(model: Model, inputs: Observation, gamma: Float[Array, ""], codec: IntegerCodec) -> Estimates:
    """q(s, a) = r + γv, after one step of the model for each action."""
    latent = model.represent(inputs)
    policy = jnp.exp(log_policy(model.logits(latent, "policy", is_root=True), inputs.mask))
    each_action = jnp.eye(policy.shape[-1], dtype=jnp.float32)
    after = model.advance(jax.tree.map(lambda leaf: leaf[:, None], latent), each_action)
    reward, value = (codec.decode(model.logits(after, head)) for head in ("reward", "value"))
    own_value = codec.decode(model.logits(latent, "value", is_root=True))
    return Estimates(policy, own_value, reward + gamma * value)


class Targets(eqx.Module):
    config: MuesliConfig = eqx.field(static=True)
    gamma: Float[Array, ""]
    rates: Float[Array, "3"]

    def __init__(self, config: MuesliConfig, gamma: float) -> None:
        self.config, self.gamma = config, traced(gamma)
        self.rates = traced((config.retrace_lambda, config.variance_decay, config.advantage_clip))

    def start(self) -> AdvantageScale:
        zeros = jnp.zeros(self.config.unroll + 1 if self.config.variance_per_depth else 1, jnp.float32)
        return AdvantageScale(zeros, zeros)

    def __call__(
        self, batch: Sequences, estimates: Estimates, scale: AdvantageScale
    ) -> tuple[Unrolled, AdvantageScale]:
        """`batch` has scaled rewards, and the behaviour policy in its extras. `estimates` are those of its states."""
        config, (_, decay, clip), steps = self.config, self.rates, batch.action.shape[1]
        time, length, terminated = jnp.arange(steps), batch.length[:, None], batch.terminated[:, None]
        is_step, mask = time < length, batch.observation.mask
        is_taken = jax.nn.one_hot(batch.action, estimates.policy.shape[-1], dtype=jnp.float32)
        returns = self.returns(batch, estimates, is_taken)
        policy, value, action_values = (field[:, :steps] for field in estimates)

        def unrolled(array: Array) -> Array:
            return jnp.stack([array[:, depth : depth + config.roots] for depth in range(config.unroll + 1)])

        is_root = (is_step & batch.intact[:, None])[:, : config.roots]
        advantages, depths = unrolled(returns - value), len(scale.variance)
        scale = scale.update(advantages[:depths], (unrolled(is_step) & is_root)[:depths], decay)
        deviation = scale.deviation(config.variance_epsilon)[:, None, None, None]

        allowed = jnp.ones_like(policy) if mask is None else mask[:, :steps]
        behaviour = jnp.where(is_step[..., None], batch.extras["behaviour"], policy)
        prior = policy + config.uniform_mix * (allowed / allowed.sum(axis=-1, keepdims=True) - policy)
        prior += config.behaviour_mix * (behaviour - policy)
        # A terminal state is absorbing. Past any other stop nothing is known, and its own value is bootstrapped.
        is_known = terminated | (time <= length)
        return Unrolled(
            policy=cmpo(unrolled(prior), unrolled(action_values - value[..., None]) / deviation, clip),
            mask=None if mask is None else unrolled(allowed),
            value=unrolled(jnp.where(is_step, returns, jnp.where(terminated, 0, value))),
            reward=unrolled(batch.rewards[:, :steps])[:-1],
            action=unrolled(is_taken * is_step[..., None])[:-1],
            has_policy=unrolled(is_step | (is_known & ~terminated)) & is_root,
            has_value=unrolled(is_known) & is_root,
            advantage=advantages[0] / deviation[0, ..., 0],
            behaviour=(batch.extras["behaviour"] * is_taken).sum(axis=-1)[:, : config.roots],
        ), scale

    def returns(
        self, batch: Sequences, estimates: Estimates, is_taken: Float[Array, "batch steps actions"]
    ) -> Float[Array, "batch steps"]:
        steps: int = batch.action.shape[1]
        if self.config.returns == "monte-carlo":
            last_value = jnp.where(batch.terminated, 0, estimates.value[:, -1])
            summed = jax.vmap(lambda *example: monte_carlo(*example, self.gamma, steps))  # type: ignore[call-arg]
            return summed(batch.rewards, batch.length, last_value)

        def of_action(array: Array) -> Array:
            return (array[:, :steps] * is_taken).sum(axis=-1)

        is_terminal = batch.terminated[:, None] & (jnp.arange(steps + 1) >= batch.length[:, None])
        values = jnp.where(is_terminal, 0, (estimates.policy * estimates.action_values).sum(axis=-1))
        traces = self.rates[0] * jnp.minimum(1, of_action(estimates.policy) / of_action(batch.extras["behaviour"]))
        return jax.vmap(retrace, (0, 0, 0, 0, 0, None))(
            batch.rewards, of_action(estimates.action_values), traces, values, batch.length, self.gamma
        )
