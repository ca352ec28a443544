"""The priors of a PEtab parameter table."""

import math
from collections.abc import Mapping
from typing import Any

from tiebreak_server.convert.formulas import call
from tiebreak_server.convert.network import Network
from tiebreak_server.modeling.formula import Name, Node
from tiebreak_server.modeling.problems import problem

# The natural logarithm of each scale's base.
LOG_BASES = {"log": 1.0, "log10": math.log(10)}


def add_prior(network: Network, name: str, row: Mapping[str, Any], place: str) -> None:
    """Give `name` the row's objective prior, cut off at its bounds as PEtab prescribes."""
    kind, scale = row.get("objectivePriorType", "parameterScaleUniform"), row["parameterScale"]
    low, high = float(row["lowerBound"]), float(row["upperBound"])
    stated = [float(x) for x in str(row.get("objectivePriorParameters", "")).split(";") if x]
    if len(stated) != 2 and (stated or not kind.lower().endswith("uniform")):
        raise problem(place, f"the prior {kind} needs two objectivePriorParameters.")
    if not kind.startswith("parameterScale"):
        scale = "log" if kind.startswith("log") else "lin"
    family, logarithmic = kind.removeprefix("parameterScale").removeprefix("log"), scale != "lin"
    a, b = [x * LOG_BASES.get(scale, 1.0) for x in stated] or (-math.inf, math.inf)
    match family.lower():
        case "uniform":
            a, b = (_exp(a), _exp(b)) if logarithmic else (a, b)
            # Rounding must not move a bound that the prior repeats.
            low = low if a <= low or math.isclose(a, low) else a
            high = high if b >= high or math.isclose(b, high) else b
            prior = call("loguniform" if logarithmic else "uniform", low, high)
        case "normal":
            prior = _truncated(call("lognormal" if logarithmic else "normal", a, b), low, high)
        case "laplace" if logarithmic:
            logarithm = network.names.fresh(f"log_{name}")
            network.values[name], name = call("exp", Name(logarithm)), logarithm
            low, high = math.log(low) if low > 0 else -math.inf, math.log(high)
            prior = _truncated(call("laplace", a, b), low, high)
        case "laplace":
            prior = _truncated(call("laplace", a, b), low, high)
        case _:
            raise problem(place, f"the prior {kind} cannot be converted.")
    if low == high:
        network.values[name] = low
    else:
        network.priors[name] = prior


def _exp(x: float) -> float:
    return math.exp(x) if x < 709 else math.inf


def _truncated(distribution: Node, low: float, high: float) -> Node:
    return distribution if -low == high == math.inf else call("truncated", distribution, low, high)
