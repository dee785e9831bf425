"""Sends a run's metrics to MLflow, or to Weights & Biases, through a callback. Install the one that you use.

python examples/tracking.py mlflow runs/tracked
"""

import sys

import reverie

PRESET, ENV, STEPS = "dqn", "CartPole-v1", 20_000


def with_mlflow(out: str) -> None:
    import mlflow

    def log(progress: reverie.Progress) -> None:
        mlflow.log_metrics(progress.metrics, step=progress.step)

    with mlflow.start_run(run_name=f"{PRESET} on {ENV}"):
        run = reverie.train(PRESET, ENV, steps=STEPS, out=out, callbacks=[log])
        # The last evaluation comes after the last callback.
        mlflow.log_metric("eval_return", run.eval_returns[0], step=run.steps)
        mlflow.log_artifact(str(run.folder / "config.toml"))


def with_wandb(out: str) -> None:
    import wandb

    def log(progress: reverie.Progress) -> None:
        tracked.log(progress.metrics, step=progress.step)

    with wandb.init(project="reverie", name=f"{PRESET} on {ENV}") as tracked:
        run = reverie.train(PRESET, ENV, steps=STEPS, out=out, callbacks=[log])
        tracked.summary["eval_return"] = run.eval_returns[0]


if __name__ == "__main__":
    {"mlflow": with_mlflow, "wandb": with_wandb}[sys.argv[1]](sys.argv[2])
