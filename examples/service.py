"""A small HTTP service that learns as it answers: it picks the offer to show to each visitor.

python examples/service.py --port 8000
curl localhost:8000/act -d '{"desk": 0, "visitor": [0.9, 0.1]}'
curl localhost:8000/reward -d '{"desk": 0, "reward": 1}'

Stop it with Ctrl-C and start it again, and it goes on from what it has learned.
"""

import argparse
import contextlib
import json
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box, Discrete

import reverie

DESKS = 16  # visitors who can wait for their result at once


def open_learner(folder: Path) -> reverie.Learner:
    if folder.exists():
        return reverie.Learner.open(folder)
    settings = {"train.warmup": 200, "train.every": 1}
    return reverie.Learner(
        "dqn", Box(0, 1, (2,)), Discrete(3), out=folder, steps=2000, streams=DESKS, overrides=settings
    )


def make_server(learner: reverie.Learner, port: int) -> ThreadingHTTPServer:
    def act(request: dict[str, Any]) -> dict[str, Any]:
        learner.reset(request["desk"])  # the visitor before may have left without a result
        return {"offer": learner.act(request["visitor"], stream=request["desk"])}

    def reward(request: dict[str, Any]) -> dict[str, Any]:
        learner.observe(None, request["reward"], terminated=True, stream=request["desk"])
        return {"steps": learner.progress.step}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, answer = 200, {"/act": act, "/reward": reward}[self.path](request)
            except (ValueError, KeyError, TypeError) as error:  # reverie.InputError is a ValueError
                status, answer = 400, {"error": f"{type(error).__name__}: {error}"}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--out", type=Path, default=Path("runs/service"))
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it saves, as on Ctrl-C
    with open_learner(options.out) as learner, make_server(learner, options.port) as server:
        print(f"Listening on port {server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
