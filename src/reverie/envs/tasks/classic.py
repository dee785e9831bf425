"""JAX versions of Gymnasium's classic control tasks. They match it step for step, in float32."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.envs.native.env import NativeEnv

State = Float[Array, " state"]
Result = tuple[State, Float[Array, ""], Bool[Array, ""]]


def _box(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


class CartPole(NativeEnv):
    """The state is the cart's position and speed, then the pole's angle and angular speed."""

    GRAVITY, PUSH, SECONDS = 9.8, 10.0, 0.02
    POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
    MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)

    observation_space = _box(2 * MAX_POSITION, math.inf, 2 * MAX_ANGLE, math.inf)
    action_space = Discrete(2)
    max_steps = 500

    def reset(self, key: PRNGKeyArray) -> State:
        return jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Result:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        leverage = self.POLE_MASS * self.HALF_LENGTH / self.TOTAL_MASS
        drive = jnp.where(action == 1, self.PUSH, -self.PUSH) / self.TOTAL_MASS + leverage * spin**2 * sin
        spin_change = (self.GRAVITY * sin - cos * drive) / (4 / 3 * self.HALF_LENGTH - leverage * cos**2)
        state += self.SECONDS * jnp.stack([speed, drive - leverage * spin_change * cos, spin, spin_change])
        fallen = (jnp.abs(state[0]) > self.MAX_POSITION) | (jnp.abs(state[2]) > self.MAX_ANGLE)
        return state, jnp.float32(1), fallen

    def observe(self, state: State) -> State:
        return state


class MountainCar(NativeEnv):
    """The state is the car's position and speed."""

    LEFT, RIGHT, GOAL, MAX_SPEED = -1.2, 0.6, 0.5, 0.07
    PUSH, GRAVITY = 0.001, 0.0025

    observation_space = Box(np.array([LEFT, -MAX_SPEED], np.float32), np.array([RIGHT, MAX_SPEED], np.float32))
    action_space = Discrete(3)
    max_steps = 200

    def reset(self, key: PRNGKeyArray) -> State:
        return jnp.stack([jax.random.uniform(key, (), jnp.float32, -0.6, -0.4), jnp.float32(0)])

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Result:
        position, speed = state
        speed += (action - 1) * self.PUSH - self.GRAVITY * jnp.cos(3 * position)
        speed = jnp.clip(speed, -self.MAX_SPEED, self.MAX_SPEED)
        position = jnp.clip(position + speed, self.LEFT, self.RIGHT)
        speed = jnp.where((position <= self.LEFT) & (speed < 0), 0, speed)
        return jnp.stack([position, speed]), jnp.float32(-1), (position >= self.GOAL) & (speed >= 0)

    def observe(self, state: State) -> State:
        return state


class Acrobot(NativeEnv):
    """The state is the two joints' angles, then their speeds.

    The equations are Sutton and Barto's, with unit masses, lengths and inertias, and centres at the middle.
    """

    GRAVITY, SECONDS = 9.8, 0.2
    MAX_SPEEDS = np.array([4 * math.pi, 9 * math.pi], np.float32)

    observation_space = _box(1, 1, 1, 1, *MAX_SPEEDS)
    action_space = Discrete(3)
    max_steps = 500

    def reset(self, key: PRNGKeyArray) -> State:
        return jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Result:
        # The four stages of Runge-Kutta as a loop: unrolled, XLA recomputes each stage inside the next.
        def stage(slope: State, terms: Float[Array, "2"]) -> tuple[State, State]:
            slope = self._rates(state + terms[0] * self.SECONDS * slope, action - 1)
            return slope, terms[1] * slope

        tableau = jnp.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]], jnp.float32)
        state += self.SECONDS * jax.lax.scan(stage, jnp.zeros_like(state), tableau)[1].sum(axis=0)
        angles = state[:2] - 2 * math.pi * jnp.round(state[:2] / (2 * math.pi))
        raised = -jnp.cos(angles[0]) - jnp.cos(angles.sum()) > 1
        state = jnp.concatenate([angles, jnp.clip(state[2:], -self.MAX_SPEEDS, self.MAX_SPEEDS)])
        return state, jnp.where(raised, jnp.float32(0), -1), raised

    def observe(self, state: State) -> Float[Array, "6"]:
        return jnp.concatenate([jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1).ravel(), state[2:]])

    def _rates(self, state: State, torque: Array) -> State:
        upper, lower, upper_speed, lower_speed = state
        sin, cos = jnp.sin(lower), jnp.cos(lower)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        lower_pull = 0.5 * self.GRAVITY * jnp.sin(upper + lower)
        upper_pull = (
            1.5 * self.GRAVITY * jnp.sin(upper) + lower_pull - sin * lower_speed * (0.5 * lower_speed + upper_speed)
        )
        lower_force = torque + coupling / inertia * upper_pull - 0.5 * upper_speed**2 * sin - lower_pull
        lower_change = lower_force / (1.25 - coupling**2 / inertia)
        return jnp.stack([upper_speed, lower_speed, -(coupling * lower_change + upper_pull) / inertia, lower_change])


JAX_VERSIONS: dict[str, type[NativeEnv]] = {
    "CartPole-v1": CartPole,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
}
