"""Opens the named variants of an environment that a run is also evaluated on."""

import dataclasses
import re

from reverie.envs.source import EnvSource
from reverie.errors import InputError, nearest
from reverie.settings.config import RunConfig


def open_variant(config: RunConfig, source: EnvSource, name: str) -> EnvSource:
    """`source` closes it."""
    variants = config.variants
    if name not in variants:
        known = f"It has {', '.join(variants)}." if variants else "Name some in eval.variants when you train."
        raise InputError(f"The run has no variant '{name}'.{nearest(name, variants)} {known}")
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(f"eval.variants has the name {name!r}. Use letters, digits and _ . + - alone.")
    try:
        variant = source.variant(dataclasses.replace(source.config, kwargs=variants[name].kwargs))
    except InputError as error:
        raise InputError(f"In eval.variants.{name}: {error} To drop it, use --eval.variants {name}=false.") from None
    if variant.spaces != source.spaces:
        raise InputError(
            f"eval.variants.{name} has other spaces than the environment, so one policy cannot play both. "
            f"Keep the sizes, or drop it with --eval.variants {name}=false."
        )
    return variant
