"""Dyna (Sutton 1991): half of each batch is imagined, by a learned model or by the true dynamics."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.dyna.checks import model_name
from reverie.agents.dyna.forecasts import Forecast
from reverie.agents.dyna.frames import FrameCodec, Prediction, newest
from reverie.agents.dyna.learning import ActorState, ModelBased, Numbers, State, objects_of
from reverie.agents.dyna.models import MODELS
from reverie.agents.protocol import Blueprint, Decision, Metrics, Mode
from reverie.nets.sets import ObjectEncoder
from reverie.replay.sampler import Batch, Replay, Sampler
from reverie.replay.views import Window
from reverie.spaces.data import Observation, Transition


class Imagined(NamedTuple):
    """The model's answer to a state and an action."""

    frame: Observation
    reward: Float[Array, " batch"]  # scaled already
    terminated: Bool[Array, " batch"]


class Replays(NamedTuple):
    real: Replay
    walked: Replay  # the imagining collectors' true steps
    imagined: Imagined | None  # for each slot of `walked`, what takes the place of its outcome


class DynaAgent(ModelBased):
    codec: FrameCodec = eqx.field(static=True)
    walks: Sampler

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.codec = FrameCodec(blueprint.spaces, blueprint.dyna)
        least = (blueprint.block_rows + 1 + blueprint.stacking.depth) * blueprint.envs
        config = dataclasses.replace(blueprint.replay, capacity=max(blueprint.dyna.capacity, least))
        self.walks = Sampler(config, blueprint.stacking, 1, blueprint.envs, blueprint.block_rows)

    @property
    def model_name(self) -> str:
        return model_name(self.blueprint, self.codec)

    def __check_init__(self) -> None:
        model_name(self.blueprint, self.codec)  # refuses a model that cannot read these observations

    @property
    def collectors(self) -> int:
        return 2

    def new_model(self, objects: ObjectEncoder | None, key: PRNGKeyArray) -> Any:
        return None if self.model_name == "exact" else MODELS[self.model_name](self.blueprint, self.codec, key)

    def init_replay(self) -> Replays:
        walked, imagined = self.value.empty(self.walks), None
        if self.model_name != "exact":
            slots = walked.ring.rows * walked.ring.envs
            frames = jax.tree.map(jnp.asarray, self.blueprint.spaces.blank((slots,)))
            imagined = Imagined(frames, jnp.zeros(slots, jnp.float32), jnp.zeros(slots, bool))
        return Replays(self.real_replay(), walked, imagined)

    def init_carry(self, batch: int) -> Any:
        return self.value.init_carry(batch)

    def act(
        self,
        actor: ActorState,
        carry: Any,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        return self.value.act(actor.value, carry, observation, key, step, mode)

    def uncertainty(self, actor: ActorState, carry: Any, observation: Observation) -> Float[Array, "batch actions"]:
        return self.value.uncertainty(actor.value, carry, observation)

    def observe(self, state: State, replay: Replays, block: Transition, key: PRNGKeyArray) -> tuple[State, Replays]:
        real_key, mask_key, imagining_key = jax.random.split(key, 3)
        real_block, walked_block = _halves(block, axis=1)
        state, real = self.observe_real(state, replay.real, real_block, real_key)
        walked = self.walks.add(replay.walked, self.value.with_masks(walked_block, mask_key))
        actor, fresh, imagined = self.actor(state), self.walks.newest(walked), replay.imagined
        if imagined is not None:
            answers = self.imagine(actor, fresh.window, imagining_key)
            imagined = jax.tree.map(lambda kept, new: kept.at[fresh.slot].set(new), imagined, answers)
        if self.value.has_first_errors:
            errors = self.value.first_errors(actor.value, self.as_imagined(actor, fresh, imagined).window)
            walked = self.walks.reprioritise(walked, fresh, errors)
        return state, Replays(real, walked, imagined)

    def learn(
        self, state: State, replay: Replays, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[State, Replays, Metrics]:
        real_key, walked_key, update_key = jax.random.split(key, 3)
        actor, size = self.actor(state), self.blueprint.batch_size
        real = self.sampler.sample(replay.real, real_key, size, step)
        walked = self.walks.sample(replay.walked, walked_key, size, step)
        halves = (self.scaled(actor, real), self.as_imagined(actor, walked, replay.imagined))
        batch = jax.tree.map(lambda *pair: jnp.concatenate(pair), *halves)
        state, errors, metrics = self.update(state, batch, self.first_steps(actor, replay.real, real), update_key, step)

        def reprioritised(own: Replays) -> Replays:
            return own._replace(
                real=self.sampler.reprioritise(own.real, real, errors[:size]),
                walked=self.walks.reprioritise(own.walked, walked, errors[size:]),
            )

        return state, self.if_values_learned(state, reprioritised, replay), metrics

    def imagine(self, actor: ActorState, window: Window, key: PRNGKeyArray) -> Imagined:
        """One step of the model, from the window's state and action alone."""
        forecast, prediction = self._predict(actor, window)
        (frame_key, ending_key), outcome, draws = jax.random.split(key), forecast.outcome, self.blueprint.dyna.sample
        frame = self.codec.frame(prediction, newest(window.observation), frame_key if draws else None)
        terminated = jax.random.categorical(ending_key, outcome.ending) > 0 if draws else outcome.terminates
        return Imagined(frame._replace(mask=outcome.allowed), self.rewards(actor).decode(outcome.reward), terminated)

    def as_imagined(self, actor: ActorState, walked: Batch, imagined: Imagined | None) -> Batch:
        """Shaped like a real batch. An imagined reward is never shaped again: its sign would always be 1."""
        window = self.scaled(actor, walked).window
        if imagined is not None:
            frame, reward, terminated = jax.tree.map(lambda kept: kept[walked.slot], imagined)
            following = self.blueprint.stacking.push(window.observation, frame)
            window = window._replace(rewards=reward[:, None], terminated=terminated, next_observation=following)
        rewards = jnp.pad(window.rewards, ((0, 0), (0, self.sampler.n_step - 1)))
        return walked._replace(window=window._replace(rewards=rewards))

    def forecast(self, actor: ActorState, step: Window, key: PRNGKeyArray) -> tuple[Forecast, Numbers, Numbers]:
        (forecast, prediction), following = self._predict(actor, step), newest(step.next_observation)
        loss = jnp.where(self.has_next_frame(step), self.codec.loss(prediction, following), 0)
        diagnostics = self.codec.diagnostics(prediction, newest(step.observation), following, ~step.terminated)
        return forecast, {"observation_loss": loss}, diagnostics

    def cut(self, replay: Replays, which: Bool[Array, " envs"], final: Observation) -> Replays:
        real, walked = _halves((which, final), axis=0)
        return replay._replace(real=replay.real.cut(*real), walked=replay.walked.cut(*walked))

    def _predict(self, actor: ActorState, window: Window) -> tuple[Forecast, Prediction]:
        inputs = self.value.scaler(actor.value.observations, window.observation)
        forecast = actor.model(inputs, window.action, objects_of(actor.value))
        return forecast, self.codec.read(forecast.state, newest(window.observation), actor.value.observations)


def _halves(tree: Any, axis: int) -> list[Any]:
    """What belongs to the real collectors, and what to the imagining ones."""
    return [jax.tree.map(lambda leaf, own=half: jnp.split(leaf, 2, axis)[own], tree) for half in range(2)]
