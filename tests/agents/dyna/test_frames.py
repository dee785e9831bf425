import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.agents.config import DynaConfig
from reverie.agents.dyna.frames import FrameCodec
from reverie.agents.dyna.learning import feature_diagnostics
from reverie.maths.moments import Moments
from reverie.nets.scaler import ObservationMoments
from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces

CELLS = Spaces((Part((), (1, 2, 3), "codes", "int32", (11, 6, 4) * 2, (0,) * 6),), Actions((2,), (0,)))
UNSCALED = ObservationMoments(None, (), None)


def cells(*codes):
    return CELLS.blank((1,))._replace(codes=np.array([codes], np.int32))


def test_numbers_reach_every_category_and_are_clipped_to_their_own():
    codec, present = FrameCodec(CELLS, DynaConfig(categories="numbers", residual=False)), cells(1, 0, 0, 10, 0, 0)
    prediction = codec.read(jnp.array([[9.6, 40, 40, -3, 0.4, 2.6]]), present, UNSCALED)
    assert codec.frame(prediction, present, None).codes.tolist() == [[10, 5, 3, 0, 0, 3]]
    assert codec.loss(prediction, cells(10, 40, 40, 0, 0, 3))[0] == pytest.approx((9 + 3 * 0.16) / 6)


def test_classes_stay_as_they_are_unless_the_model_says_otherwise():
    codec, present = FrameCodec(CELLS, DynaConfig()), cells(1, 0, 0, 10, 0, 2)
    outputs = jnp.zeros((1, 6, 11)).at[0, 0, 10].set(30).at[0, 2, 7].set(30).reshape(1, -1)  # a state has no class 7
    prediction = codec.read(outputs, present, UNSCALED)
    assert codec.frame(prediction, present, None).codes.tolist() == [[10, 0, 0, 10, 0, 2]]
    metrics = codec.diagnostics(prediction, present, cells(10, 0, 0, 1, 0, 0), np.ones(1, bool))
    assert (metrics["changed_accuracy"], metrics["changed_accuracy:count"], metrics["unchanged_error:count"]) == (
        1,
        2,
        0,
    )
    drawn = jax.vmap(lambda key: codec.frame(prediction, present, key).codes)(jax.random.split(jax.random.key(0), 4000))
    assert (drawn[:, 0, 3] == 10).mean() == pytest.approx(np.exp(4) / (np.exp(4) + 10), abs=0.02)


def test_a_vector_changes_in_units_of_its_deviation():
    spaces = Spaces((Part((), (2,), "vector"),), Actions((2,), (0,)))
    moments = ObservationMoments(Moments.start((2,)).update(jnp.array([[0.0, 0], [2, 200]])), (), None)
    codec, present = FrameCodec(spaces, DynaConfig()), spaces.blank((1,))._replace(vector=np.float32([[5, 5]]))
    following = codec.frame(codec.read(jnp.array([[0.5, 0.5]]), present, moments), present, None)
    assert following.vector[0] == pytest.approx([5.5, 55], rel=1e-3) and following.age == 1
    afresh = FrameCodec(spaces, DynaConfig(residual=False)).read(jnp.array([[0.5, 0.5]]), present, moments)
    assert afresh.numbers[0] == pytest.approx([1.5, 150], rel=1e-3)  # from the mean


def test_similarity_is_the_mean_over_distinct_pairs():
    figures = feature_diagnostics(jnp.array([[[2.0, 0], [0, 3], [1, 0]]]).T)
    assert figures == pytest.approx({"feature_norm": 2, "feature_similarity": 1 / 3})
