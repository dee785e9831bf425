"""A Ray cluster of two nodes on this machine, which calls no other.

`ray start` lets no second node join on the loopback address, so this file, as a script, starts both from Python.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: Ray takes the loopback address, and probes for no other
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # the same for every cluster, since a driver reads it only once
    "RAY_worker_niceness": "0",
}


class TwoNodes(NamedTuple):
    address: str
    variables: dict[str, str]  # a driver's environment
    second: psutil.Process  # that node's raylet, whose children are its workers

    def kill_second(self) -> None:
        kill_tree(self.second)


def kill_tree(root: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@contextlib.contextmanager
def two_nodes(cpus_each: int = 1) -> Iterator[TwoNodes]:
    variables = os.environ | VARIABLES
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file a head asks cloud metadata addresses who hosts it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        # The nodes must find the user's code nowhere but in what they are sent.
        of_nodes = variables | {"HOME": home, "RAY_TMPDIR": home}
        command, pipe = [sys.executable, "-P", __file__, str(cpus_each)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=of_nodes, cwd=home) as starter:
            try:
                address, second = json.loads(starter.stdout.readline())
                yield TwoNodes(address, variables, psutil.Process(second))
            finally:
                kill_tree(psutil.Process(starter.pid))


def main() -> None:
    from ray.cluster_utils import Cluster

    sizes = {"num_cpus": int(sys.argv[1]), "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=sizes | {"include_dashboard": False})
    [raylet] = cluster.add_node(**sizes).all_processes["raylet"]
    print(json.dumps([cluster.address, raylet.process.pid]), flush=True)
    sys.stdin.read()  # so that the nodes end with whoever started them


if __name__ == "__main__":
    main()
