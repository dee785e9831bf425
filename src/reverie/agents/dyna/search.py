"""Best-first search with a fixed budget (arXiv 2106.02097)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

NO_ACTION = -1


class Child(NamedTuple):
    state: Any
    values: Float[Array, "*batch actions"]  # −∞ for a forbidden action
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]


class Tree(NamedTuple):
    """Of one search. Node 0 is the root, and node i comes from the i-th call of the model."""

    states: Any
    branches: Float[Array, "nodes actions"]  # the scores of open branches; else −∞
    leaves: Float[Array, " nodes"]  # the scores of terminal nodes; else −∞
    rewards: Float[Array, " nodes"]  # discounted, from the root
    paths: Int[Array, "nodes nodes"]  # the actions from the root, then NO_ACTION


class SearchResult(NamedTuple):
    path: Int[Array, "*batch nodes"]  # its first action is the one to take
    score: Float[Array, "*batch"]
    depth: Int[Array, "*batch"]  # steps of the model along the path
    deepest: Int[Array, "*batch"]


def search(
    states: Any,
    values: Float[Array, "batch actions"],
    expand: Callable[[Any, Int[Array, " batch"], Int[Array, ""]], Child],
    budget: int,
    gamma: Float[Array, ""],
    luck: Float[Array, "budget batch nodes actions"] | None = None,
) -> SearchResult:
    """`expand(states, actions, call)` is the model. With `luck`, it expands the luckiest open branch, not the best."""
    examples = jnp.arange(len(values))

    def grow(index: Int[Array, ""], trees: Tree) -> Tree:
        ranks = trees.branches if luck is None else jnp.where(trees.branches > -jnp.inf, luck[index - 1], -jnp.inf)
        parents, actions = divmod(ranks.reshape(len(values), -1).argmax(axis=1), values.shape[1])  # ties: the oldest
        children = expand(jax.tree.map(lambda kept: kept[examples, parents], trees.states), actions, index)
        return jax.vmap(lambda *own: _with_child(*own, index, gamma))(trees, parents, actions, children)  # type: ignore[call-arg]

    trees = jax.vmap(lambda state, own: _rooted(state, own, budget + 1))(states, values)
    return jax.vmap(_best)(jax.lax.fori_loop(1, budget + 1, grow, trees) if budget else trees)


def _rooted(state: Any, values: Float[Array, " actions"], nodes: int) -> Tree:
    return Tree(
        states=jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (nodes, *leaf.shape)), state),
        branches=jnp.full((nodes, len(values)), -jnp.inf, jnp.float32).at[0].set(values),
        leaves=jnp.full(nodes, -jnp.inf, jnp.float32),
        rewards=jnp.zeros(nodes, jnp.float32),
        paths=jnp.full((nodes, nodes), NO_ACTION, jnp.int32),
    )


def _with_child(
    tree: Tree,
    parent: Int[Array, ""],
    action: Int[Array, ""],
    child: Child,
    index: Int[Array, ""],
    gamma: Float[Array, ""],
) -> Tree:
    (nodes, actions), is_open, depth = tree.branches.shape, tree.branches.max() > -jnp.inf, _depths(tree)[parent]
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


def _best(tree: Tree) -> SearchResult:
    (node, action), depths = divmod(tree.branches.argmax(), tree.branches.shape[1]), _depths(tree)
    is_leaf = tree.leaves.max() > tree.branches.max()
    node = jnp.where(is_leaf, tree.leaves.argmax(), node)
    path = _extended(tree.paths[node], depths[node], jnp.where(is_leaf, NO_ACTION, action))
    return SearchResult(path, jnp.maximum(tree.leaves.max(), tree.branches.max()), depths[node], depths.max())


def _depths(tree: Tree) -> Int[Array, " nodes"]:
    return (tree.paths != NO_ACTION).sum(axis=1)


def _extended(path: Int[Array, " nodes"], depth: Int[Array, ""], action: Int[Array, ""]) -> Int[Array, " nodes"]:
    return jnp.where(jnp.arange(len(path)) == depth, action, path)
