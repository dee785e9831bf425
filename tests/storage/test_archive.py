import numpy as np
import pytest

from reverie import InputError
from reverie.storage import archive
from reverie.storage.archive import Archive, Damaged, read_archive, write_archive


def test_arrays_come_back_bit_for_bit_without_their_zero_rows_being_stored(tmp_path):
    young = np.zeros((10_000, 3), np.float32)
    young[5], young[9, 2] = 1.5, -0.0
    arrays = {
        "young": young,
        "blank": np.zeros(10_000, bool),
        "strided": np.arange(12).reshape(3, 4).T,
        "scalar": np.array(3, np.int32),
        "empty": np.zeros((0, 2)),
    }
    write_archive(tmp_path / "file", Archive(arrays, {"step": 4}), trim=True)
    back = read_archive(tmp_path / "file")
    assert back.header == {"step": 4} and back.arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        found = back.arrays[name]
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert (tmp_path / "file").stat().st_size < 2000


def test_any_flipped_bit_and_any_cut_is_noticed(tmp_path):
    path = tmp_path / "file"
    write_archive(path, Archive({"weights": np.arange(4, dtype=np.float32)}, {"step": 4}))
    sound = path.read_bytes()
    for index, byte in enumerate(sound):
        for damaged in (sound[:index], sound[:index] + bytes([byte ^ 1]) + sound[index + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(Damaged):
                read_archive(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "FORMAT", 99)
    write_archive(tmp_path / "file", Archive({"weights": np.ones(1)}, {}))
    with pytest.raises(InputError, match=r"has format 99.*Upgrade"):
        read_archive(tmp_path / "file")
