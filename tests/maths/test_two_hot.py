import jax
import numpy as np
import pytest

from reverie.maths import two_hot

MUZERO = two_hot.IntegerCodec(61, unbiased=False)


@pytest.mark.parametrize(
    ("number", "masses"),
    [(10, {32: 0.673375, 33: 0.326625}), (-100, {20: 0.149876, 21: 0.850124}), (0, {30: 1}), (2000, {60: 1})],
)
def test_encoding(number, masses):
    expected = [masses.get(index, 0) for index in range(61)]
    np.testing.assert_allclose(MUZERO.encode(np.float32(number)), expected, atol=1e-5)


def test_decoding_undoes_it_to_five_digits_within_the_support():
    numbers = np.float32([-700, -3.3, 0, 0.25, 1, 42, 2000])
    found = MUZERO.decode(np.log(MUZERO.encode(numbers) + 1e-30))
    np.testing.assert_allclose(found, [*numbers[:-1], 904.7255], rtol=1e-5, atol=1e-6)


def test_even_logits_lose_the_same_on_any_target():
    np.testing.assert_allclose(MUZERO.cross_entropy(np.float32([-4, 77]), np.zeros(61)), 4.110874, atol=1e-5)


@pytest.mark.parametrize(("unbiased", "expected"), [(True, 1.0), (False, 0.5173)])
def test_the_logits_that_lose_least_on_a_gamble_decode_to_its_mean_only_if_unbiased(unbiased, expected):
    # 0.5173 is the number whose transform is a tenth of that of 10.
    outcomes, chances = np.float32([0, 10]), np.float32([0.9, 0.1])
    codec = two_hot.IntegerCodec(11, unbiased)
    slope = jax.grad(lambda logits: chances @ codec.cross_entropy(outcomes, logits))
    logits = jax.lax.fori_loop(0, 50_000, lambda _, logits: logits - 2 * slope(logits), np.zeros(11, np.float32))
    assert codec.decode(logits) == pytest.approx(expected, abs=2e-3)


def test_a_codec_of_four_atoms_on_the_unit_range():
    plain, squashed = (two_hot.Codec(4, np.float32([0, 1]), squashes) for squashes in (False, True))
    assert plain.encode(np.float32([0.7, 1, 3])) == pytest.approx(
        np.array([[0, 0, 0.9, 0.1], [0, 0, 0, 1], [0, 0, 0, 1]]), abs=1e-5
    )
    assert two_hot.squash(np.float32(1), 0.01) == pytest.approx(0.424214, abs=1e-5)
    assert squashed.encode(np.float32(0.7)) == pytest.approx([0, 0, 0.801764, 0.198236], abs=1e-5)
    assert squashed.decode(np.zeros(4, np.float32)) == pytest.approx(0.458118, abs=1e-5)
