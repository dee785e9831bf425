"""Trains each preset for vector tasks, with no flags, on a rare gain and on a rare loss whose true values are known."""

import statistics
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from measuring import Row, markdown, note, parser_for, read_rows, run_reverie, scratch, store_row

import reverie

# On vectors fast-rainbow is rainbow.
PRESETS = (
    *("dqn", "double-dqn", "c51", "qr-dqn", "iqn", "m-dqn", "m-iqn", "rainbow", "der"),
    *("bootstrapped", "ebu", "bebu", "bebu-ucb", "bebu-ids", "ob2i", "dyna", "dyna-star", "muesli"),
)
SURE, PRIZE, CHANCE = 1.4, 10.0, 0.1
SIGNS = {"gain": 1, "loss": -1}


class Gamble(reverie.NativeEnv):
    """One step. Action 0 pays `sign` × 1.4, and action 1 pays `sign` × 10 one time in ten."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, sign: int = 1) -> None:
        self.sign = sign

    def reset(self, key: PRNGKeyArray) -> Array:
        return jnp.float32(self.sign)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        return state, state * jnp.where(action, PRIZE * jax.random.bernoulli(key, CHANCE), SURE), jnp.bool_(True)

    def observe(self, state: Array) -> Array:
        return jnp.ones(1)


def measure(preset: str, outcome: str, steps: int, seeds: range, runs: Path | None) -> Row:
    with scratch(runs) as folder:
        flags: list[Any] = ["--steps", steps, "--seed", seeds.start, "--seeds", len(seeds), "--out", folder / "run"]
        run_reverie("train", preset, f"{__file__}:Gamble", "--env.kwargs", f"sign={SIGNS[outcome]}", *flags)
        policies = {seed: reverie.load(folder / "run", seed) for seed in seeds}
        values = {seed: float(policy.values([1.0])[1]) for seed, policy in policies.items()}
        right = {seed: policy([1.0]) == (outcome == "loss") for seed, policy in policies.items()}
    return {"preset": preset, "outcome": outcome, "steps": steps, "values": values, "right": right}


def lines(rows: list[Row]) -> list[Row]:
    by_preset: dict[str, Row] = {preset: {"preset": preset} for preset in PRESETS}
    for row in sorted(rows, key=lambda row: (row["outcome"], row["steps"])):
        cell = f"{statistics.median(row['values'].values()):.2f} ({sum(row['right'].values())}/{len(row['right'])})"
        by_preset[row["preset"]][f"{row['outcome']}, {row['steps'] // 1000}k"] = cell
    return [line for line in by_preset.values() if len(line) > 1]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS, choices=PRESETS)
    parser.add_argument("--steps", type=int, nargs="+", default=[20_000, 100_000])
    parser.add_argument("--seed", type=int, default=900, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the run folders here")
    options = parser.parse_args()
    file, seeds = options.results / "gambles.json", range(options.seed, options.seed + options.seeds)
    for preset in () if options.show else options.presets:
        for steps in options.steps:
            for outcome in SIGNS:
                row = measure(preset, outcome, steps, seeds, options.runs)
                store_row(file, f"{preset} {outcome} {steps}", row)
                note(f"{preset}, a rare {outcome}, {steps:,} steps: {statistics.median(row['values'].values()):.2f}")
    print(markdown(lines(list(read_rows(file).values()))))


if __name__ == "__main__":
    main()
