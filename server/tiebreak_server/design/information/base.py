"""What the ways of computing information share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable


@immutable()
class Resolution:
    # Particles for each model; None for all of them.
    particles: int | None
    # With one response: cells of outcomes, and classes of noise level within a cell.
    cells: int
    classes: int
    # With several: levels of the tree that groups particles, and simulated outcomes.
    depth: int
    outcomes: int
    # How many posteriors may be found by Laplace's method at one design.
    fits: int


COARSE = Resolution(particles=256, cells=16, classes=3, depth=3, outcomes=256, fits=128)
MEDIUM = replace(COARSE, particles=1024, cells=24, depth=4, outcomes=512, fits=256)
FINE = Resolution(particles=None, cells=64, classes=6, depth=6, outcomes=2048, fits=2048)
# A cloud that has grown to many draws is thinned to choose between a search's finalists.
FINAL = replace(FINE, particles=4096, cells=32, fits=512)
# Fewer serve for one reading with a smooth predictive.
EASY_FINAL = replace(FINAL, particles=1024)


class Information(NamedTuple):
    """Nats at each design; NaN where a model is undefined for all its particles."""

    # I(M; Y | d), with the predictive's probabilities.
    model: Array
    # The sum over m of P(m) I(theta_m; Y | m, d); 0 unless it was asked for.
    parameters: Array


def table(array: Array, designs: int, particles: int) -> Array:
    """Return an array that broadcasts to (designs, particles) as a contiguous one of that shape."""
    if array.shape == (designs, particles):
        return np.ascontiguousarray(array)
    full = np.empty((designs, particles))
    full[...] = array
    return full
