"""Static BKL_r-optimal designs: rival fits, weights, the certificate and rounding."""

from tiebreak_server.static.result import Cancelled, StaticDesign
from tiebreak_server.static.solver import check, evaluate, solve

__all__ = ["Cancelled", "StaticDesign", "check", "evaluate", "solve"]
