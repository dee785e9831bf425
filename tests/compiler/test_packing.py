import jax
import numpy as np

from reverie.compiler.packing import Packing


def test_each_call_sees_what_was_last_written_to_the_buffers_and_keeps_its_result():
    packing = Packing({"flag": np.zeros(2, bool), "number": np.zeros(3, np.float32), "image": np.zeros(5, np.uint8)})
    (inputs, views), read, results = packing.buffers(), jax.jit(lambda packed: packing.unpack(packed)["number"]), []
    for turn in range(3):
        views["number"][:], views["flag"][1], views["image"][0] = turn + 0.5, turn % 2, turn
        results.append(read(inputs).block_until_ready())
        found = jax.jit(packing.unpack)(inputs)
        assert (found["flag"].tolist(), found["image"][0]) == ([False, turn == 1], turn)
    assert [result.tolist() for result in results] == [[0.5] * 3, [1.5] * 3, [2.5] * 3]
