"""Numbers an environment's actions from 0, and reads its masks."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

# An action as reverie passes it around: the number of a combination; or, if the actions are factored, the place of each
# factor's choice in the row of all choices.
Code = int | list[int]
Layout = Literal["combinations", "dimensions"]  # a mask has a flag for each combination, or for each choice
NOTHING = {False: "allows nothing", True: "allows nothing for one of the factors"}  # by whether actions are factored


class Mismatch(ValueError):
    """A value does not fit its space. The message says how, and what to do."""


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, except that numbers held as objects are numeric, and a ragged value is not."""
    try:
        array = np.asarray(value)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except ValueError:
        return np.asarray(None)


@dataclass(frozen=True)
class Actions:
    """Every combination of a space's factors, in row-major order. A Discrete space has one factor and no shape."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    masked: bool = False
    entries: "tuple[tuple[str | int, Actions], ...]" = ()  # of a Tuple or a Dict, whose choices are theirs in turn
    is_dict: bool = False
    mask_from: tuple[str | int, ...] = ("info", "action_mask")  # or ("method", name), or ("observation", *path)
    mask_layout: Layout = "combinations"  # of an array that could have either
    mask_stack: int = 1  # a stacked observation holds this many masks, the newest last
    # Where an environment that had no mask may not begin to give one. Format 1 knew only info["action_mask"].
    mask_search: Literal["all", "info", "none"] = field(default="all", compare=False)
    factored: bool = False  # values and masks are for each choice of each factor, not for each combination
    bins: int = 0  # into which continuous factors are divided
    bounds: tuple[tuple[float, float], ...] = ()  # if any factor is continuous: the first and last choice of each
    labels: tuple[tuple[str | float, ...], ...] = ()  # each factor's choices as a log wrote them, unless those count up
    names: tuple[str, ...] = field(default=(), compare=False)  # the environment's own, if there is one factor

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @functools.cached_property
    def width(self) -> int:
        """How many values a network gives, and how many flags a mask has."""
        return sum(self.sizes) if self.factored else self.count

    @property
    def code_shape(self) -> tuple[int, ...]:
        return (len(self.sizes),) if self.factored else ()

    @functools.cached_property
    def firsts(self) -> Int[np.ndarray, " factors"]:
        """Where each factor begins in the row of all choices."""
        return np.cumsum((0, *self.sizes[:-1]), dtype=np.int32)

    def decode(self, code: Any, xp: Any = np) -> Any:
        """The action of the environment's own space with this code; a batch gives a batch in each array."""
        if not (self.shape or self.bins or self.labels):
            return code + self.starts[0]
        return self._of_digits(self.digits(code, xp), xp)

    def choices(self, code: Any, xp: Any = np) -> Any:
        """`decode` as one array: a Tuple's or a Dict's choices stand in a row."""
        is_plain = not (self.shape or self.bins or self.labels)
        return code + self.starts[0] if is_plain else self._in_a_row(self.digits(code, xp), xp)

    def digits(self, code: Any, xp: Any = np) -> Int[Any, "*batch factors"]:
        """Each factor's choice, counted from 0."""
        return code - self.firsts if self.factored else xp.stack(xp.unravel_index(code, self.sizes), axis=-1)

    def code(self, action: Any) -> Code:
        """The inverse of `decode`. A continuous action gets its nearest bin."""
        try:
            digits = self._digits_of(action)
        except (LookupError, TypeError, ValueError):
            raise Mismatch(
                f"{action!r:.60}, which is no action. Give one such as {self.decode(self.pick())!r:.60}"
            ) from None
        return (
            (digits + self.firsts).tolist() if self.factored else int(np.ravel_multi_index(tuple(digits), self.sizes))
        )

    def allows_some(self, mask: Bool[Any, "*batch flags"], xp: Any = np) -> Bool[Any, "*batch"]:
        return self._has_choice(mask, xp).all(axis=-1) if self.factored else mask.any(axis=-1)

    def never_empty(self, mask: Bool[Any, "*batch flags"], xp: Any = np) -> Bool[Any, "*batch flags"]:
        """Where it allows nothing, everything. A terminal state may have such a mask, and its value must be finite."""
        if not self.factored:
            return mask | ~mask.any(axis=-1, keepdims=True)
        return mask | ~self._has_choice(mask, xp)[..., self.factor_of_choice]

    def pick(self, mask: Bool[np.ndarray, " flags"] | None = None, random: np.random.Generator | None = None) -> Code:
        """The first allowed action, or a random one."""
        places = np.arange(self.width) if mask is None else np.flatnonzero(mask)
        groups = np.split(places, np.searchsorted(places, self.firsts[1:])) if self.factored else [places]
        picked = [int(own[0] if random is None else random.choice(own)) for own in groups]
        return picked if self.factored else picked[0]

    def read_mask(self, given: Any, xp: Any = np) -> Bool[np.ndarray, " flags"]:
        """`width` flags, from any form of mask. On the host it is checked, and a copy."""
        if self.shape and (apart := self.masks_apart(given)):
            owners = [(replace(own, factored=True) if self.factored else own, mask) for own, mask in apart]
            masks = [xp.ones(own.width, bool) if mask is None else own.read_mask(mask, xp) for own, mask in owners]
            if self.factored:
                return xp.concatenate(masks)  # type: ignore[no-any-return]
            return functools.reduce(lambda first, second: (first[:, None] & second).reshape(-1), masks)
        flags = _flags(given) if xp is np else xp.asarray(given, bool)
        if xp is np and self.shape and self.sets_padding(flags) and self._layout(flags.shape) == "dimensions":
            raise Mismatch("an action_mask whose rows allow more choices than their dimensions have. Pad them with 0")
        return self.allowed(flags.reshape(-1), flags.shape)

    def is_by_factor(self, given: Any) -> bool:
        """Whether a mask can only be one for each factor."""
        if apart := self.masks_apart(given):
            return all(len(own.sizes) == 1 or mask is None or own.is_by_factor(mask) for own, mask in apart)
        return self.layouts(as_array(given).shape) == ["dimensions"]

    def masks_apart(self, given: Any) -> "list[tuple[Actions, Any]]":
        """Each entry or dimension with its own mask, if `given` is a collection of those."""
        if isinstance(given, Mapping) and self.is_dict and all(key in given for key, _ in self.entries):
            return [(entry, given[key]) for key, entry in self.entries]
        if not isinstance(given, tuple | list):
            return []
        if not all(mask is None or isinstance(mask, tuple | list | Mapping) or np.ndim(mask) for mask in given):
            return []
        dimensions = [Actions((size,), (0,)) for size in self.sizes]
        owners = [entry for _, entry in self.entries] if len(given) == len(self.entries) else dimensions
        pairs = list(zip(owners, given, strict=True)) if len(given) == len(owners) else []
        return pairs if all(own.shape or mask is None or len(mask) == own.count for own, mask in pairs) else []

    def layouts(self, shape: tuple[int, ...]) -> list[Layout]:
        """What a mask of this shape can mean."""
        size = math.prod(shape)
        is_joined = size == sum(self.sizes) and size in shape
        fits: dict[Layout, bool] = {
            "combinations": size == self.count and not self.factored,
            "dimensions": len(self.sizes) > 1 and (is_joined or self._is_rows(shape)),
        }
        return [layout for layout, does_fit in fits.items() if does_fit]

    def allowed(self, flags: Bool[Any, "*batch flags"], shape: tuple[int, ...]) -> Bool[Any, "*batch width"]:
        """From masks of `shape` that have been flattened. It can be compiled."""
        if self._layout(shape) == "combinations":
            return flags
        if self.factored:
            return flags if flags.shape[-1] == self.width else flags[..., np.flatnonzero(self.is_choice)]
        places = _places(self.sizes, is_padded=flags.shape[-1] != sum(self.sizes))
        return functools.reduce(lambda first, second: first & second, (flags[..., own] for own in places))

    def sets_padding(self, flags: np.ndarray) -> bool:
        """Whether `flags`, taken as a row for each dimension, allows a choice that does not exist."""
        rows = flags.reshape(len(self.sizes), -1) if self._is_rows(flags.shape) else ()
        return any(row[size:].any() for row, size in zip(rows, self.sizes, strict=False))

    def _digits_of(self, action: Any) -> Int[np.ndarray, " factors"]:
        if self.entries:
            return np.concatenate([own._digits_of(action[key]) for key, own in self.entries])
        if self.labels:
            given = np.array(action, object).reshape(len(self.sizes))
            return np.array([own.index(label) for own, label in zip(self.labels, given, strict=True)])
        numbers = (as_array(action) + 0.0).reshape(len(self.sizes))
        digits = np.abs(self._levels - numbers[:, None]).argmin(axis=1) if self.bins else numbers - self.starts
        if not (np.isfinite(numbers).all() and ((digits % 1 == 0) & (digits >= 0) & (digits < self.sizes)).all()):
            raise ValueError
        return digits.astype(int)

    def _of_digits(self, digits: Int[Any, "*batch factors"], xp: Any) -> Any:
        if self.entries:
            ends = np.cumsum([len(entry.sizes) for _, entry in self.entries])
            pairs = zip(self.entries, ends, strict=True)
            decoded = {key: own._of_digits(digits[..., end - len(own.sizes) : end], xp) for (key, own), end in pairs}
            return decoded if self.is_dict else tuple(decoded.values())
        choices = self._in_a_row(digits, xp)
        return np.asarray(choices).item() if xp is np and not (np.ndim(choices) or self.bins) else choices

    def _in_a_row(self, digits: Int[Any, "*batch factors"], xp: Any) -> Any:
        if self.labels:
            has_words = any(isinstance(own[0], str) for own in self.labels)
            labels = xp.asarray([label for own in self.labels for label in own], object if has_words else None)
            return labels[digits + self.firsts].reshape((*digits.shape[:-1], *self.shape))
        if self.bins:
            levels = self._levels if xp is np else xp.asarray(self._levels, np.float32)
            choices = levels.ravel()[digits + max(self.sizes) * np.arange(len(self.sizes), dtype=np.int32)]
        else:
            choices = digits + np.array(self.starts, np.int64 if xp is np else np.int32)
        choices = choices.reshape((*digits.shape[:-1], *self.shape))
        return choices.astype(self.dtype) if xp is np else choices

    @functools.cached_property
    def _levels(self) -> Float[np.ndarray, "factors choices"]:
        """Evenly spaced from bound to bound, and padded with the last."""
        rows = (np.linspace(*bounds, size) for bounds, size in zip(self.bounds, self.sizes, strict=True))
        return np.array([np.pad(row, (0, max(self.sizes) - len(row)), "edge") for row in rows])

    def _has_choice(self, mask: Bool[Any, "*batch flags"], xp: Any) -> Bool[Any, "*batch factors"]:
        if xp is np:
            return np.logical_or.reduceat(mask, self.firsts, axis=-1)
        return mask[..., self.padded_places].any(axis=-1)

    @functools.cached_property
    def padded_places(self) -> Int[np.ndarray, "factors choices"]:
        """A row for each factor with the places of its choices. A short one repeats its last."""
        return self.firsts[:, None] + np.minimum(np.arange(max(self.sizes)), np.array(self.sizes)[:, None] - 1)

    @functools.cached_property
    def is_choice(self) -> Bool[np.ndarray, "factors choices"]:
        """False where a row of `padded_places` is padding."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    @functools.cached_property
    def factor_of_choice(self) -> Int[np.ndarray, " choices"]:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _is_rows(self, shape: tuple[int, ...]) -> bool:
        return len(shape) > 1 and (math.prod(shape[:-1]), shape[-1]) == (len(self.sizes), max(self.sizes))

    def _layout(self, shape: tuple[int, ...]) -> Layout:
        if len(self.sizes) == 1 and math.prod(shape) == self.sizes[0]:
            return "combinations"
        if not (layouts := self.layouts(shape)):
            if self.factored:
                raise Mismatch(
                    f"an action_mask of {math.prod(shape):,} flags. These actions have a value for each choice of each "
                    f"factor, so give a flag for each of those {self.width:,}. A mask of combinations needs "
                    "env.factored off"
                )
            advice = f", or {sum(self.sizes)}: one per choice of each dimension" * (len(self.sizes) > 1)
            raise Mismatch(
                f"an action_mask of {math.prod(shape)} flags for {self.count} actions. Give one per action{advice}"
            )
        return self.mask_layout if self.mask_layout in layouts else layouts[0]


@functools.cache
def _places(sizes: tuple[int, ...], is_padded: bool) -> Int[np.ndarray, "dimensions actions"]:
    """Where each action's choices have their flags, among those of all dimensions."""
    firsts = np.arange(len(sizes)) * max(sizes) if is_padded else np.cumsum((0, *sizes[:-1]))
    return np.array(np.unravel_index(np.arange(math.prod(sizes)), sizes)) + firsts[:, None]


def _flags(given: Any) -> Bool[np.ndarray, "..."]:
    """A copy. Other numbers than 0 and 1 mean a list of actions or of logits, which would be misread."""
    array = as_array(given)
    if array.dtype.kind not in "biuf" or (array.dtype.kind != "b" and not {0, 1}.issuperset(array.ravel().tolist())):
        raise Mismatch(f"an action_mask of {given!r:.60}. Give 1 for each allowed action and 0 for each other")
    return array.astype(bool)


def allows(mask: Bool[np.ndarray, " flags"] | None, code: Code) -> bool:
    return mask is None or bool(mask[code].all())
