"""Divergences of readings as an instrument reports them: rounded, or beyond a limit."""

import numpy as np
from scipy import special

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI, Distribution
from tiebreak_server.modeling.domains import TINY
from tiebreak_server.modeling.model_schema import ReadingsSection
from tiebreak_server.static.divergence import NEGLIGIBLE, Divergence, Gaussian, base, change, varies
from tiebreak_server.static.quadrature import cell_edges

# Cells for each part of a mixture. With extrapolation, a divergence then errs by under 0.1%,
# or 0.2% where the rival has a kink.
CELLS = 48
# A cell with less probability than this is rounding error.
_EMPTY = 1e-15
# A pair of very unequal cells says little about the greater, so extrapolation stops here.
_FURTHEST = 4.0


class Cells(Divergence):
    """The divergence between the probabilities of cells of outcomes, which follow the truth.

    The two outer cells are the readings beyond the limits, and no cell divides a rounded reading.
    What the cells lose by their width is restored by Richardson extrapolation from pairs of them.
    Unlike a quadrature of densities, this cannot be misled by a rival's kink or narrow spike.
    """

    # The last rival, and what its tangents can use again.
    _last: tuple[Distribution, Array, Array] | None = None

    def __init__(self, truth: Distribution) -> None:
        instrument = truth.instrument or ReadingsSection()
        grain = 1.0 if truth.discrete else instrument.resolution or 0.0
        edges = cell_edges(truth, CELLS, grain)
        low, high = instrument.below, instrument.above
        if truth.discrete:
            low = None if low is None else np.ceil(low) - 0.5
            high = None if high is None else np.floor(high) + 0.5
        edges = np.clip(edges, low, high) if (low, high) != (None, None) else edges
        edges[0], edges[-1] = edges[0] if low is None else low, edges[-1] if high is None else high
        log_mass = _log_masses(truth, edges)
        mass = np.exp(log_mass)
        mass = np.where(mass > _EMPTY, mass, 0.0)
        # The loss to a cell goes as its probability cubed, less what the instrument's own lose.
        cubes = mass[1:-1] ** 3
        excess = cubes * (1 - np.fmin((grain / np.diff(edges, axis=0)) ** 2, 1))
        first, second = mass[1:-1:2], mass[2:-1:2]
        onward = (excess[::2] + excess[1::2]) / (3 * first * second * (first + second) + TINY)
        onward = np.minimum(onward, _FURTHEST)
        self.parts = (edges, mass, np.where(mass > 0, log_mass, 0.0), onward)
        self.nodes = 2 * len(edges)

    def __call__(self, rival: Distribution) -> Array:
        edges, mass, log_mass, onward = self.parts
        log_ratio = np.where(mass > 0, log_mass - _log_masses(rival, edges), 0.0)
        impossible = np.zeros(())
        if (outside := log_ratio == np.inf).any():
            impossible = np.where((mass * outside).sum(axis=0) > NEGLIGIBLE, np.inf, 0.0)
            log_ratio[outside] = 0
        # By the chain rule, pairing the cells loses the divergence within each pair.
        first, second = mass[1:-1:2], mass[2:-1:2]
        share, step = first / (first + second + TINY), log_ratio[1:-1:2] - log_ratio[2:-1:2]
        step = np.clip(step, -30, 30)
        within = share * step + np.log1p(share * np.expm1(-step))
        lost = np.einsum("m...,m...->...", onward * (first + second), within)
        total = np.einsum("m...,m...->...", mass, log_ratio) + lost
        self._last = rival, log_ratio, total
        return total + impossible

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        if not any(map(varies, rival.arguments)):
            return []
        if self._last is None or self._last[0] is not rival:
            self(rival)
        assert self._last is not None
        (_, mass, _, onward), (_, log_ratio, total) = self.parts, self._last
        scores, self._last = change(log_ratio), None
        mean = np.einsum("m...,m...->...", mass, scores)
        first, second = mass[1:-1:2], mass[2:-1:2]
        paired = np.sqrt(onward * first * second / (first + second + TINY))
        # A truth that is surely beyond a limit has no spread of scores, but its rival may misfit.
        misfit = np.sqrt((mass[0] + mass[-1]) / (2 * abs(base(total)) + 1e-6))
        return [
            *(np.sqrt(mass) * (scores - mean)),
            *(paired * (scores[1:-1:2] - scores[2:-1:2])),
            misfit * mean,
        ]


