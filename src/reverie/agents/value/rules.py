"""The action rules: how K heads' values become one score for each action."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.config import EnsembleConfig
from reverie.agents.protocol import Mode, traced
from reverie.maths import ensembles
from reverie.maths.policies import Mask

NO_HEAD = -1

Heads = Int[Array, " batch"] | None  # the head that each environment follows, where a rule needs one


class Rules(eqx.Module):
    config: EnsembleConfig = eqx.field(static=True)
    weights: Float[Array, "4"] | None

    def __init__(self, config: EnsembleConfig) -> None:
        self.config = config
        terms = (config.ucb_weight, config.mcb_weight, config.ids_weight, config.ids_noise)
        self.weights = traced(terms) if config.heads > 1 else None

    def start(self, batch: int) -> Heads:
        is_needed = self.config.heads > 1 and "sample" in (self.config.rule, self.config.eval_rule)
        return jnp.full(batch, NO_HEAD, jnp.int32) if is_needed else None

    def redraw(self, heads: Heads, age: Int[Array, " batch"], key: PRNGKeyArray) -> Heads:
        """Each environment keeps its head for a whole episode."""
        if heads is None:
            return None
        drawn = jax.random.randint(key, heads.shape, 0, self.config.heads, jnp.int32)
        return jnp.where((age == 0) | (heads == NO_HEAD), drawn, heads)

    def scores(
        self, mode: Mode, values: Float[Array, "heads actions"], mask: Mask, head: Int[Array, ""] | None
    ) -> Float[Array, " actions"]:
        """The rule takes the allowed action with the highest score."""
        if self.weights is None:
            return values[0]
        ucb_weight, mcb_weight, ids_weight, ids_noise = self.weights
        match self.config.rule if mode is Mode.TRAIN else self.config.eval_rule:
            case "sample" if mode is not Mode.GREEDY:
                return values[head]
            case "mean":
                return values.mean(axis=0)
            case "ucb":
                return values.mean(axis=0) + ucb_weight * ensembles.deviation(values)
            case "mcb":
                return values.mean(axis=0) + mcb_weight * ensembles.upside(values)
            case "ids":
                return -ensembles.information_ratio(values, mask, ids_weight, ids_noise)
            case _:  # also in place of `sample`, for a policy that must be deterministic
                return ensembles.votes(values, mask)
