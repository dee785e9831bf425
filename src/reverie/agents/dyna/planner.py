"""The CP and UP planners (arXiv 2106.02097): values learn from real steps, and a search chooses each action."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.dyna.checks import check_planner
from reverie.agents.dyna.forecasts import Forecast
from reverie.agents.dyna.frames import FrameCodec, newest
from reverie.agents.dyna.learning import ActorState, ModelBased, Numbers, State, objects_of
from reverie.agents.dyna.search import Child, SearchResult, search
from reverie.agents.dyna.transformer import Transformer
from reverie.agents.metrics import mean_where
from reverie.agents.protocol import Blueprint, Decision, Metrics, Mode
from reverie.agents.value.estimators import Inputs
from reverie.compiler.columns import Columns, Objects, turned
from reverie.maths import categorical
from reverie.maths.policies import each_epsilon_greedy
from reverie.nets.sets import ObjectEncoder
from reverie.replay.sampler import Replay
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition

SEARCH_FIGURES = ("search_deepest", "search_depth", "search_agreement")


class PlanningAgent(ModelBased):
    def __init__(self, blueprint: Blueprint) -> None:
        check_planner(blueprint)
        super().__init__(blueprint)

    def new_model(self, objects: ObjectEncoder | None, key: PRNGKeyArray) -> Transformer:
        assert objects is not None
        return Transformer(self.blueprint, len(objects.positions), None, key)

    def init(self, key: PRNGKeyArray) -> State:
        return super().init(key)._replace(searches=jnp.zeros(len(SEARCH_FIGURES), jnp.float32))

    def init_replay(self) -> Any:
        return self.real_replay()

    def act(
        self,
        actor: ActorState,
        carry: None,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        config, (coin_key, noise_key, search_key) = self.blueprint.agent, jax.random.split(key, 3)
        if mode is Mode.TRAIN or (mode is Mode.EVALUATE and config.eval_noise):
            actor = actor._replace(value=actor.value._replace(online=actor.value.online.with_noise(noise_key)))
        plan, values = self.plan(actor, observation, search_key, mode)
        action = plan.path[:, 0]
        if mode is Mode.GREEDY:
            return Decision(action)
        figures = jnp.stack([plan.deepest, plan.depth, action == values.argmax(axis=1)], axis=1, dtype=jnp.float32)
        epsilon = self.value.epsilon_at(step) if mode is Mode.TRAIN else jnp.float32(config.eval_epsilon)
        action = each_epsilon_greedy(jax.nn.one_hot(action, values.shape[1]), observation.mask, epsilon, coin_key)
        return Decision(action, extras={"search": figures})

    def plan(
        self, actor: ActorState, observation: Observation, key: PRNGKeyArray, mode: Mode
    ) -> tuple[SearchResult, Float[Array, "batch actions"]]:
        """Each observation's plan, and the values that it began with."""
        config, features = self.blueprint.planner, self.features(actor, observation)
        heuristic = "best-first" if mode is Mode.TRAIN else config.eval_search
        budget = config.budget if mode is Mode.TRAIN or config.eval_budget is None else config.eval_budget
        budget, values = 0 if heuristic == "none" else budget, self.values_of(actor, features, observation.mask)

        def expand(states: Objects, action: Int[Array, " batch"], call: Int[Array, ""]) -> Child:
            noise_key = None if mode is Mode.GREEDY or not config.noise else jax.random.fold_in(key, call)
            child = self.child(actor, turned(states), action, noise_key)
            return child._replace(state=turned(child.state))

        luck, shape = None, (budget, budget + 1, values.shape[1])
        if heuristic == "random" and mode is Mode.GREEDY:  # by the episode's age, so that a loaded policy repeats
            draw = jax.vmap(lambda age: jax.random.uniform(jax.random.fold_in(jax.random.key(0), age), shape), 0, 1)
            luck = draw(observation.age)
        elif heuristic == "random":
            luck = jax.random.uniform(jax.random.fold_in(key, 0), (budget, len(values), *shape[1:]))
        return search(turned(features), values, expand, budget, self.value.targets.gamma, luck), values

    def child(
        self, actor: ActorState, features: Columns, action: Int[Array, " batch"], key: PRNGKeyArray | None
    ) -> Child:
        following, outcome, *_ = actor.model(features, _objects(actor).places, action, key)
        values = self.values_of(actor, following, outcome.allowed)
        return Child(following, values, self.rewards(actor).decode(outcome.reward), outcome.terminates)

    def features(self, actor: ActorState, observation: Observation) -> Columns:
        return _objects(actor)(self.value.scaler(actor.value.observations, observation))

    def values_of(
        self, actor: ActorState, features: Columns, mask: Bool[Array, "batch actions"] | None = None
    ) -> Float[Array, "batch actions"]:
        """In scaled units, and −∞ for a forbidden action."""
        online, unseen = actor.value.online, Observation(None, None, (), None, jnp.zeros(features.shape[-1]))
        pooled = online.network.torso.of_objects(features)
        values = online.values(self.value.distribution, Inputs(unseen), None, pooled)[:, 0]
        return values if mask is None else jnp.where(mask, values, -jnp.inf)

    def observe(self, state: State, replay: Replay, block: Transition, key: PRNGKeyArray) -> tuple[State, Replay]:
        state = state._replace(searches=block.extras["search"].mean(axis=(0, 1)))
        return self.observe_real(state, replay, block, key)

    def learn(
        self, state: State, replay: Replay, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Replay, Metrics]:
        (sample_key, update_key), actor = jax.random.split(key), self.actor(state)
        batch = self.sampler.sample(replay, sample_key, self.blueprint.batch_size, step)
        steps = self.first_steps(actor, replay, batch)
        state, errors, metrics = self.update(state, self.scaled(actor, batch), steps, update_key, step)
        replay = self.if_values_learned(state, lambda own: self.sampler.reprioritise(own, batch, errors), replay)
        assert state.searches is not None
        return state, replay, metrics | dict(zip(SEARCH_FIGURES, state.searches, strict=True))

    def forecast(self, actor: ActorState, step: Window, key: PRNGKeyArray) -> tuple[Forecast, Numbers, Numbers]:
        config, features = self.blueprint.planner, self.features(actor, step.observation)
        features = features if config.train_extractor else jax.lax.stop_gradient(features)
        forecast = actor.model(features, _objects(actor).places, step.action, key)
        errors = forecast.state - jax.lax.stop_gradient(self.features(actor, step.next_observation))
        losses = {
            "dynamics_loss": jnp.where(
                self.has_next_frame(step), config.dynamics_weight * (errors**2).mean(axis=(0, 1)), 0
            )
        }
        if forecast.action is not None:
            taken = jax.nn.one_hot(step.action, forecast.action.shape[1])
            losses["action_loss"] = jax.vmap(categorical.cross_entropy)(taken, forecast.action)
        diagnostics = mean_where("feature_error", jnp.abs(errors).mean(axis=(0, 1)), ~step.terminated)
        return forecast, losses, diagnostics | self._picked(forecast, step)

    def _picked(self, forecast: Forecast, step: Window) -> Numbers:
        """The share of changed cells that some slot read, where each cell is an object."""
        codec, is_sparse = (
            FrameCodec(self.blueprint.spaces, self.blueprint.dyna),
            self.blueprint.dyna.attention != "soft",
        )
        if forecast.picks is None or codec.grid is None or codec.grid.cells != forecast.picks.shape[1] or not is_sparse:
            return {}
        changed = codec.changed(newest(step.observation), newest(step.next_observation))
        return mean_where(
            "changed_picked", (forecast.picks > 0).any(axis=(0, 2)).T, changed & ~step.terminated[:, None]
        )


def _objects(actor: ActorState) -> ObjectEncoder:
    objects = objects_of(actor.value)
    assert objects is not None
    return objects
