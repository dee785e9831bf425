"""A resume takes a table back to its checkpoint, however the file was saved in between."""

import pytest

from reverie import InputError, ReverieWarning
from reverie.storage.folder import RunFolder
from reverie.training.tables import Extent, Table

pytestmark = pytest.mark.filterwarnings("error")

COLUMNS = [("seed", int), ("step", int), ("return", float), ("step", float), ("=gain", float)]
KEPT = [(0, 900, 1.5, 0.25, float("nan")), (0, 1000, -2.0, 3.0, 1e-7), (1, 1000, 0.1, 4.0, 2.0)]
TEXT = "seed,step,return,step,'=gain\n0,900,1.5,0.25,\n0,1000,-2.0,3.0,1e-07\n1,1000,0.1,4.0,2.0\n"
LATER = "0,1100,7.0,1.0,1.0\n"

EDITS = {
    "untouched": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "shortened numbers": lambda text: text.replace(".0,", ",").replace("'", "").rstrip(),
    "empty rows and columns": lambda text: text.replace("\n", ",\n,,,,,\n\n"),
    "sorted": lambda text: "\n".join(sorted(text.splitlines(), reverse=True)),
    "torn": lambda text: "\ufeff" + text + "0,",
}


def table(folder):
    return Table(RunFolder(folder), folder / "episodes.csv", COLUMNS)


@pytest.fixture
def saved(tmp_path):
    first = table(tmp_path)
    first.open()
    first.append(KEPT)
    extent = first.sync()
    first.close()
    assert first.path.read_text() == TEXT
    return extent


def resumed(folder, extent, text):
    second = table(folder)
    second.path.write_bytes(text if isinstance(text, bytes) else text.encode())
    second.rewind(extent, lambda seed, step: step <= 1000)
    second.open()
    second.append([(0, 1100, 7.0, 1.0, 1.0)])
    second.close()
    return second.path.read_bytes().decode()


@pytest.mark.parametrize("edit", EDITS)
def test_no_row_is_lost_or_doubled(tmp_path, saved, edit):
    assert resumed(tmp_path, saved, EDITS[edit](TEXT + LATER)) == TEXT + LATER


def test_a_checkpoint_that_knows_no_extent_keeps_the_rows_up_to_its_step(tmp_path):
    assert resumed(tmp_path, Extent(), TEXT + LATER + "0,12") == TEXT + LATER


def test_deleted_rows_are_counted(tmp_path, saved):
    rest = TEXT.replace("0,900,1.5,0.25,\n", "")
    with pytest.warns(ReverieWarning, match="lacks 1 of the rows"):
        assert resumed(tmp_path, saved, rest + LATER) == rest + LATER


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("utf-16"), "not CSV text in UTF-8"),
        (TEXT.replace("\n", ",note\n").encode(), "has the columns .*note"),
        (TEXT.replace("0.25,", "0.25,,note").encode(), "line 2: it has more cells"),
        (TEXT.replace("0,1000", "0,1.000").encode(), "line 3: step = '1.000'"),
    ],
    ids=["UTF-16", "a column", "a cell", "thousands"],
)
def test_a_file_that_cannot_be_read_whole_is_refused_and_left_alone(tmp_path, saved, data, message):
    with pytest.raises(InputError, match=message):
        resumed(tmp_path, saved, data)
    assert (tmp_path / "episodes.csv").read_bytes() == data


def test_a_file_that_is_replaced_during_the_run_misses_no_later_row(tmp_path):
    live = table(tmp_path)
    live.open()
    live.append(KEPT[:1])
    (tmp_path / "draft").write_bytes(live.path.read_bytes())
    (tmp_path / "draft").replace(live.path)
    live.append(KEPT[1:2])
    live.sync()
    live.append(KEPT[2:])
    live.close()
    assert live.path.read_text() == TEXT
