"""Whether a program is being traced for XLA on a CPU, which most speed tricks of this package are for, or a card."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_IS_PLAIN = contextvars.ContextVar("is_plain", default=False)


@contextlib.contextmanager
def plain_operations() -> Iterator[None]:
    """For tracing a program that something else than XLA will run."""
    token = _IS_PLAIN.set(True)
    try:
        yield
    finally:
        _IS_PLAIN.reset(token)


def is_plain() -> bool:
    return _IS_PLAIN.get()


def is_for_cpu() -> bool:
    return not is_plain() and _platform() == "cpu"


def is_for_card() -> bool:
    return _platform() != "cpu"


def _platform() -> str:
    device = jax.config.jax_default_device or jax.devices()[0]  # type: ignore[attr-defined]
    return str(getattr(device, "platform", device))
