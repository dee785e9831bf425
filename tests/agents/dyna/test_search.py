import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.agents.dyna.search import Child, search
from reverie.envs.tasks.dist_shift import DistShift

GAMMA = jnp.float32(0.99)


def search_one(state, values, expand, budget, luck=None):
    states, values = jax.tree.map(lambda leaf: leaf[None], (state, values))
    plans = search(
        states, values, jax.vmap(expand, (0, 0, None)), budget, GAMMA, None if luck is None else luck[:, None]
    )
    return jax.tree.map(lambda leaf: leaf[0], plans)


def searched(root, children, budget, rewards=(0, 0), terminal=(False, False), luck=None):
    """A child's values, reward and ending depend on the last action alone."""

    def expand(state, action, call):
        return Child(
            state,
            *(
                jnp.array(table, kind)[action]
                for table, kind in ((children, float), (rewards, float), (terminal, bool))
            ),
        )

    return search_one(jnp.zeros(()), jnp.array(root), expand, budget, luck)


@pytest.mark.parametrize(("budget", "path", "score"), [(0, [1], 0.6), (1, [0, -1], 0.5), (2, [0, 0, -1], 0.891)])
def test_the_worked_search(budget, path, score):
    plan = searched([0.5, 0.6], [[0.9, 0.8], [0.3, 0.4]], budget)
    assert plan.path.tolist() == path and plan.score == pytest.approx(score, abs=1e-5)
    assert (plan.depth, plan.deepest) == [(0, 0), (0, 1), (1, 1)][budget]


def test_a_leaf_must_be_strictly_better_than_the_best_open_branch():
    def action(reward):
        return searched([0.5, 0.6], [[0, 0], [0, 0]], 1, rewards=(0, reward), terminal=(False, True)).path[0]

    assert [action(0.1), action(0.5), action(0.51)] == [0, 0, 1]


def test_a_worse_leaf_does_not_win_for_having_been_the_last_open_branch():
    plan = searched([0.5, -np.inf], [[0.9, -np.inf], [0, 0]], 2, rewards=(0.1, 5))
    assert plan.path.tolist() == [0, 0, 0] and plan.score == pytest.approx(0.1 + 0.099 + 0.99**2 * 0.9)
    spent = searched([0.5, 0.6], [[1, 1], [1, 1]], 4, rewards=(0.3, 0.2), terminal=(True, True))
    assert spent.path.tolist() == [0, -1, -1, -1, -1] and spent.score == pytest.approx(0.3)


def test_luck_chooses_what_is_expanded_but_not_what_wins():
    luck = jnp.array([[[0.9, 0.1], [1.0, 1.0]]])  # the second node is not open yet
    plan = searched([0.5, 0.6], [[0.9, 0.8], [0.3, 0.4]], 1, luck=luck)
    assert plan.path.tolist() == [0, 0] and plan.score == pytest.approx(0.891)


def test_with_the_true_model_and_enough_budget_it_takes_an_action_of_the_oracle():
    env, hopeful = DistShift(3, "v2"), jnp.ones(4)  # values that know nothing, and never underestimate

    def expand(state, action, call):
        following, reward, terminated = env.step(state, action, jax.random.key(0))
        return Child(following, hopeful, reward, terminated)

    def regrets(key):
        state = env.reset(key)
        best, plans = env.optimal_values(state), [search_one(state, hopeful, expand, own) for own in (340, 0)]
        return [best.max() - best[plan.path[0]] for plan in plans], plans[0].score - best.max()

    (with_search, without), score_error = jax.jit(jax.vmap(regrets))(jax.random.split(jax.random.key(0), 40))
    assert with_search.max() < 1e-6 and np.abs(score_error).max() < 1e-5 and (without > 1e-3).mean() > 0.3
