"""A Ray cluster of one node, which calls no other machine."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import offline
import psutil
from ray_nodes import kill_tree

TOKEN = secrets.token_hex()  # Ray reads it once in a process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def ray_head(folder, monkeypatch, *flags, **variables):
    """Yields its process and its address. Kept to loopback, as `offline` keeps it, Ray lets no second node join."""
    usual = {"PYTHONUNBUFFERED": "1", "RAY_memory_monitor_refresh_ms": "0"}
    usual["RAY_worker_niceness"] = "0"  # or other tests starve the worker
    for name, value in (usual | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN} | variables).items():
        monkeypatch.setenv(name, value)
    home, port = offline.ray_home(folder / "home"), free_port()
    ports = [f"--port={port}", f"--ray-client-server-port={free_port()}"]
    with (
        # Its own, so that `auto` never finds this cluster; and short, because it holds sockets.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ray_node(home, "--head", "--include-dashboard=false", f"--temp-dir={scratch}", *ports, *flags) as head,
    ):
        yield head, f"127.0.0.1:{port}"


@contextlib.contextmanager
def ray_node(home, *flags):
    ray = shutil.which("ray", path=Path(sys.executable).parent)
    small = ["--num-cpus=1", "--object-store-memory=100000000", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
    command, variables = [ray, "start", "--block", *small, *flags], os.environ | {"HOME": str(home)}
    node = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)
    try:
        assert any("--block" in line for line in node.stdout)
        yield node
    finally:
        if node.poll() is None:
            kill_tree(psutil.Process(node.pid))
            node.wait()
