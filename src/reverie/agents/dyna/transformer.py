"""The model of a set of objects, with its bottleneck of k slots (arXiv 2106.02097)."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reverie.agents.dyna.forecasts import Forecast, OutcomeHeads
from reverie.agents.protocol import Blueprint
from reverie.compiler.columns import Columns, joined
from reverie.nets.attention import Attention, Norm, Pooling, SetLayer, through
from reverie.nets.dense import Dense, Layers, key_stream
from reverie.nets.sets import sizes_of

NOISE_SIZE = 8


class Bottleneck(eqx.Module):
    selector: SetLayer
    queries: Float[Array, "slots width"]
    gather: Attention
    spread: Attention


class MaxPooling(eqx.Module):
    """For an outcome that one object decides, which would count for little in a mean."""

    layers: Layers

    def __call__(self, x: Columns) -> Float[Array, "batch size"]:
        return through(self.layers, x).max(axis=1).T


class Transformer(eqx.Module):
    """For a planner its outputs are the next features, and it may take noise and tell the action."""

    bottleneck: Bottleneck | None
    noise: tuple[Dense, Norm] | None
    layers: tuple[SetLayer, ...]
    output: Dense
    norm: Norm
    outcome_pooling: Pooling | MaxPooling
    outcome: OutcomeHeads
    action: tuple[SetLayer, Dense] | None
    top: int | None = eqx.field(static=True)
    action_size: int = eqx.field(static=True)
    adds_features: bool = eqx.field(static=True)
    reads_features: bool = eqx.field(static=True)

    def __init__(self, blueprint: Blueprint, objects: int, outputs: int | None, key: PRNGKeyArray) -> None:
        """`outputs` is the count for each object; None makes it a planner's."""
        net, config, keys, is_latent = blueprint.net, blueprint.dyna, key_stream(key), outputs is None
        features, width, actions = (
            net.set_features,
            net.set_features + net.set_positions,
            blueprint.spaces.actions.count,
        )
        head_sizes, heads = sizes_of(net), net.set_heads or 1
        sizes = head_sizes._replace(
            depth=config.depth,
            width=config.width,
            projection_depth=config.projection_depth,
            projection_width=config.projection_width,
        )
        # The action joins objects that attention then splits into heads.
        self.action_size = given = -(-actions // heads) * heads
        self.top = config.bottleneck if config.attention == "semihard" else None
        self.bottleneck = None
        if config.bottleneck is not None and config.bottleneck < objects:
            self.bottleneck = Bottleneck(
                SetLayer(width, sizes._replace(depth=net.set_depth), keys, given),
                jax.nn.initializers.glorot_normal()(next(keys), (config.bottleneck, width), jnp.float32),
                Attention(width, width, sizes, keys),
                Attention(width + given, width, sizes, keys),
            )
        self.noise = None
        if is_latent and blueprint.planner.noise:
            self.noise = (Dense.create(width + NOISE_SIZE, width, net.init, next(keys)), Norm(width, net.set_norm))
        self.layers = tuple(SetLayer(width, sizes, keys, given) for _ in range(config.layers))
        self.output = Dense.create(width, outputs or features, net.init, next(keys))
        self.norm, self.adds_features = Norm(features, is_latent and net.set_norm), is_latent and config.residual
        self.reads_features = config.outcome_from == "features"
        if self.reads_features:
            self.outcome_pooling = MaxPooling(Layers((2 * features + given, *(net.set_width,) * 2), net.init, keys))
        else:
            self.outcome_pooling = Pooling(2 * width + given, 1, head_sizes, keys)
        self.outcome = OutcomeHeads(blueprint, net.set_width, head_sizes, keys)
        self.action = None
        if is_latent and blueprint.planner.predict_action:
            both = 2 * width if self.bottleneck else width + features
            layer_sizes = head_sizes._replace(depth=1, heads=net.set_heads if both % heads == 0 else 1)
            self.action = (SetLayer(both, layer_sizes, keys), Dense.create(both, actions, net.init, next(keys)))

    def __call__(
        self,
        features: Columns,
        places: Float[Array, "positions objects 1"],
        action: Int[Array, " batch"],
        key: PRNGKeyArray | None = None,
        as_features: Callable[[Columns], Columns] = lambda outputs: outputs,
    ) -> Forecast:
        """Without a key the noise is zero."""
        x, taken, picks = joined(features, places), jax.nn.one_hot(action, self.action_size, axis=0)[:, None], None
        slots = x
        if self.bottleneck is not None:
            queries = self.bottleneck.queries.T[..., None].repeat(len(action), axis=2)
            slots, picks = self.bottleneck.gather(queries, self.bottleneck.selector(x, taken), self.top)
        later = slots
        if self.noise is not None:
            later = self.noise[1](through(self.noise[0], joined(slots, _noise(key, len(action)))))
        for layer in self.layers:
            later = layer(later, taken)
        spread = later if self.bottleneck is None else self.bottleneck.spread(joined(x, taken), later)[0]
        outputs = through(self.output, spread)
        outputs = self.norm(outputs + features if self.adds_features else outputs)

        predicted = jax.lax.stop_gradient(as_features(outputs))
        evidence = joined(features, predicted, places) if self.bottleneck is None else joined(slots, later)
        if self.reads_features:
            slots, later = features, predicted
        elif self.bottleneck is None:
            later = joined(predicted, places)
        outcome = self.outcome(self.outcome_pooling(joined(slots, later, taken)))
        guess = None if self.action is None else self.action[1](self.action[0](evidence).mean(axis=1).T)
        return Forecast(outputs, outcome, guess, picks)


def _noise(key: PRNGKeyArray | None, batch: int) -> Float[Array, "size 1 batch"]:
    shape = (NOISE_SIZE, 1, batch)
    return jnp.zeros(shape, jnp.float32) if key is None else jax.random.normal(key, shape, jnp.float32)
