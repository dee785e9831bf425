"""Keeps the tests, and the processes that they start, from calling any other machine."""

import ipaddress
import os
import sys

VARIABLES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: Ray takes the loopback address, and probes for no other
}
BROWSER_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]


def enforce():
    os.environ.update(VARIABLES)
    sys.addaudithook(refuse_other_hosts)


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_this_machine(host):
        raise PermissionError(f"A test called {host}, which is not this machine.")


def ray_home(folder):
    """A home for Ray's nodes. Without this file a head asks cloud metadata addresses who hosts it."""
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return folder


def _is_this_machine(host):
    try:
        return host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
