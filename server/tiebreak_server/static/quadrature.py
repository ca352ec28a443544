"""Rules for expectations under any distribution. Outcomes run along a new first axis."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.composite import Composite, Mixture, Truncated
from tiebreak_server.modeling.continuous import Laplace
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.lifetimes import InverseGaussian

# A count's range ends where the mass beyond it is about exp(-22).
_LOG_TAIL = -22.0
# Nodes and cells are spaced as sinh(z / _STRETCH): evenly in the body, and widely in the tails.
_STRETCH = 2.6
# Cells reach a normal score of 6, and the panels of a mixture, which must see its tails, 9.
_CELL_REACH, _PANEL_REACH, _PANELS = 1.57, 1.95, 20


class Rule(NamedTuple):
    outcomes: Array
    # These sum to 1. An outcome that rounding has made impossible has weight 0.
    weights: Array
    log_density: Array

    def mean(self, values: Array) -> Array:
        return np.where(self.weights == 0, 0.0, self.weights * values).sum(axis=0)


def rule(distribution: Distribution, fine: bool = True) -> Rule:
    """Return a rule that is good to about 1e-6 if `fine`, and otherwise to a few percent.

    The distribution's array arguments have three axes.
    """
    if isinstance(distribution, Mixture) and distribution.discrete:
        outcomes, weights = _joined([(w, rule(part, fine)) for w, part in distribution.parts()])
        log_density = log_density_at(distribution, outcomes)
    elif not distribution.discrete and not is_smooth(type(distribution)):
        outcomes, weights, log_density = _panels(distribution)
    elif distribution.discrete:
        outcomes, widths = _counts(distribution, *((7, 32) if fine else (2, 8)))
        log_density = log_density_at(distribution, outcomes)
        weights = widths * np.exp(log_density)
    else:
        scores, weights = _normal_rule(fine)
        outcomes = _quantiles(distribution, scores)
        if type(distribution) is InverseGaussian:
            weights = weights / (1 + outcomes / distribution.arguments[0])
        log_density = distribution.log_density(outcomes)
        weights = np.where(np.isinf(log_density) | np.isinf(outcomes), 0.0, weights)
    return Rule(outcomes, weights / weights.sum(axis=0), log_density)


def is_smooth(family: type[Distribution]) -> bool:
    """Return whether a quadrature can follow this density, wherever its nodes fall."""
    if issubclass(family, Composite):
        plain = not (family.discrete or issubclass(family, Mixture))
        return plain and is_smooth(family.components[0][0])
    return not issubclass(family, Laplace)


def log_density_at(distribution: Distribution, outcomes: Array) -> Array:
    """Return the log density, or the log mass continued smoothly between whole numbers."""
    if not distribution.discrete:
        return distribution.log_density(outcomes)
    if isinstance(distribution, Mixture):
        terms = [np.log(w) + log_density_at(part, outcomes) for w, part in distribution.parts()]
        return reduce(np.logaddexp, terms)
    if isinstance(distribution, Truncated):
        low, high = distribution.support()
        inside = log_density_at(_base(distribution), outcomes) - distribution._log_kept()
        return np.where((outcomes < low) | (outcomes > high), -np.inf, inside)
    log_mass = distribution._log_mass(outcomes)  # type: ignore[attr-defined]
    return distribution._inside(outcomes, log_mass, outcomes <= distribution.support()[1])


def _quantiles(distribution: Distribution, scores: Array) -> Array:
    """An inverse Gaussian's are slow to find. In their place, its density's exponent is -z^2 / 2
    at these outcomes, where z has the standard normal density times 2 / (1 + y / mean)."""
    if type(distribution) is not InverseGaussian:
        return distribution.from_normal(scores)
    mean, shape = distribution.arguments
    return mean * np.exp(2 * np.arcsinh(scores * np.sqrt(mean / shape) / 2))


def _base(truncated: Truncated) -> Distribution:
    return truncated.components[0][0].unchecked(*truncated.arguments[:-2])


def _parts(distribution: Distribution) -> list[Distribution]:
    """Return distributions of one scale each, whose quantiles together cover this one."""
    if isinstance(distribution, Mixture):
        return [leaf for _, part in distribution.parts() for leaf in _parts(part)]
    if isinstance(distribution, Truncated):
        inner = _parts(_base(distribution))
        return inner if distribution.discrete or len(inner) > 1 else [distribution]
    return [distribution]


def cell_edges(
    distribution: Distribution, count: int, grain: float = 0.0, reach: float = _CELL_REACH
) -> Array:
    """Return the sorted edges of an even number of cells, `count` for each part.

    With a `grain`, they lie halfway between its multiples.
    """
    scores = _column(_STRETCH * np.sinh(np.linspace(-reach, reach, count + 1)))
    found = []
    for part in _parts(distribution):
        if part.discrete:
            # Any edges will do, and a count is nearly normal on the scale of its square root.
            mean, sd = part.mean_sd()
            root = np.sqrt(mean + 1e-6)
            edges = np.maximum(root + scores * sd / (2 * root), 0) ** 2
        else:
            edges = _quantiles(part, scores)
        edges = edges.clip(*distribution.support()) + np.zeros(distribution.shape)
        if grain:
            edges = (np.rint(edges / grain) + np.copysign(0.5, scores)) * grain
            # Where there are cells enough, each reading has its own.
            listed = edges[0] + grain * _column(np.arange(count + 1))
            edges = np.where(listed[-1] >= edges[-1], np.minimum(listed, edges[-1]), edges)
        found.append(edges)
    edges = np.sort(np.concatenate(found), axis=0)
    return edges if len(edges) % 2 else np.concatenate([edges, edges[-1:]])


def _panels(distribution: Distribution) -> tuple[Array, Array, Array]:
    """Return a composite Gauss-Legendre rule, between the quantiles of each part."""
    edges = cell_edges(distribution, _PANELS, reach=_PANEL_REACH)
    nodes, weights = (x[:, None] for x in _legendre_rule(4))
    outcomes = edges[:-1] + nodes * np.diff(edges, axis=0)
    log_density = distribution.log_density(outcomes)
    weights = weights * np.exp(log_density)
    weights *= np.exp(distribution.log_between(edges[:-1], edges[1:])) / weights.sum(axis=0)
    weights = np.where(np.isfinite(weights + log_density), weights, 0.0)
    shape = (-1, *edges.shape[1:])
    return outcomes.reshape(shape), weights.reshape(shape), log_density.reshape(shape)


def _joined(parts: list[tuple[Array, Rule]]) -> tuple[Array, Array]:
    pairs = [np.broadcast_arrays(nodes.outcomes, share * nodes.weights) for share, nodes in parts]
    spread = np.zeros(np.broadcast_shapes(*(pair[0].shape[1:] for pair in pairs)))
    outcomes, weights = (np.concatenate([pair[i] + spread for pair in pairs]) for i in (0, 1))
    return outcomes, weights


def _column(values: Array) -> Array:
    return values[:, None, None, None]


@cache
def _normal_rule(fine: bool) -> tuple[Array, Array]:
    """Return scores z and weights for an integral over the quantiles at Phi(z)."""
    if not fine:
        scores, weights = np.polynomial.hermite_e.hermegauss(9)
        return _column(scores), _column(weights)
    # The trapezoidal rule, stretched out to z = 19 so that it sees heavy tails.
    even = np.linspace(-7, 7, 57) / _STRETCH
    scores = _STRETCH * np.sinh(even)
    return _column(scores), _column(np.cosh(even) * np.exp(-(scores**2) / 2))


@cache
def _legendre_rule(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return _column((nodes + 1) / 2), _column(weights / 2)


def _range(distribution: Distribution) -> tuple[Array, Array]:
    """Return whole numbers between which a count has all but a negligible share of its mass."""
    mean, sd = _parts(distribution)[0].mean_sd()
    least, most = distribution.support()
    mean = np.clip(mean, least, most)
    ends = []
    for side in (-1, 1):
        reach = (6.5 * sd + 3) * np.ones((1, 1, 1))
        for _ in range(40):
            end = np.clip(np.rint(mean + side * reach), least, most)
            beyond = distribution.log_density(end) + np.log(reach / 20 + 1)
            if not (short := (beyond > _LOG_TAIL) & (end > least) & (end < most)).any():
                break
            reach = np.where(short, 1.3 * reach, reach)
        ends.append(end)
    return ends[0], ends[1]


def _counts(distribution: Distribution, edge: int, middle: int) -> tuple[Array, Array]:
    """Return outcomes and the width that each stands for in a sum over whole numbers.

    A short range is listed. In a long one, `edge` outcomes at each end are listed, and the sum
    between them is an integral with the first Euler-Maclaurin correction.
    """
    low, high = _range(distribution)
    size = 2 * edge + middle
    long = high - low >= size
    count = int(np.nanmax(np.minimum(high - low, size - 1), initial=0)) + 1
    listed = low + _column(np.arange(count))
    outcomes, widths = np.minimum(listed, high), (listed <= high) * 1.0
    if not long.any():
        return outcomes, widths
    steps = _column(np.arange(edge))
    ends = _column(np.array([1.0] * (edge - 2) + [23 / 24, 1 / 24])) + 0 * low
    inner, spans = _between(low + edge - 1.5, high - edge + 1.5, distribution.support()[1], middle)
    return (
        np.where(long, np.concatenate([low + steps, inner, high - steps]), outcomes),
        np.where(long, np.concatenate([ends, spans, ends]), widths),
    )


def _between(start: Array, stop: Array, most: Array | float, count: int) -> tuple[Array, Array]:
    """Return Gauss-Legendre nodes and weights, even in log odds so that they crowd at the edges."""
    nodes, weights = _legendre_rule(count)
    # Nodes crowd no closer than a small part of the range needs, or too few would be left for it.
    shift = 1 + (stop - start) / 400
    total = np.minimum(most, 1e6 * stop) + 2 * shift
    first, last = (np.log((k + shift) / (total - k - shift)) for k in (start, stop))
    share = 1 / (1 + np.exp(-(first + (last - first) * nodes)))
    return total * share - shift, weights * (last - first) * total * share * (1 - share)
