import sys
from pathlib import Path

# The benchmarks are scripts that import their neighbours, not a package.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
