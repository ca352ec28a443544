"""SBML models alone, as rivals.

SBML says nothing of priors, noise or what is measured, so these are first guesses for the user to
edit. They are alike for all the rivals, so that the guesses favour none.
"""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tiebreak_server.convert import sbml
from tiebreak_server.convert.formulas import TIME, call
from tiebreak_server.convert.network import Network, Rival
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.formula import Name, Node
from tiebreak_server.modeling.problems import problem, unknown

# The sd of the logarithm in each prior: 95% of it lies within a factor of 2.7 of the stated value.
_SPREAD = 0.5
# The noise is expected to be this share of a response's largest value, give or take a factor of e.
_NOISE = 0.05
# The default range of times ends when the responses have made this share of their changes. If they
# do not settle at any of _TIMES, it ends at _UNSETTLED.
_SETTLED, _TIMES, _UNSETTLED = 0.95, np.outer(10.0 ** np.arange(-3, 7), [1, 2, 5]).ravel(), 10.0


def convert_models(
    paths: Sequence[Path],
    nominal: bool,
    observe: Sequence[str],
    vary: Mapping[str, tuple[float, float]],
    until: float | None,
) -> list[Rival]:
    documents = [sbml.load(path) for path in paths]
    settings = {identifier: f"{identifier}_set" for identifier in vary}
    networks = [
        sbml.read_network(d, str(p), settings.values())
        for d, p in zip(documents, paths, strict=True)
    ]
    observe = observe or _shared_quantities(networks)
    for network in networks:
        _check_known(network, [*observe, *vary])
        for identifier, setting in settings.items():
            if (name := network.names.of(identifier)) not in network.values:
                raise problem("--vary", f"{identifier} follows a rule in {network.place}.")
            network.values[name] = Name(setting)
    design = {settings[name]: {"min": low, "max": high} for name, (low, high) in vary.items()}
    end, sizes = _scales(networks, observe, design, until)
    design = {TIME.id: {"min": 0, "max": end}} | design
    return [Rival(_model(network, sizes, nominal), design) for network in networks]


def _shared_quantities(networks: Sequence[Network]) -> list[str]:
    """Return the species that every model has and that change in some; or else such states."""
    for kinds in ([n.species for n in networks], [n.rates for n in networks]):
        shared = [name for name in kinds[0] if all(name in kind for kind in kinds)]
        if changing := [name for name in shared if any(n.varies(name) for n in networks)]:
            return [networks[0].names.identifier(name) for name in changing]
    raise problem(networks[0].place, "no species changes in all the models. Use --observe.")


def _check_known(network: Network, identifiers: Sequence[str]) -> None:
    known = [*network.values, *network.rules]
    for identifier in identifiers:
        if network.names.of(identifier) not in known:
            raise unknown(network.place, "species, parameter or reaction", identifier, known)


def _scales(
    networks: Sequence[Network], observe: Sequence[str], design: dict, until: float | None
) -> tuple[float, dict[str, float]]:
    """Return the last sampling time and each response's size, from the models as they stand."""
    if until is None:
        until = max(_duration(_curves(network, observe, design, _TIMES)) for network in networks)
    times = np.linspace(0, until, 101)
    curves = np.hstack([_curves(network, observe, design, times) for network in networks])
    sizes = np.where(np.isfinite(curves), abs(curves), 0).max(axis=1)
    return until, {name: size or 1.0 for name, size in zip(observe, sizes.tolist(), strict=True)}


def _curves(network: Network, observe: Sequence[str], design: dict, times: Array) -> Array:
    """Return (responses, times), at the middle of each design variable's range."""
    means = [Name(network.names.of(identifier)) for identifier in observe]
    model = network.table({f"{i} ": call("normal", mean, 1.0) for i, mean in enumerate(means)})
    file = {"design": design | {TIME.id: {"min": 0, "max": 1}}, "models": {network.place: model}}
    values = {name: np.array((span["min"] + span["max"]) / 2) for name, span in design.items()}
    found = Experiment(json.dumps(file)).models[0].predict(values | {TIME.id: times}, rough=True)
    return np.array(
        [np.broadcast_to(r.arguments[0], times.shape) for r in found.responses.values()]
    )


def _duration(curves: Array) -> float:
    if not np.isfinite(curves).all():
        return _UNSETTLED
    travelled = abs(np.diff(curves)).cumsum(axis=1)
    last = int((travelled >= _SETTLED * travelled[:, -1:]).all(axis=0).argmax()) + 1
    return float(_TIMES[last]) if travelled.any() and last < len(_TIMES) - 2 else _UNSETTLED


def _model(network: Network, sizes: Mapping[str, float], nominal: bool) -> dict:
    for name in [] if nominal else network.constants:
        value = network.values.get(name)
        if isinstance(value, float) and 0 < abs(value) < math.inf and name not in network.rates:
            network.priors[name] = (
                call("lognormal", call("log", value), _SPREAD)
                if value > 0
                else call("normal", value, -_SPREAD * value)
            )
    responses: dict[str, Node] = {}
    for identifier, size in sizes.items():
        sd, guess = network.names.fresh(f"{identifier}_sd"), float(f"{_NOISE * size:.1g}")
        network.values[sd] = guess
        if not nominal:
            network.priors[sd] = call("lognormal", call("log", guess), 1.0)
        mean = Name(network.names.of(identifier))
        responses[f"{identifier}_measured"] = call("normal", mean, Name(sd))
    return network.table(responses, kept=network.rules)
