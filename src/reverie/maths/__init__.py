"""Small pure functions on arrays, written for one example. Those listed here are public; see docs/extending.md."""

from reverie.maths.categorical import cross_entropy, project
from reverie.maths.losses import huber, quantile_loss
from reverie.maths.policies import epsilon_greedy, greedy, soft_policy
from reverie.maths.returns import n_step_return, retrace

__all__ = [
    "cross_entropy",
    "epsilon_greedy",
    "greedy",
    "huber",
    "n_step_return",
    "project",
    "quantile_loss",
    "retrace",
    "soft_policy",
]
