import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from tasks import TASKS, Sale, score, table_of

each_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)


def simulate(task, choose, steps):
    env, returns = task(), []
    env.reset(seed=0)
    while steps > 0:
        (observation, _), total, over = env.reset(), 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(choose(observation))
            total, over, steps = total + reward, terminated or truncated, steps - 1
        returns.append(total)
    return np.array(returns)


def key(observation):
    return tuple(map(key, observation.values())) if isinstance(observation, dict) else np.array(observation).tobytes()


def random_policy(task):
    return np.full((len(table_of(task).states), task.actions), 1 / task.actions)


@each_task
def test_follows_the_gymnasium_api_and_its_observations_tell_the_state(task):
    env, states = task(), table_of(task).states
    check_env(env, skip_render_check=True)
    assert all(task.observe(state) in env.observation_space for state in states)
    assert len({key(task.observe(state)) for state in states}) == len(states)


@each_task
def test_chances_sum_to_one(task):
    for state in table_of(task).states:
        for action in range(task.actions):
            assert sum(chance for chance, _, _ in task.outcomes(state, action)) == pytest.approx(1)


@each_task
def test_exact_returns_agree_with_simulation(task):
    table, rng = table_of(task), np.random.default_rng(1)  # not the environment's seed, or their draws would match
    best = table.best_actions(0.99)
    lookup = {key(task.observe(state)): action for state, action in zip(table.states, best, strict=True)}
    for policy, choose in [
        (best, lambda observation: lookup[key(observation)]),
        (random_policy(task), lambda _: int(rng.random() * task.actions)),
    ]:
        returns = simulate(task, choose, 50_000)
        error = returns.std() / np.sqrt(len(returns))
        assert 0 < error < 0.05 * table.optimum
        assert returns.mean() == pytest.approx(table.expected_return(policy), abs=4 * error)


@each_task
def test_policies_that_ignore_the_observation_fall_far_short(task):
    table = table_of(task)
    assert table.optimum > 0
    assert table.expected_return(random_policy(task)) < 0.8 * table.optimum
    for action in range(task.actions):
        assert score(task, lambda observations, action=action: [action] * len(observations)) < 0.8


@each_task
def test_looking_ahead_is_needed_and_the_usual_discount_is_enough(task):
    table = table_of(task)
    assert score(task, lambda _: table.best_actions(0.0)) < 0.9
    assert 0.99 < score(task, lambda _: table.best_actions(0.99)) < 1 + 1e-9


def test_the_optimum_of_the_sale_follows_the_stopping_recursion():
    value = 0.0
    for _ in range(Sale.days):
        value = np.maximum(Sale.offers, value).mean()
    assert table_of(Sale).optimum == pytest.approx(0.01 * value)
