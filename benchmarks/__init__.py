"""Measurements of speed and accuracy. docs/performance.md holds their figures."""

import sys
from pathlib import Path

# The benchmarks share the tests' helpers.
sys.path.append(str(Path(__file__).parent.parent / "tests"))
