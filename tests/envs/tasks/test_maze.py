import jax
import numpy as np
import pytest

from reverie.envs.tasks.maze import Maze


@pytest.mark.parametrize("density", [0.0, 0.3, 0.5])
def test_the_shortest_path_is_that_of_the_real_moves(density):
    maze, cells = Maze(density, layout_seed=3), np.indices((10, 10)).reshape(2, -1).T
    step = jax.vmap(jax.vmap(maze.step, (None, 0, None)), (0, None, None))
    following, rewards, ends = jax.device_get(jax.jit(step)(cells, np.arange(4), jax.random.key(0)))
    index, reached, steps = following @ [10, 1], {0}, 0
    while 99 not in reached:
        reached, steps = reached | set(index[list(reached)].ravel()), steps + 1
    assert steps == maze.shortest_path
    stays = index == np.arange(100)[:, None]
    np.testing.assert_array_equal(rewards[:99], np.where(stays, -1, 1000 * (index == 99))[:99])
    np.testing.assert_array_equal(ends[:99], index[:99] == 99)
    assert maze.walls[1:-1, 1:-1].mean() == pytest.approx(density, abs=0.15)


def test_a_move_slips_to_each_side_and_never_back():
    maze, keys = Maze(0.0, slip=0.1), jax.random.split(jax.random.key(0), 5000)
    moves = jax.jit(jax.vmap(lambda key: maze.step(np.int32([5, 5]), 0, key)[0] - 5))(keys)
    found, counts = np.unique(moves, axis=0, return_counts=True)
    assert found.tolist() == [[-1, 0], [0, -1], [0, 1]]
    np.testing.assert_allclose(counts / 5000, [0.8, 0.1, 0.1], atol=0.02)
