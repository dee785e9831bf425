"""Connects to a Ray cluster."""

import contextlib
import logging
import socket
import sys
from collections.abc import Iterator

from reverie.errors import InputError, describe, require

CONNECT_SECONDS = 10.0


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    require("--ray", "cluster", "ray")
    if address == "auto":
        return
    host, _, port = str(address).removeprefix("ray://").rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(f"--ray {address} is no address. Give HOST:PORT, ray://HOST:PORT, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`.") from None


@contextlib.contextmanager
def joined(address: str | None) -> Iterator[None]:
    """None joins nothing. A program that has called `ray.init` itself keeps its own connection."""
    if address is None or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        yield
        return
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(f"Could not join the Ray cluster at {address} ({describe(error)}).") from error
    try:
        yield
    finally:
        ray.shutdown()
