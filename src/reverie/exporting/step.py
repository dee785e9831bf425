"""A policy's whole step for one observation, as a pure function of float arrays."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.acting.player import build_player
from reverie.agents.protocol import Mode
from reverie.compiler.backend import plain_operations
from reverie.compiler.pruning import pruned, used_inputs
from reverie.errors import InputError
from reverie.exporting.pictures import shrunk
from reverie.settings.policy_file import SavedPolicy
from reverie.spaces.actions import Actions
from reverie.spaces.observations import MAX_MAGNITUDE, Part
from reverie.storage.arrays import filled

NO_ACTION = -(2**31)  # -1 may be an action, and is a valid index in Python
_RESULTS = (True, True, True)  # all are kept: the action, the values, and how many actions are allowed


class Port(NamedTuple):
    """An input of the file, without its batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    offset: np.ndarray | None = None  # comes off before the cast to float32
    limits: tuple[np.ndarray, np.ndarray] | None = None  # of whole numbers, after that: the lowest and the highest
    words: tuple[str, ...] = ()  # the vocabulary, if it stands for a text
    is_mask: bool = False


class Step(NamedTuple):
    inputs: list[Port]
    outputs: list[str]
    function: Callable[..., Sequence[Array]]  # takes the inputs as float32, less their offsets
    actions: Actions  # as the file gives them


def policy_step(saved: SavedPolicy, picture_shape: tuple[int, ...] | None) -> Step:
    """`picture_shape` is what the environment renders, if the policy learned from that."""
    spaces = saved.spaces
    if not all(isinstance(own[0], int) for own in spaces.actions.labels):  # the file gives their places
        spaces = dataclasses.replace(spaces, actions=dataclasses.replace(spaces.actions, labels=()))
    player = build_player(saved.config, spaces)
    actor = jax.tree.map(jnp.asarray, filled(player.actor_shapes(), saved.arrays))
    if max(map(abs, spaces.actions.starts)) + max(spaces.actions.sizes) >= -NO_ACTION:
        raise InputError("This policy's actions do not fit in 32 bits, as the ONNX file needs. Use reverie.load.")
    ports = [_port(part, part in spaces.mask_parts) for part in spaces.parts]
    ports = [Port("observation", picture_shape, "uint8")] if picture_shape else ports
    takes_mask = spaces.actions.masked and not spaces.mask_is_observed
    seen = len(ports)
    ports += [Port("action_mask", (spaces.actions.width,), "bool", is_mask=True)] if takes_mask else []
    # What one step leaves for the next: the age, the last action, the stack and the agent's carry.
    no_action = np.zeros((1, *spaces.actions.code_shape), np.int32)
    first, structure = jax.tree.flatten((np.zeros(1, np.int32), no_action, player.start(1)))

    def step(inputs: Sequence[Array], kept: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        (age, last_action, memory), arrays = jax.tree.unflatten(structure, kept), [own[None] for own in inputs[:seen]]
        if picture_shape:
            arrays = [shrunk(inputs[0], saved.config.env)[None], last_action][: len(spaces.parts)]
        # Images stay floats: every network makes them so, and few runtimes compute on bytes.
        arrays = [
            own.astype(jnp.int32) if part.role == "codes" else own
            for own, part in zip(arrays, spaces.parts, strict=True)
        ]
        mask = spaces.actions.allowed(inputs[seen][None] > 0.5, ports[seen].shape) if takes_mask else None
        frames = spaces.assemble(arrays, mask, age, (1,), jnp)
        decision, following = player.act(actor, memory, frames, jax.random.key(0), jnp.int32(0), Mode.GREEDY)
        allowed = jnp.float32(1) if frames.mask is None else _fewest_allowed(spaces.actions, frames.mask[0])
        outputs = [spaces.actions.choices(decision.action[0], jnp), player.values(actor, memory, frames)[0], allowed]
        return outputs, jax.tree.leaves((age + 1, decision.action, following))

    examples = [np.zeros(port.shape, np.float32) for port in ports]
    first = [np.asarray(leaf, np.float32 if leaf.dtype == np.uint8 else leaf.dtype) for leaf in first]
    with plain_operations(), jax.disable_jit():  # as `converter.convert` asks
        traced = jax.make_jaxpr(step)(examples, first)
    needed = _needed_memory(traced, len(ports))
    run = pruned(traced, [*_RESULTS, *needed])
    sizes = [math.prod(leaf.shape) * is_needed for leaf, is_needed in zip(first, needed, strict=True)]

    def function(*inputs: Array) -> list[Array]:
        kept: list[Any] = list(first)
        for index, end in enumerate(itertools.accumulate(sizes)):
            if needed[index]:  # zeros mean an episode's start, where the first values take their place
                stored = inputs[-1][end - sizes[index] : end].reshape(first[index].shape).astype(first[index].dtype)
                kept[index] = jnp.where(inputs[-1][0] == 0, first[index], stored)
        action, values, allowed, *following = run(*inputs[: len(ports)], *kept)
        memory = [jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in following])] if following else []
        return [action, values, allowed, *memory]

    outputs = ["action", "values", "next_memory"][: 2 + any(needed)]
    memory = [Port("memory", (sum(sizes),), "float32")] if any(needed) else []
    return _guarded(Step([*ports, *memory], outputs, function, spaces.actions))


