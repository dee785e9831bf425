"""Trees of arrays under names that come from their fields, so that moving code changes no file."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from reverie.errors import InputError

Arrays = Mapping[str, np.ndarray]


class Misfit(InputError):
    """A saved array does not have the shape that the settings give it."""


def named(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled(template: Any, arrays: Arrays) -> Any:
    """The tree shaped like `template` that `named` turned into `arrays`. Those on disk stay there."""

    def fetch(path: Any, expected: Any) -> np.ndarray:
        name = _name(path)
        array = arrays.get(name)
        if array is None or array.shape != expected.shape:
            found = "is missing" if array is None else f"has the shape {array.shape}"
            raise Misfit(
                f"The saved array {name} {found}, but these settings need {expected.shape}. "
                "Use the settings and the environment of the run that saved it."
            )
        return array if array.dtype == expected.dtype else np.asarray(array, expected.dtype)

    return jax.tree.map_with_path(fetch, template)


def loaded(arrays: Arrays) -> dict[str, np.ndarray]:
    """Reads those that are still on disk."""
    return {name: np.asarray(array) for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The inverse of `under`."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
