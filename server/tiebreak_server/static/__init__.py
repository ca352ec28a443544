"""Static optimal designs. Start with `criterion`, which states the problem, and then `search`."""

from tiebreak_server.static.comparisons import check
from tiebreak_server.static.solver import evaluate, solve

__all__ = ["check", "evaluate", "solve"]