def _fewest_allowed(actions: Actions, mask: Bool[Array, " flags"]) -> Float[Array, ""]:
    flags = jnp.where(mask, 1.0, 0.0)
    return flags[actions.padded_places].sum(axis=1).min() if actions.factored else flags.sum()


def _guarded(step: Step) -> Step:
    """A graph cannot raise. So a row that `Policy` would refuse gets no action and NaN values, and is not a step."""

    def function(*inputs: Array) -> list[Array]:
        faults = (_faults(port, own) for port, own in zip(step.inputs, inputs, strict=True))
        fits = sum(faults, jnp.float32(0)) == 0
        # A category out of range would make a lookup fail for the whole batch.
        safe = [
            jnp.where(fits, own, port.limits[0]) if port.limits else own
            for port, own in zip(step.inputs, inputs, strict=True)
        ]
        action, values, allowed, *following = step.function(*safe)
        is_sound = fits & (allowed > 0)
        return [
            jnp.where(is_sound, action, np.float32(np.nan) if action.dtype == np.float32 else np.int32(NO_ACTION)),
            jnp.where(is_sound, values, np.float32(np.nan)),
            *(jnp.where(is_sound, own, inputs[-1]) for own in following),
        ]

    return step._replace(function=function)


def _faults(port: Port, given: Float[Array, "*shape"]) -> Float[Array, ""] | float:
    if port.limits:
        is_fine = (given >= port.limits[0]) & (given <= port.limits[1]) & (given == jnp.floor(given))
    elif port.dtype in ("uint8", "bool"):
        return 0.0
    else:
        is_fine = abs(given) < MAX_MAGNITUDE
    return jnp.where(is_fine, 0.0, 1.0).sum()


def _port(part: Part, is_mask: bool) -> Port:
    name, offset = ".".join(map(str, ("observation", *part.path))), part.offset if part.offsets else None
    if part.role == "codes":
        first, sizes = (np.reshape(own, part.shape).astype(np.float32) for own in (part.starts, part.sizes))
        return Port(name, part.shape, "int64", offset, (first, first + sizes - 1), part.words, is_mask)
    flags = (np.zeros(part.shape, np.float32), np.ones(part.shape, np.float32)) if is_mask else None
    return Port(name, part.shape, "float64" if part.offsets else part.dtype, offset, flags, is_mask=is_mask)


def _needed_memory(traced: Any, inputs: int) -> list[bool]:
    """Which arrays of the memory an action or a value can ever depend on. If any, then the age, which is first."""
    needed = [False] * (len(traced.in_avals) - inputs)
    while True:
        used = used_inputs(traced, [*_RESULTS, *needed])[inputs:]
        wider = [any(used), *(old or new for old, new in zip(needed[1:], used[1:], strict=True))]
        if wider == needed:
            return needed
        needed = wider
