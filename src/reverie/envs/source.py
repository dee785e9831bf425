"""An environment that has been tried once, and hands out copies."""

import functools
from typing import Any

from reverie.envs.adapter import AsGymnasium
from reverie.envs.atari import FRAMES_PER_STEP, AtariGame
from reverie.envs.checked import CheckedEnv
from reverie.envs.classic import TWINS
from reverie.envs.config import AtariConfig, EnvConfig
from reverie.envs.making import checked, make_checked, make_env
from reverie.envs.native import NativePool, WithStandardKeys
from reverie.envs.pool import Copy
from reverie.envs.rendering import RenderedEnv
from reverie.envs.resolving import Factory, ResolvedEnv, resolve_env
from reverie.envs.trial import read_env
from reverie.envs.worker import RemoteEnv
from reverie.errors import InputError
from reverie.spaces.observations import Spaces


class EnvSource:
    """The instance that was tried becomes the first copy, for simulators that allow only one."""

    def __init__(
        self,
        config: EnvConfig,
        given: ResolvedEnv | Factory | None = None,
        info_keys: tuple[str, ...] = (),
        atari: AtariConfig | None = None,
        stored: Spaces | None = None,
    ) -> None:
        """Without `given`, the environment that `config` names."""
        resolved = given if isinstance(given, ResolvedEnv) else resolve_env(given or config.id, config.search_path)
        self.config, self.resolved, self._info_keys, self._atari = config, resolved, info_keys, atari or AtariConfig()
        env = make_env(config, resolved, atari)
        try:
            self.spaces = read_env(env, config, lambda spaces: checked(env, config, spaces, info_keys), stored)
        except BaseException:
            getattr(env, "close", lambda: None)()
            raise
        self._first: CheckedEnv | None = checked(env, config, self.spaces, info_keys)
        self._open: list[Copy | EnvSource] = [self._first]
        self.family = resolved.family
        spec: Any = getattr(env, "spec", None)
        # Settings tuned for an id suit neither a user's namesake nor its pictures.
        self.tuning_id: str = (
            resolved.spec.id + " pixels" * config.pixels if resolved.spec and resolved.is_stock else ""
        )
        frames = spec.max_episode_steps if spec else None
        self.max_steps: int | None = config.max_steps or (frames and -(-frames // config.frame_skip))
        is_plain = not (config.kwargs or config.pixels or config.frame_skip > 1)
        self.has_twin = is_plain and ":" not in resolved.id and _is_twin(resolved.spec)
        self.is_light = self.has_twin or isinstance(env, AtariGame)  # many copies cost little
        self.native: NativePool | None = None
        if isinstance(env, AtariGame):
            self.max_steps = config.max_steps or -(-env.config.max_frames // FRAMES_PER_STEP)
        elif isinstance(env, AsGymnasium):
            is_own = type(env.native).__module__.startswith("reverie.")
            native = env.native if is_own else WithStandardKeys(env.native)
            self.max_steps, self.native = env.max_steps, NativePool(native, self.spaces, env.max_steps)
        elif self.has_twin:
            self.native = NativePool(TWINS[spec.id](), self.spaces, self.max_steps)

    def copies(self, count: int) -> list[Copy]:
        make = functools.partial(make_checked, self.config, self.resolved, self._atari, self.spaces, self._info_keys)
        if self.config.subprocess and self._first is not None:
            self._open.pop(0).close()
            self._first = None
        copies: list[Copy] = []
        for _ in range(count):
            if self._first is not None:
                copies.append(self._first)
                self._first = None
                continue
            try:
                copies.append(RemoteEnv(make) if self.config.subprocess else make())
            except InputError as error:
                raise InputError(
                    f"{error} One copy was made without trouble. If the simulator allows no second, use "
                    "--eval.episodes 0 with one seed and one environment, or --env.subprocess true."
                ) from error.__cause__
            self._open.append(copies[-1])
        return copies

    def variant(self, config: EnvConfig) -> "EnvSource":
        self._open.append(variant := EnvSource(config, self.resolved, (), self._atari, self.spaces))
        return variant

    def rendered(self) -> RenderedEnv:
        env = make_env(self.config, self.resolved, self._atari, renders=True)
        self._open.append(copy := checked(env, self.config, self.spaces, ()))
        return RenderedEnv(copy, self.config.frame_skip)

    def close(self) -> None:
        while self._open:
            self._open.pop().close()


def _is_twin(spec: Any) -> bool:
    is_plain = spec is not None and not (spec.kwargs or spec.additional_wrappers)
    return is_plain and spec.id in TWINS and str(spec.entry_point).startswith("gymnasium.")
