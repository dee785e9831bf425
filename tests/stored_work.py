"""What users kept with the release of format 1. `fixtures/make_format_1.py` wrote it."""

import json
import zipfile
from pathlib import Path

_STEM = Path(__file__).with_name("fixtures") / "format-1"
KNOWN = json.loads(_STEM.with_suffix(".json").read_text())  # what that release made of it


def unpacked(folder):
    with zipfile.ZipFile(_STEM.with_suffix(".zip")) as archive:
        archive.extractall(folder)
    return folder
