"""Turns an environment's observations into `Observation` records."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from reverie.spaces.actions import Actions, Mismatch, as_array
from reverie.spaces.candidates import Candidates
from reverie.spaces.data import Observation
from reverie.spaces.words import word_codes

MAX_MAGNITUDE = 1e18  # squares must stay finite in float32

Path = tuple[str | int, ...]


class OutsideCategories(Mismatch):
    """Harmless in a terminal observation, such as that of a step off a board."""


def name_of(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def entry_at(observation: Any, path: Path) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise Mismatch(f"no {name_of(path)}. Give every entry that observation_space declares") from None
    return observation


@dataclass(frozen=True)
class Part:
    """One array of an observation, found by following `path` through dicts and tuples."""

    path: Path
    shape: tuple[int, ...]
    role: Literal["vector", "codes", "image"]
    dtype: str = "float32"  # as stored
    sizes: tuple[int, ...] = ()  # codes: the number of categories of each
    starts: tuple[int, ...] = ()
    channel_axes: tuple[int, ...] = ()  # image: the axes that are neither height nor width
    scaling: Literal["pixels", "running", "plane", "none"] = "none"  # plane: a code that joins the image
    offsets: tuple[int, ...] = ()  # come off each number, or each channel, before float32 can round it
    words: tuple[str, ...] = ()  # codes that are given as a text: its vocabulary
    cropped: bool = False  # convolutions leave out the last rows and columns that their strides do not reach

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def given_shape(self) -> tuple[int, ...]:
        """As the environment gives it."""
        return () if self.words else self.shape

    @property
    def image_shape(self) -> tuple[int, ...]:
        plane = [size for axis, size in enumerate(self.shape) if axis not in self.channel_axes]
        return (*plane, math.prod(self.shape[axis] for axis in self.channel_axes))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.image_shape if self.role == "image" else self.shape

    @property
    def offset_shape(self) -> tuple[int, ...]:
        is_image = self.role == "image"
        return tuple(1 if is_image and axis not in self.channel_axes else size for axis, size in enumerate(self.shape))

    @cached_property
    def offset(self) -> np.ndarray:
        """`offsets`, to subtract from an array of `shape`."""
        return np.array(self.offsets, np.int64).reshape(self.offset_shape)

    def find(self, observation: Any) -> Any:
        return entry_at(observation, self.path)

    def check(self, value: Any, batch: tuple[int, ...]) -> np.ndarray:
        """A checked copy of `value`, less its offsets: the environment may write to its own array again."""
        array = self._word_codes(value) if self.words else as_array(value)
        if array.dtype.kind not in "biuf":
            raise Mismatch(f"an {self.name} that is not numeric ({value!r:.60}). Give an array of numbers")
        if array.shape != batch + self.shape:
            if batch or array.size != 1 or math.prod(self.shape) != 1:
                raise Mismatch(
                    f"an {self.name} of shape {array.shape}, but observation_space says {self.shape}. "
                    "Make the two agree"
                )
            array = array.reshape(self.shape)
        if self.offsets:
            array = np.asarray(array.astype(np.float64 if array.dtype.kind == "f" else np.int64) - self.offset)
        if array.dtype.kind == "f" and not float(np.abs(array).max()) < MAX_MAGNITUDE:  # NaN fails too
            raise Mismatch(
                f"an {self.name} that holds NaN, infinity or a number above 1e18. "
                "Look for a division by zero or a diverging simulation"
            )
        if self.role == "codes":
            codes = array.reshape(*batch, -1) - self._starts
            if ((codes < 0) | (codes >= self._sizes)).any():
                raise OutsideCategories(f"an {self.name} of {value!r:.60}, outside its categories. Widen the space")
            if array.dtype.kind == "f" and (array % 1).any():
                raise Mismatch(f"an {self.name} of {value!r:.60}, between its categories. Declare it as a Box")
        elif self.dtype == "uint8" and array.dtype != np.uint8:
            array = self._fitted_to_bytes(array)
        return array.astype(self.dtype)

    def arrange(self, array: Any, batch: tuple[int, ...]) -> Any:
        """Flattens numbers and codes, and puts an image's channels last."""
        if self.role == "image":
            plane = [axis for axis in range(len(self.shape)) if axis not in self.channel_axes]
            order = [*range(len(batch)), *(len(batch) + axis for axis in (*plane, *self.channel_axes))]
            return array.transpose(order).reshape(*batch, *self.image_shape)
        flat = array.reshape(*batch, -1)
        return flat - self._starts if self.role == "codes" else flat

    def _word_codes(self, value: Any) -> np.ndarray:
        texts = as_array(value)
        if texts.dtype.kind != "U":
            raise Mismatch(f"an {self.name} of {value!r:.60}. Give its text")
        codes = [word_codes(text, self.words, self.shape[0]) for text in texts.ravel().tolist()]
        return np.array(codes).reshape(texts.shape + self.shape)

    def _fitted_to_bytes(self, array: np.ndarray) -> np.ndarray:
        """A plain cast would wrap what is out of range, and turn an image of fractions black."""
        if array.dtype.kind == "f" and array.max() <= 1 and ((array > 0) & (array < 1)).any():
            raise Mismatch(
                f"an {self.name} of fractions, but observation_space says whole numbers. "
                "Declare it as float32, or multiply it by 255"
            )
        return np.clip(array, 0, 255)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array(self.starts, np.int32)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array(self.sizes)


