"""Fits d3rlpy's discrete CQL to a recorded log of a task of the suite, and plays the result."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import d3rlpy
import numpy as np
import torch
from clocks import answer, read_job

sys.path.append(str(Path(__file__).parent.parent))
import suite_tasks

if __name__ == "__main__":
    job = read_job()
    torch.set_num_threads(1)
    d3rlpy.seed(job["seed"])
    table = np.loadtxt(job["log"], delimiter=",", skiprows=1, dtype=np.float32)
    columns = Path(job["log"]).read_text().partition("\n")[0].split(",")
    table = table[:, ["next_" not in name for name in columns]]
    action, reward, terminated, truncated = table[:, -4:].T
    with contextlib.redirect_stdout(sys.stderr):
        log = d3rlpy.dataset.MDPDataset(table[:, 1:-4], action.astype(int), reward, terminated, truncated)
        agent = d3rlpy.algos.DiscreteCQLConfig(
            encoder_factory=d3rlpy.models.VectorEncoderFactory([64, 64]),
            batch_size=128,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(1 / np.abs(reward).mean()),
            **job["settings"],
        ).create(device="cpu:0")
        began, steps = time.process_time(), job["steps"]
        agent.fit(log, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    rate = steps / (time.process_time() - began)

    def policy(observations: list[Any], _: Any) -> np.ndarray:
        return agent.predict(np.float32(observations))

    answer({"updates_per_second": rate, "return": suite_tasks.mean_return(job["task"], policy)}, "d3rlpy", "torch")
