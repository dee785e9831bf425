import ast
import re
from pathlib import Path

import pytest

import reverie
from reverie.wording import as_flags, for_caller, readable

SOURCE = Path(reverie.__file__).parent
# These serve only the command line, or start other programs.
OF_COMMANDS = ("cli/", "kernels/", "compiler/", "video/", "wording", "envs/inspection", "evaluation/collecting")


@pytest.mark.parametrize(
    ("written", "python"),
    [
        ("Choose another --out, or use `reverie resume`.", "Choose another `out`, or use reverie.resume."),
        ("Start again with --steps 400.", "Start again with steps=400."),
        ("Add --env.pixels true.", "Add env.pixels true. Settings go in `overrides`."),
        ("Give one with --env.", "Give one with `env`."),
        ("Choose another name, or add --replace.", "Choose another name, or add replace=True."),
        ("runs/a--out holds a run. Try `ray start --head`.", "runs/a--out holds a run. Try `ray start --head`."),
    ],
)
def test_an_error_names_flags_on_the_command_line_and_arguments_in_python(written, python):
    error = reverie.InputError(written)
    assert str(error) == python == for_caller(python)
    with as_flags():
        assert str(error) == written


def test_no_message_keeps_a_flag_in_python():
    kept = []
    for file in SOURCE.rglob("*.py"):
        if not file.relative_to(SOURCE).as_posix().startswith(OF_COMMANDS):
            texts = (node.value for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Constant))
            worded = (
                for_caller(f"{text}x" if text.endswith("--data.") else text) for text in texts if type(text) is str
            )
            kept += [flag for text in worded for flag in re.findall(r"(?<!\S)--[a-z][\w.-]*", text)]
    assert set(kept) <= {"--head", "--help"}


@pytest.mark.parametrize(
    ("number", "text"), [(-12064.2, "-12,064"), (9999.7, "10,000"), (475.12, "475.1"), (0.00012345, "0.0001234")]
)
def test_large_numbers_have_no_exponent(number, text):
    assert readable(number) == text
