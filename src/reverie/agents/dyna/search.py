"""Best-first search with a fixed budget, for one state (arXiv 2106.02097)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

NO_ACTION = -1


class Child(NamedTuple):
    state: Any
    values: Float[Array, " actions"]  # −∞ for a forbidden action
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]


class Tree(NamedTuple):
    """Node 0 is the root, and node i comes from the i-th call of the model."""

    states: Any
    branches: Float[Array, "nodes actions"]  # the scores of open branches; else −∞
    leaves: Float[Array, " nodes"]  # the scores of terminal nodes; else −∞
    rewards: Float[Array, " nodes"]  # discounted, from the root
    paths: Int[Array, "nodes nodes"]  # the actions from the root, then NO_ACTION


class Plan(NamedTuple):
    path: Int[Array, " nodes"]  # its first action is the one to take
    score: Float[Array, ""]
    depth: Int[Array, ""]  # steps of the model along the path
    deepest: Int[Array, ""]


def search(
    state: Any,
    values: Float[Array, " actions"],
    expand: Callable[[Any, Int[Array, ""], Int[Array, ""]], Child],
    budget: int,
    gamma: Float[Array, ""],
    luck: Float[Array, "budget nodes actions"] | None = None,
) -> Plan:
    """`expand(state, action, call)` is the model. With `luck`, it expands the luckiest open branch, not the best."""
    nodes, actions = budget + 1, len(values)

    def grow(index: Int[Array, ""], tree: Tree) -> Tree:
        ranks = tree.branches if luck is None else jnp.where(tree.branches > -jnp.inf, luck[index - 1], -jnp.inf)
        parent, action = divmod(ranks.argmax(), actions)  # ties go to the oldest
        is_open, depth = ranks.max() > -jnp.inf, _depths(tree)[parent]
        child = expand(jax.tree.map(lambda kept: kept[parent], tree.states), action, index)
        reward = tree.rewards[parent] + gamma**depth * child.reward
        scores = jnp.where(child.values > -jnp.inf, reward + gamma ** (depth + 1) * child.values, -jnp.inf)
        node = Tree(
            states=child.state,
            branches=jnp.where(is_open & ~child.terminated, scores, -jnp.inf),
            leaves=jnp.where(is_open & child.terminated, reward, -jnp.inf),
            rewards=reward,
            paths=jnp.where(is_open, _extended(tree.paths[parent], depth, action), NO_ACTION),
        )
        is_taken = (jnp.arange(nodes) == parent)[:, None] & (jnp.arange(actions) == action)
        tree = tree._replace(branches=jnp.where(is_taken, -jnp.inf, tree.branches))
        return jax.tree.map(lambda kept, new: kept.at[index].set(new), tree, node)  # type: ignore[no-any-return]

    tree = Tree(
        states=jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (nodes, *leaf.shape)), state),
        branches=jnp.full((nodes, actions), -jnp.inf, jnp.float32).at[0].set(values),
        leaves=jnp.full(nodes, -jnp.inf, jnp.float32),
        rewards=jnp.zeros(nodes, jnp.float32),
        paths=jnp.full((nodes, nodes), NO_ACTION, jnp.int32),
    )
    tree = jax.lax.fori_loop(1, nodes, grow, tree) if budget else tree
    (node, action), depths = divmod(tree.branches.argmax(), actions), _depths(tree)
    is_leaf = tree.leaves.max() > tree.branches.max()
    node = jnp.where(is_leaf, tree.leaves.argmax(), node)
    path = _extended(tree.paths[node], depths[node], jnp.where(is_leaf, NO_ACTION, action))
    return Plan(path, jnp.maximum(tree.leaves.max(), tree.branches.max()), depths[node], depths.max())


def _depths(tree: Tree) -> Int[Array, " nodes"]:
    return (tree.paths != NO_ACTION).sum(axis=1)


def _extended(path: Int[Array, " nodes"], depth: Int[Array, ""], action: Int[Array, ""]) -> Int[Array, " nodes"]:
    return jnp.where(jnp.arange(len(path)) == depth, action, path)
