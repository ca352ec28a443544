"""One model's predictions at any design, with credible bands."""

from operator import itemgetter

import numpy as np

from tiebreak.results import Band
from tiebreak_server.design.information.base import table
from tiebreak_server.design.sample import thin
from tiebreak_server.inference.cloud import quantiles, weighted_moments
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.space import DesignSpace

_PARTICLES = 2048


def bands(
    posterior: Posterior, space: DesignSpace, designs: Array, given: Values, level: float
) -> dict[str, Band]:
    sample = thin(posterior, given, _PARTICLES)
    # A few particles are each used several times, so that there are enough readings.
    size = max(len(sample), _PARTICLES)
    weights = np.resize(sample.weights, size)
    values = {name: np.resize(v, size) if v.ndim else v for name, v in sample.values.items()}
    noise = sobol.normal(len(posterior.model.prior.names) + 3, size)[-1]
    levels = np.array([1 - level, 1 + level]) / 2
    settings = space.point_rows(designs)
    found = {name: np.empty((5, len(settings))) for name in posterior.model.families}
    for block in blocks(len(settings), size):
        work.checkpoint()
        columns = dict(zip(space.settings, settings[block].T[:, :, None], strict=True))
        prediction = posterior.model.predict(values | columns)
        for name, distribution in prediction.responses.items():
            expected = table(distribution.mean_sd()[0], block.stop - block.start, size)
            readings = _readings(distribution, noise, len(expected))
            found[name][0, block] = weighted_moments(expected, weights)[0]
            found[name][1:3, block] = quantiles(expected, weights, levels)
            found[name][3:, block] = quantiles(readings, weights, levels)
    return {name: Band(*rows.tolist()) for name, rows in found.items()}


def _readings(distribution: Distribution, noise: Array, designs: int) -> Array:
    """Return a reading for each particle. The same noise at every design keeps a band smooth."""
    if distribution.gaussian:
        return table(distribution.from_normal(noise), designs, len(noise))
    full = distribution.map(lambda argument: np.broadcast_to(argument, (designs, len(noise))))
    rows = (full.map(itemgetter(design)) for design in range(designs))
    return np.array([row.sample(np.random.default_rng(0), noise.shape) for row in rows])
