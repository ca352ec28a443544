"""Find parameters that allow a reading which no particle allows, before calling it impossible."""

import numpy as np

from tiebreak_server.inference import least_squares
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.target import Tempered
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array

# Draws that look for the new reading's own support, from 1 to 4 times as wide as the prior.
_DRAWS = 2**14
# This many segments are bisected, down to the last bit.
_SEGMENTS, _HALVINGS = 128, 56


def possible_points(
    cloud: Cloud, target: Tempered, density: Density, rng: np.random.Generator
) -> Array:
    """Return scores, (points, d), under which all the data are possible; none if none is found.

    cloud: the posterior of `target.old`. density: that of all the data.
    """
    assert target.new
    inside = cloud.points.scores.T[cloud.resample(_SEGMENTS)]
    wide = sobol.normal(density.d, _DRAWS, rng).T * rng.uniform(1, 4, (_DRAWS, 1))
    alone = Density(target.model, target.new, target.budget)
    outside = wide[alone.log_likelihood(wide) > -np.inf][:_SEGMENTS]
    # Noise with hard edges still has a centre, towards which least squares can steer.
    found = [outside, least_squares.climb(density, inside[::8], until=1.0)]
    if len(outside):
        outside = outside[np.arange(_SEGMENTS) % len(outside)]
        found += _edge(Density(target.model, target.old, target.budget), inside, outside)
    z = np.concatenate(found)
    return z[density.log_likelihood(z) > -np.inf]


def _edge(old: Density, inside: Array, outside: Array) -> list[Array]:
    """Return points that approach, by bisection, the edge of what the old data allow.

    If the old data and the new reading overlap in only a sliver, it lies along that edge.
    """
    path = []
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        allowed = (old.log_likelihood(middle) > -np.inf)[:, None]
        inside, outside = np.where(allowed, middle, inside), np.where(allowed, outside, middle)
        path.append(middle[allowed[:, 0]])
    return path
