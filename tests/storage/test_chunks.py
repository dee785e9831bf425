import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

from reverie import RunError
from reverie.compiler.placing import on_device, stacked_on_device
from reverie.storage import chunks
from reverie.storage.archive import Damaged
from reverie.storage.chunks import ChunkStore

NOISE = np.random.default_rng(0).normal(size=(7, 5, 30))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    return ChunkStore(tmp_path / "chunks")


def bits(array):
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


@pytest.mark.parametrize(
    "array",
    [NOISE.astype(np.float32), NOISE.astype(np.float32).T, NOISE.ravel() > 0, NOISE.astype(jnp.bfloat16)],
    ids=["rows longer than a chunk", "strided", "flat", "bfloat16"],
)
def test_an_array_comes_back_bit_for_bit_on_the_host_and_on_the_device(store, array):
    stored = store.write_large({"one": array, "other": array[::-1], "small": np.ones(3)})
    assert stored.keys() == {"one", "other"}
    assert all(chunk.nbytes <= 500 for _, chunk in stored["one"].chunks())
    assert bits(stored["one"]) == bits(on_device(stored["one"])) == bits(array)
    assert bits(stacked_on_device(list(stored.values()))) == bits(np.stack([array, array[::-1]]))


def test_blank_chunks_share_one_small_file(store):
    store.write_large({"young": np.zeros((100, 500), np.uint8)})
    (file,) = store.files()
    assert file.stat().st_size < 50


def test_any_flipped_bit_any_cut_and_a_swapped_file_is_noticed(store):
    first, second = store.write_large({"array": np.repeat(np.uint8([1, 2]), 500)})["array"].digests
    sound = store.file(first).read_bytes()
    cuts = [sound[:index] for index in range(len(sound))]
    flips = [sound[:index] + bytes([byte ^ 1]) + sound[index + 1 :] for index, byte in enumerate(sound)]
    for damaged in (*cuts, *flips, store.file(second).read_bytes()):
        store.file(first).write_bytes(damaged)
        with pytest.raises(Damaged):
            store.check([first])
    with pytest.raises(RunError, match="changed while it was being read"):
        store.read(first)


def test_neither_saving_nor_restoring_copies_the_array_on_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**18)
    array = np.random.default_rng(0).integers(0, 256, (64, 2**18), np.uint8)
    tracemalloc.start()
    try:
        restored = on_device(ChunkStore(tmp_path).write_large({"array": array})["array"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 3
    assert np.array_equal(restored, array)