def _log_masses(distribution: Distribution, edges: Array) -> Array:
    """Return the log probability below the first edge, between each two, and above the last."""
    at_most, beyond = distribution.cdf(edges), distribution.sf(edges)
    inner = np.where(at_most[1:] < 0.5, at_most[1:] - at_most[:-1], beyond[:-1] - beyond[1:])
    masses = np.concatenate([at_most[:1], inner, beyond[-1:]])
    result = np.log(masses)
    if (lost := masses < TINY).any():
        ends = np.full_like(edges[:1], np.inf)
        low, high = np.concatenate([-ends, edges]), np.concatenate([edges, ends])
        result[lost] = -np.inf
        lost &= low < high

        def pick(x: Array) -> Array:
            return np.broadcast_to(x, lost.shape)[lost]

        own, low, high = distribution.map(pick), pick(low), pick(high)
        tails = np.where(low == -np.inf, own.log_cdf(high), own.log_sf(low))
        found = np.where(np.isinf(high - low), tails, own.log_between(low, high))
        result[lost] = np.fmax(found, -np.inf)
    return result


class CensoredGaussian(Gaussian):
    """Two normal, or two lognormal, distributions that are read between limits (a Tobit model)."""

    def __init__(self, truth: Distribution) -> None:
        mean, sd = truth.arguments
        assert truth.instrument is not None
        stated = {1: truth.instrument.below, -1: truth.instrument.above}
        # Each limit on the normal axis, by the sign that turns it into a lower one.
        self.limits = {
            side: float(np.fmax(truth.axis.forward(np.array(limit)), -1e100))
            for side, limit in stated.items()
            if limit is not None
        }
        # The truth's probability between the limits, and its first two moments of z there.
        inside, first, second, tails = np.ones(()), np.zeros(()), np.zeros(()), []
        for side, limit in self.limits.items():
            z = side * (limit - mean) / sd
            density, log_tail = np.exp(-z * z / 2 - LOG_SQRT_2PI), special.log_ndtr(z)
            inside, first, second = (
                inside - np.exp(log_tail),
                first + side * density,
                second + z * density,
            )
            tails.append(log_tail)
        inside = np.maximum(inside, 0)
        self.parts = (mean, sd, inside, first, second + inside, *tails)

    def _tails(self, rival: Distribution) -> list[tuple[Array, Array]]:
        """Return the truth's log probability beyond each limit, and the limit's rival score."""
        mean, sd = rival.arguments
        scores = [side * (limit - mean) / sd for side, limit in self.limits.items()]
        return list(zip(self.parts[5:], scores, strict=True))

    def __call__(self, rival: Distribution) -> Array:
        (mean, sd, inside, first, second), (rival_mean, rival_sd) = self.parts[:5], rival.arguments
        ratio, shift = sd / rival_sd, (mean - rival_mean) / rival_sd
        total = inside * (shift * shift / 2 - np.log(ratio)) + ratio * shift * first
        total = total + (ratio * ratio - 1) / 2 * second
        for log_tail, z in self._tails(rival):
            total = total + np.exp(log_tail) * (log_tail - special.log_ndtr(z))
        return total

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        found = [np.sqrt(self.parts[2]) * t for t in super().tangents(rival, weights)]
        for log_tail, z in self._tails(rival):
            if varies(z):
                mills = np.sqrt(2 / np.pi) / special.erfcx(-base(z) / np.sqrt(2))
                bend = np.clip(mills * (mills + base(z)), 0, 1)
                found.append(np.sqrt(np.exp(log_tail) * bend) * change(z))
        return found
