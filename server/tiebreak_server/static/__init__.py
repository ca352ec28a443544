"""Static BKL_r-optimal designs: rival fits, weights, the certificate and rounding."""

from tiebreak_server.static.comparisons import check
from tiebreak_server.static.result import Cancelled, Point, StaticDesign
from tiebreak_server.static.solver import evaluate, solve

__all__ = ["Cancelled", "Point", "StaticDesign", "check", "evaluate", "solve"]
