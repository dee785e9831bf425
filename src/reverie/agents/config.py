"""The `[agent]` and `[optimiser]` settings."""

from dataclasses import dataclass
from typing import Any, Literal

from reverie.config.fields import Schedule, setting


@dataclass(frozen=True)
class AgentConfig:
    kind: str = setting("value", "`value`; or your own agent, as `file.py:Class` or `module:Class`.")
    gamma: float = setting(0.99, "The discount γ.", low=0, high=1)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", low=1, high=100)
    distribution: Literal["scalar", "c51", "qr", "iqn"] = setting("scalar", "What is learned of the return.")
    loss: Literal["squared", "huber"] = setting("squared", "The loss of `scalar`.")
    kappa: float = setting(1.0, "κ, where the Huber loss turns linear. 0 is plain quantile regression.", low=0)
    atoms: int = setting(51, "Atoms of `c51`.", low=2)
    support: tuple[float, ...] = setting(
        (), "The lowest and highest atom of `c51`, in the environment's units. Empty follows the data."
    )
    kl_priority: bool = setting(False, "Prioritize `c51` by the KL divergence, not the cross-entropy.")
    quantiles: int = setting(16, "N: quantiles of `qr`, and fractions of `iqn` in the loss.", low=1)
    target_quantiles: int = setting(8, "N′: fractions of `iqn` in the target.", low=1)
    policy_quantiles: int = setting(8, "K: fractions that `iqn` averages to choose an action in training.", low=1)
    eval_quantiles: int = setting(
        32, "Fixed fractions that `iqn` averages outside training. Too few miss rare outcomes.", low=1
    )
    cosines: int = setting(64, "The size of `iqn`'s embedding of a fraction.", low=1)
    double: bool = setting(False, "The online network chooses the next action.")
    munchausen: bool = setting(False, "Add the scaled log-policy to the reward, and use a soft target.")
    munchausen_temperature: float = setting(0.03, "T, in units of the scaled reward.", above=0)
    munchausen_scale: float = setting(0.9, "α, the weight of the log-policy.", low=0, high=1)
    munchausen_floor: float = setting(-1.0, "l₀, where the log-policy is clipped.", high=0)
    target_period: int = setting(400, "Steps between copies to the target network.", low=1, high=2_000_000_000)
    target_rate: float | None = setting(
        None, "ρ: instead of copying, move the target this far after each update.", above=0, high=1
    )
    epsilon: Schedule = setting(
        Schedule(((0, 1.0), (20_000, 0.05))), "The chance of a random action in training.", low=0, high=1
    )
    random_warmup: bool = setting(True, "Act at random in warm-up, and count `epsilon`'s steps from its end.")
    eval_epsilon: float = setting(0.0, "The chance of a random action in evaluation.", low=0, high=1)
    eval_noise: bool = setting(False, "Keep the noise of noisy layers in evaluation.")
    rewards: Literal["scale", "normalise", "clip", "sign", "raw"] = setting(
        "scale",
        "What is learned from. `scale` divides by the mean size of non-zero rewards; `normalise` divides by "
        "the deviation of the discounted sum and clips to ±10; `clip` clips to ±1.",
    )
    normalise_observations: bool = setting(True, "Standardise numbers by running moments, and clip to ±10.")
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for your own agent.")


@dataclass(frozen=True)
class OptimiserConfig:
    kind: Literal["adam", "rmsprop"] = setting("adam", "Adam, or centred RMSProp with decay 0.95.")
    learning_rate: Schedule = setting(Schedule(((0, 1e-3), (100_000, 5e-5))), "The step size.", low=0)
    epsilon: float = setting(1e-8, "Added to the denominator.", above=0)
    epsilon_in_root: bool = setting(False, "RMSProp adds epsilon under the root, as Nature DQN does.")
    max_norm: float | None = setting(10.0, "Clip gradients to this global norm.", above=0)
