"""A loss term of your own: conservative Q-learning (arXiv 2006.04779) lowers the values of actions not taken.

reverie train dqn CartPole-v1 --steps 50k --agent.loss_term examples/loss_term.py:conservative
"""

from typing import Any

import jax
from jaxtyping import Array, Float

WEIGHT = 0.1


def conservative(prediction: Any, batch: Any) -> Float[Array, " batch"]:
    """One number for each example. `values` and `mask` are shaped [batch, actions]."""
    soft_maximum = jax.nn.logsumexp(prediction.values, axis=1, where=batch.mask)
    return WEIGHT * (soft_maximum - prediction.taken)
