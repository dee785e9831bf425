import numpy as np
import pytest

from reverie.video.overlay import CHOSEN, Moment, annotated

MOMENT = Moment(np.full((21, 17, 3), 77, np.uint8), 5, 2.0, np.array([1.0, 3.0, 2.0]), 1)


def drawn(**changes):
    moment = MOMENT._replace(**changes)
    return np.asarray(annotated(moment, list(map(str, range(len(moment.values))))))


@pytest.mark.parametrize(
    "change",
    [
        {"step": 6},
        {"reward": 1.0},
        {"state_value": 1.0},
        {"probabilities": np.ones(3) / 3},
        {"score": -2.0},
        {"values": np.array([1.0, 3.0, 2.5])},
        {"action": 0},
        {"mask": np.arange(3) > 0},
    ],
)
def test_each_figure_is_drawn_beside_the_picture(change):
    before, after = drawn(), drawn(**change)
    is_picture = (before == 77).all(axis=-1)
    assert is_picture.sum() == 21 * 17 * 16**2
    assert (after[is_picture] == 77).all() and (before != after).any()


def test_the_chosen_action_shows_among_very_many():
    picture = drawn(values=np.arange(500.0), action=0)
    assert (picture == CHOSEN).all(axis=-1).any() and len(picture) < 600
