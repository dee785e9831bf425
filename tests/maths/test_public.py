import re
import subprocess
import sys
from pathlib import Path

from reverie import maths


def test_importing_reverie_alone_reaches_it():
    script = "import reverie; print(reverie.maths.huber(3.0, 1.0))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2.5\n"


def test_the_docs_list_exactly_the_public_names():
    section = (Path(__file__).parents[2] / "docs" / "extending.md").read_text().partition("## reverie.maths")[2]
    assert sorted(re.findall(r"^\| `(\w+)\(", section.partition("\n## ")[0], re.MULTILINE)) == maths.__all__
