"""Turns an environment's observations into `Observation` records."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from reverie.spaces.actions import Actions, Mismatch, as_array
from reverie.spaces.data import Observation

MAX_MAGNITUDE = 1e18  # squares must stay finite in float32


@dataclass(frozen=True)
class Part:
    """One array of an observation, found by following `path` through dicts and tuples."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    role: Literal["vector", "codes", "image"]
    dtype: str = "float32"  # as stored
    sizes: tuple[int, ...] = ()  # codes: the number of categories of each
    starts: tuple[int, ...] = ()
    channel_axes: tuple[int, ...] = ()  # image: the axes that are neither height nor width
    scaling: Literal["pixels", "running", "plane", "none"] = "none"  # plane: a code that joins the image

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def image_shape(self) -> tuple[int, ...]:
        plane = [size for axis, size in enumerate(self.shape) if axis not in self.channel_axes]
        return (*plane, math.prod(self.shape[axis] for axis in self.channel_axes))

    def find(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise Mismatch(f"no {self.name}. Give every entry that observation_space declares") from None
        return observation

    def check(self, value: Any, batch: tuple[int, ...]) -> np.ndarray:
        """A checked copy of `value`: the environment may write to its own array again."""
        array = as_array(value)
        if array.dtype.kind not in "biuf":
            raise Mismatch(f"an {self.name} that is not numeric ({value!r:.60}). Give an array of numbers")
        if array.shape != batch + self.shape:
            if batch or array.size != 1 or math.prod(self.shape) != 1:
                raise Mismatch(
                    f"an {self.name} of shape {array.shape}, but observation_space says {self.shape}. "
                    "Make the two agree"
                )
            array = array.reshape(self.shape)
        if array.dtype.kind == "f" and not float(np.abs(array).max()) < MAX_MAGNITUDE:  # NaN fails too
            raise Mismatch(
                f"an {self.name} that holds NaN, infinity or a number above 1e18. "
                "Look for a division by zero or a diverging simulation"
            )
        if self.role == "codes":
            codes = array.reshape(*batch, -1) - self._starts
            if ((codes < 0) | (codes >= self._sizes)).any():
                raise Mismatch(f"an {self.name} of {value!r:.60}, outside its categories. Widen the space")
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

    @property
    def vector_size(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts if part.role == "vector")

    @property
    def code_sizes(self) -> tuple[int, ...]:
        return tuple(size for part in self.parts for size in part.sizes)

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.role == "image")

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
        vector, codes = _join(by_role["vector"], xp), _join(by_role["codes"], xp)
        return Observation(vector, codes, tuple(by_role["image"]), mask, age)

    def blank(self, batch: tuple[int, ...] = ()) -> Observation:
        """Frames of zeros with every action allowed."""
        arrays = [np.zeros(batch + part.shape, part.dtype) for part in self.parts]
        mask = np.ones((*batch, self.actions.count), bool) if self.actions.masked else None
        blank = self.assemble(arrays, mask, np.zeros(batch, np.int32), batch)
        return blank if blank.codes is None else blank._replace(codes=np.zeros_like(blank.codes))

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        """The shape of an observation that is one short vector and nothing else."""
        part = self.parts[0]
        is_plain = part.role == "vector" and not part.path and len(part.shape) == 1 and part.shape[0] <= 128
        return part.shape if is_plain else None

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict` after a trip through JSON."""

        def fields(entry: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}

        return Spaces(tuple(Part(**fields(part)) for part in data["parts"]), Actions(**fields(data["actions"])))


def _join(arrays: list[Any], xp: Any) -> Any:
    if len(arrays) < 2:
        return arrays[0] if arrays else None
    return xp.concatenate(arrays, axis=-1)
