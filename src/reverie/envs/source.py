"""An environment that has been tried once, and hands out instances."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.hosted.atari import FRAMES_PER_STEP, AtariGame
from reverie.envs.hosted.checked import CheckedEnv, close_env
from reverie.envs.hosted.collectors import Collectors, LocalCollectors, Recipe, Showing
from reverie.envs.hosted.pool import EnvInstance, HostedPool
from reverie.envs.hosted.randomness import array_digests, world_seeded
from reverie.envs.hosted.rendering import RenderedEnv
from reverie.envs.hosted.worker import RemoteEnv
from reverie.envs.making import checked, make_checked, make_env
from reverie.envs.names.resolving import Factory, ResolvedEnv
from reverie.envs.native.adapter import AsGymnasium
from reverie.envs.native.pool import NativePool
from reverie.envs.native.standard import StandardEnv
from reverie.envs.tasks.classic import JAX_VERSIONS
from reverie.envs.trial import read_env, read_vector_env, with_action_names
from reverie.envs.vector.batch import Batch
from reverie.envs.vector.first import FirstMember, Specimen
from reverie.envs.vector.members import Members, shielded_from_terminal
from reverie.envs.vector.pool import VectorPool
from reverie.envs.vector.staggered import StaggeredPool
from reverie.envs.wrappers import frame_limit, unsaved_statistics
from reverie.errors import InputError, warn
from reverie.spaces.observations import Spaces

Pool = HostedPool | VectorPool


class EnvSource:
    """The instance that was tried is closed at once: it may remember the trial, and a simulator may allow only one."""

    def __init__(
        self,
        config: EnvConfig,
        resolved: ResolvedEnv,
        info_keys: tuple[str, ...],
        atari: AtariConfig,
        stored: Spaces | None = None,
    ) -> None:
        self.config, self.resolved, self._info_keys, self._atari = config, resolved, info_keys, atari
        self._open: list[EnvInstance | Members | Collectors | EnvSource] = []
        self.serves_rules = False  # whether collectors must also send each observation as it was given
        # Makes collectors elsewhere, from a recipe, their number, a timeout and whether they evaluate.
        self.cluster: Callable[[Recipe, int, float, bool], Collectors] | None = None
        self._unwrapped_envs: list[Any] = []  # those of the open instances, without their wrappers
        env = make_env(config, resolved, atari)
        made, as_built = env, array_digests(env)
        self.batch_size = int(env.num_envs) if isinstance(env, VectorEnv) else None  # None for a single environment
        self.is_staggered = False  # whether a call of the vector environment may take no real step for some members
        try:
            if self.batch_size:
                with world_seeded():
                    env = Specimen(made, config.action_mask)
                self.is_staggered = env.members.are_staggered(config.max_steps)
            if fault := unsaved_statistics(made) or unsaved_statistics(env):
                if stored is None:
                    raise InputError(fault)
                warn(fault)  # the stored policy needs the wrapper
            with world_seeded():
                self.spaces = with_action_names(self._read(env, stored), env)
            # What no reset or step has changed is the environment's world, such as its map.
            self._world = dict(as_built.items() & array_digests(made).items())
        finally:
            if not _is_kept_by(resolved.factory, made):
                close_env(env)
        self.family, spec = resolved.family, resolved.spec
        frames = frame_limit(made)
        self.max_steps: int | None = config.max_steps or (frames and -(-frames // config.frame_skip))
        is_plain = not (config.kwargs or config.pixels or config.frame_skip > 1)
        self.has_jax_version = is_plain and ":" not in resolved.id and _has_jax_version(spec)
        self.is_light = self.has_jax_version or isinstance(env, AtariGame)  # many instances cost little
        self.native: NativePool | None = None
        if isinstance(env, AtariGame):
            self.max_steps = config.max_steps or -(-env.config.max_frames // FRAMES_PER_STEP)
        elif isinstance(env, AsGymnasium):
            is_own = type(env.native).__module__.startswith("reverie.envs.tasks.")
            native = env.native if is_own else StandardEnv(env.native)
            self.max_steps, self.native = env.max_steps, NativePool(native, self.spaces, env.max_steps)
        elif spec and self.has_jax_version:
            self.native = NativePool(JAX_VERSIONS[spec.id](), self.spaces, self.max_steps)

    def instances(self, count: int) -> list[EnvInstance]:
        """New instances, which `close` closes. Each of a vector environment shows its first member."""
        if self.batch_size:
            return [FirstMember(self.batch()) for _ in range(count)]
        make, instances = self._recipe(), list[EnvInstance]()
        for _ in range(count):
            try:
                instances.append(RemoteEnv(make) if self.config.subprocess else make())
            except InputError as error:
                advice = "--eval.episodes 0 with one seed and one environment, or " if self._open else ""
                raise InputError(
                    f"{error} One instance was made without trouble. If the simulator allows no second, use "
                    f"{advice}--env.subprocess true."
                ) from error.__cause__
            self._keep(getattr(instances[-1], "env", instances[-1]), instances[-1])
            self._compare_worlds(getattr(instances[-1], "env", None))
        return instances

    def collectors(self, count: int, evaluates: bool = False) -> Collectors:
        """New instances that step apart, which `close` closes."""
        recipe = functools.partial(Showing, self._recipe()) if self.serves_rules else self._recipe()
        arguments = recipe, count, self.config.timeout
        self._open.append(made := self.cluster(*arguments, evaluates) if self.cluster else LocalCollectors(*arguments))
        return made

    def batch(self, envs: int = 1) -> Batch:
        """The members of that many new vector environments."""
        made = []
        for _ in range(envs):
            try:
                with shielded_from_terminal():
                    made.append(make_env(self.config, self.resolved, self._atari))
            except InputError as error:
                raise InputError(
                    f"{error} One instance was made without trouble. If the simulator allows no second, use "
                    "--eval.episodes 0 with one seed."
                ) from error.__cause__
            self._keep(made[-1], Members(made[-1:]))
            self._compare_worlds(made[-1])
        return Batch(Members(made), self.spaces, self.config.max_steps, self._info_keys)

    def pool(self, groups: int, count: int, seed: int) -> Pool:
        """For training, with `count` new environments in each group of collectors."""
        if not self.batch_size:
            return HostedPool(self.instances(groups * count), seed, not self.resolved.is_stock)
        if count != self.batch_size:
            raise InputError(
                f"This run has env.num_envs = {count}, but the vector environment has {self.batch_size} members. "
                f"Let the factory make {count}, or start a new run with --init-from."
            )
        return (StaggeredPool if self.is_staggered else VectorPool)(self.batch(groups), seed)

    def variant(self, config: EnvConfig) -> "EnvSource":
        self._open.append(variant := EnvSource(config, self.resolved, (), self._atari, self.spaces))
        variant._unwrapped_envs, variant.cluster = self._unwrapped_envs, self.cluster
        return variant

    def rendered(self) -> RenderedEnv:
        env = make_env(self.config, self.resolved, self._atari, renders=True)
        instance: CheckedEnv | FirstMember
        if self.batch_size:
            instance = FirstMember(Batch(Members([env]), self.spaces, self.config.max_steps, ()))
        else:
            instance = checked(env, self.config, self.resolved, self.spaces, ())
        self._keep(env, instance)
        return RenderedEnv(instance, self.config.frame_skip)

    def close(self) -> None:
        for instance in self._open:
            if isinstance(instance, RemoteEnv):
                instance.hang_up()  # so that they all use their time to close at once
        while self._open:
            self._open.pop().close()
        self._unwrapped_envs = []

    def _recipe(self) -> Recipe:
        return functools.partial(make_checked, self.config, self.resolved, self._atari, self.spaces, self._info_keys)

    def _read(self, env: Any, stored: Spaces | None) -> Spaces:
        config, info_keys = self.config, self._info_keys
        if isinstance(env, Specimen):
            return read_vector_env(env, config, info_keys, stored)
        return read_env(env, config, lambda own: checked(env, config, self.resolved, own, info_keys), stored)

    def _compare_worlds(self, env: Any) -> None:
        if names := [name for name, digest in array_digests(env).items() if self._world.get(name, digest) != digest]:
            self._world = {}
            warn(
                f"Each instance of the environment is built with another `{names[0]}`, so evaluation may not play "
                "the task that was trained on. Give the generator that draws it a fixed seed, or draw it in reset()."
            )

    def _keep(self, env: Any, instance: EnvInstance | Members) -> None:
        inner = _unwrapped(env)
        if any(inner is other for other in self._unwrapped_envs):
            raise InputError(
                "The factory returned the same environment twice, but training and evaluation each need their own. "
                "Make a new one in every call, as lambda: MyEnv() does. If there can be only one, use "
                "--eval.episodes 0 with one seed and one environment."
            )
        self._unwrapped_envs.append(inner)
        self._open.append(instance)


def _unwrapped(env: Any) -> Any:
    return env.unwrapped if isinstance(env, gymnasium.Env | VectorEnv) else env


def _is_kept_by(factory: Factory | None, env: Any) -> bool:
    """Whether the factory is like `lambda: env`, and could not make another after that one was closed."""
    if not inspect.isfunction(factory):
        return False
    try:
        variables = inspect.getclosurevars(factory)
    except ValueError:  # it names a variable that is not set
        return False
    values = (*variables.nonlocals.values(), *variables.globals.values())
    return any(_unwrapped(value) is _unwrapped(env) for value in values)


def _has_jax_version(spec: Any) -> bool:
    is_plain = spec is not None and not (spec.kwargs or spec.additional_wrappers)
    return is_plain and spec.id in JAX_VERSIONS and str(spec.entry_point).startswith("gymnasium.")