@dataclass(frozen=True)
class Spaces:
    """All that an agent knows of its environment. It is plain data, so a policy can load without one."""

    parts: tuple[Part, ...]
    actions: Actions
    dropped: tuple[Path, ...] = field(default=(), compare=False)  # texts that never change
    clipped: bool = False  # standardised numbers are cut off at their limit, not compressed beyond it
    candidates: Candidates | None = None
    columns: tuple[str, ...] = field(default=(), compare=False)  # the names of its numbers, if it was read from a table

    @property
    def vector_size(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts if part.role == "vector")

    @property
    def code_sizes(self) -> tuple[int, ...]:
        return tuple(size for part in self.parts for size in part.sizes)

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.role == "image")

    @cached_property
    def mask_is_observed(self) -> bool:
        """Whether the mask is an entry of the observation. `encode` and `assemble` then read it, if given no other."""
        return self.actions.masked and self.actions.mask_from[0] == "observation"

    @cached_property
    def mask_parts(self) -> tuple[Part, ...]:
        """The part that is the mask, or those that are its dimensions."""
        path = self.actions.mask_from[1:]
        parts = [part for part in self.parts if self.mask_is_observed and part.path[: len(path)] == path]
        places = {(key,): place for place, (key, _) in enumerate(self.actions.entries)}  # of a Dict of actions
        return tuple(sorted(parts, key=lambda part: places.get(part.path[len(path) :][:1], 0)))  # type: ignore[arg-type]

    def serves(self, other: "Spaces") -> bool:
        """Whether a policy for these spaces can play `other`. Beside the observation, any source of a mask will do."""
        if self.mask_is_observed or other.mask_is_observed:
            return self == other
        actions = replace(self.actions, mask_from=other.actions.mask_from, mask_layout=other.actions.mask_layout)
        return replace(self, actions=actions) == other

    def encode(self, observation: Any, mask: Any, age: Any, batch: tuple[int, ...] = ()) -> Observation:
        """Checks and copies an observation on the host."""
        # A short way for the commonest case, which the general one would slow by a fifth.
        if type(observation) is np.ndarray and observation.shape == self._plain_shape and not batch:
            is_sound = observation.dtype.kind == "f" and math.hypot(*observation.tolist()) < MAX_MAGNITUDE
            if is_sound:
                return Observation(observation.astype(np.float32), None, (), mask, age)
        arrays = [part.check(part.find(observation), batch) for part in self.parts]
        return self.assemble(arrays, mask, age, batch)

    def assemble(self, arrays: list[Any], mask: Any, age: Any, batch: tuple[int, ...], xp: Any = np) -> Observation:
        by_role: dict[str, list[Any]] = {"vector": [], "codes": [], "image": []}
        for part, array in zip(self.parts, arrays, strict=True):
            by_role[part.role].append(part.arrange(array, batch))
        if mask is None and self.mask_is_observed:
            mask = self._observed_mask(arrays, batch, xp)
        vector, codes = _join(by_role["vector"], xp), _join(by_role["codes"], xp)
        return Observation(vector, codes, tuple(by_role["image"]), mask, age)

    def blank(self, batch: tuple[int, ...] = ()) -> Observation:
        """Frames of zeros with every action allowed."""
        arrays = [np.zeros(batch + part.shape, part.dtype) for part in self.parts]
        mask = np.ones((*batch, self.actions.width), bool) if self.actions.masked else None
        blank = self.assemble(arrays, mask, np.zeros(batch, np.int32), batch)
        return blank if blank.codes is None else blank._replace(codes=np.zeros_like(blank.codes))

    def _observed_mask(self, arrays: list[Any], batch: tuple[int, ...], xp: Any) -> Any:
        stack, parts = self.actions.mask_stack, self.mask_parts
        newest = [arrays[self.parts.index(part)].reshape(*batch, stack, -1)[..., stack - 1, :] for part in parts]
        numbers = _join(newest, xp)
        if xp is np and ((numbers != 0) & (numbers != 1)).any():
            name = name_of(self.actions.mask_from[1:])
            raise Mismatch(f"an {name} with other numbers than 0 and 1. Give 1 for each allowed action, else 0")
        shape = parts[0].shape[stack > 1 :] if len(parts) == 1 else numbers.shape[-1:]
        return self.actions.allowed(numbers > 0, shape)

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        """The shape of an observation that is one short vector and nothing else."""
        part = self.parts[0]
        is_plain = part.role == "vector" and not part.path and len(part.shape) == 1 and part.shape[0] <= 128
        return part.shape if is_plain and not part.offsets else None

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict` after a trip through JSON."""
        parts = tuple(Part(**_fields(part)) for part in data["parts"])
        candidates = data.get("candidates") and Candidates.from_json(_fields(data["candidates"]))
        return Spaces(
            parts,
            _actions(data["actions"]),
            _tuples(data["dropped"]),
            data["clipped"],
            candidates,
            tuple(data.get("columns", ())),
        )


def _actions(data: dict[str, Any]) -> Actions:
    fields = _fields(data)
    fields["entries"] = tuple((key, _actions(entry)) for key, entry in data["entries"])
    return Actions(**fields)


def _fields(data: dict[str, Any]) -> dict[str, Any]:
    return {name: _tuples(value) for name, value in data.items()}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _join(arrays: list[Any], xp: Any) -> Any:
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    return xp.concatenate(arrays, axis=-1)
