"""Config files as people save them."""

import re

import pytest

from reverie import InputError, ReverieWarning
from reverie.config.layers import replace, stack
from reverie.settings.config import RunConfig
from reverie.settings.documents import file_layer

CLEAN = "# Réglages\n[agent]\nn_step = 7\ngamma = 0.5\ndouble = true\n[replay]\ncapacity = 300000\n"
MEANT = {"agent.n_step": 7, "agent.gamma": 0.5, "agent.double": True, "replay.capacity": 300_000}
SPELLINGS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no-last-newline": CLEAN.rstrip().encode(),
    "exponent": CLEAN.replace("300000", "3e5").encode(),
    "underscore": CLEAN.replace("300000", "300_000").encode(),
    "suffix": CLEAN.replace("300000", "300k  # plenty").encode(),
    "hyphen": CLEAN.replace("n_step", "n-step").encode(),
    "python": CLEAN.replace("true", "True").replace("0.5", ".5").encode(),
    "inline": b"agent = {n_step = 7, gamma = 0.5, double = true}\nreplay = {capacity = 0.3M}",
    "dotted": b"agent.n_step = 7\nagent.gamma = 0.5\nagent.double = true\nreplay.capacity = 300000\n",
}


def read(tmp_path, data):
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(data)
    return stack(RunConfig, [file_layer(path)])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_settings(tmp_path, spelling):
    config = read(tmp_path, SPELLINGS[spelling])
    assert config == replace(RunConfig(), MEANT)
    assert type(config.replay.capacity) is int


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "0,5", "line 4: `gamma = 0,5` is not valid TOML .* at the comma"),
        ("0.5", '"0,5"', "agent.gamma = '0,5' has a comma"),
        ("300000", "300,000", "line 7: `capacity = 300,000` .* at the comma"),
        ("300000", "300.000", "replay.capacity = 300.000 may mean thousands"),
        ("300000", "2.5", "replay.capacity = 2.5 is not a whole number"),
        ("0.5", "nan", "agent.gamma = nan is not finite"),
        ("0.5", "1.5", "agent.gamma = 1.5 is out of range"),
        ("gamma", "gama", "no setting 'agent.gama'. Did you mean 'agent.gamma'?"),
        ("[agent]\n", "", "no setting 'n_step'. Did you mean 'agent.n_step'?"),
        ("gamma = 0.5", "n_step = 2", "line 4: `n_step = 2` .*Cannot overwrite a value"),
        ("gamma = 0.5", "n-step = 2", "agent.n_step is set twice"),
        ("gamma = 0.5", "gamma: 0.5", "line 4: .*Expected '='.* at the colon"),
        ("true", "[True]", "line 5: .*Invalid value"),
        ("true", "TRUE", "line 5: `double = TRUE` .*Invalid value"),
        ("0.5", "[.5]", "line 4: .* at the full stop"),
        ("0.5", "1.", "line 4: `gamma = 1.` .* at the full stop"),
        ("300000", "3k,5", "line 7: `capacity = 3k,5` .* at the comma"),
        pytest.param("300000", "9" * 400 + "k", "too many digits", id="huge"),
        ("gamma =", "gamma\xa0=", "line 4: .* no-break space"),
        ("300000", "[1", "line 7, .* Close every bracket"),
        pytest.param("0.5", "[" * 5000 + "]" * 5000, "nested more than 32 deep", id="deep-list"),
        pytest.param("gamma", "kwargs" + ".a" * 1500, "nested more than 32 deep", id="deep-key"),
        ("# Réglages", "format = 99", "has format 99"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=r"mes réglages\.toml") as caught:
        read(tmp_path, CLEAN.replace(old, new).encode())
    assert re.search(message, str(caught.value))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_with_no_mark_is_not_guessed(tmp_path, encoding):
    with pytest.raises(InputError, match="not UTF-8 text"):
        read(tmp_path, CLEAN.encode(encoding))


def test_an_empty_file_gets_a_warning(tmp_path):
    with pytest.warns(ReverieWarning, match="holds no settings"):
        assert read(tmp_path, b"") == RunConfig()


def test_arguments_keep_the_types_that_they_are_written_in(tmp_path):
    arguments = 'mass = 2.000\nsize = 10k\nname = "a = 5k"\nmore = """\nb = 1M"""\nuses = {python = "3.11"}\n'
    arguments += "wet = False  # as in Python\nrate = .0\n"
    config = read(tmp_path, f"agent.gamma = 1.000\n[env.kwargs]\n{arguments}[eval.variants.dry]\n{arguments}".encode())
    meant = {"mass": 2.0, "size": 10_000, "name": "a = 5k", "more": "b = 1M", "uses": {"python": "3.11"}}
    meant |= {"wet": False, "rate": 0.0}
    assert config.agent.gamma == 1 and repr(config.env.kwargs) == repr(config.eval.variants["dry"]) == repr(meant)
