import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.compiler import backend, control


@pytest.fixture(params=[False, True], ids=["cpu", "card"])
def on_card(request, monkeypatch):
    monkeypatch.setattr(backend, "is_for_card", lambda: request.param)
    return request.param


def decisions(function, *arguments):
    return re.findall(r"\b(while|cond)\[", str(jax.make_jaxpr(function)(*arguments)))


def test_a_change_is_made_once_if_it_is_due(on_card):
    def changed(is_due):
        return control.once_if(is_due, lambda own: (own[0] / 0, own[1]), (jnp.float32(1), jnp.int32(7)))

    assert [jax.jit(changed)(is_due) for is_due in (False, True)] == [(1, 7), (np.inf, 7)]
    assert decisions(changed, True) == ["while"] * (not on_card)


def test_a_loop_ends_at_its_own_last_turn(on_card):
    def total(count):
        return control.while_loop(lambda own: own[0] < count, lambda own: (own[0] + 1, own[1] + own[0]), (0, 0))

    counts = [0, 1, control.TURNS_PER_LOOK, control.TURNS_PER_LOOK + 1]
    assert [jax.jit(total)(count) for count in counts] == [(count, sum(range(count))) for count in counts]
    assert ("scan[" in str(jax.make_jaxpr(total)(3))) == on_card


@pytest.mark.parametrize(("count", "period"), [(0, 3), (6, 3), (3, 3), (4, 1)])
def test_periods_need_no_branch_to_find_their_first_turns(monkeypatch, count, period):
    def turn(index, carry):
        begun = control.first_in_period(index % period, period, lambda: index, carry[0])
        return begun, carry[1].at[index].set(begun)

    start = (jnp.int32(-1), jnp.full(6, -1))
    plain = jax.lax.fori_loop(0, count, turn, start)[1].tolist()
    assert plain == [index // period * period for index in range(count)] + [-1] * (6 - count)
    monkeypatch.setattr(backend, "is_for_card", lambda: True)
    assert control.in_periods(count, period, turn, start)[1].tolist() == plain
    assert not decisions(lambda: control.in_periods(count, period, turn, start))
