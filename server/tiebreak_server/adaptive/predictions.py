"""Summaries of one model's posterior: its parameters, and its predictions at any design."""

import numpy as np

from tiebreak_server.adaptive.information.base import table
from tiebreak_server.adaptive.outlook import thin
from tiebreak_server.adaptive.results import Band, ParameterSummary
from tiebreak_server.inference import sobol
from tiebreak_server.inference.cloud import quantiles, weighted_moments
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.space import DesignSpace

_PARTICLES = 2048


def summarise(posterior: Posterior, name: str) -> ParameterSummary:
    cloud = posterior.cloud
    values = cloud.points.values[name]
    mean, variance = weighted_moments(values[None], cloud.weights)
    low, median, high = quantiles(values, cloud.weights, [0.025, 0.5, 0.975]).tolist()
    return ParameterSummary(float(mean[0]), float(np.sqrt(variance[0])), low, median, high)


def draws(posterior: Posterior, count: int) -> dict[str, Array]:
    rng = np.random.default_rng([posterior.seed, len(posterior.data), count])
    chosen = rng.permutation(posterior.cloud.resample(count, rng.random()))
    return {name: values[chosen] for name, values in posterior.cloud.points.values.items()}


def bands(
    posterior: Posterior, space: DesignSpace, designs: Array, given: Values, level: float
) -> dict[str, Band]:
    sample = thin(posterior, given, _PARTICLES)
    size = max(len(sample), _PARTICLES)
    weights = np.resize(sample.weights, size)
    noise = sobol.normal(len(posterior.model.prior.names) + 3, size)[-1]
    levels = [(1 - level) / 2, (1 + level) / 2]
    found = {name: np.empty((5, len(designs))) for name in posterior.model.families}
    for block in blocks(len(designs), size):
        shape = (block.stop - block.start, size)
        prediction = sample.predict(space.columns(designs[block]), rough=False)
        if 1 < len(sample) < size:
            prediction = prediction.map(
                lambda a: np.tile(a, size // len(sample)) if a.shape[-1] > 1 else a
            )
        for name, distribution in prediction.responses.items():
            expected = table(distribution.mean_sd()[0], *shape)
            if distribution.gaussian:
                readings = table(distribution.from_normal(noise), *shape)
            else:
                # The same seed at every design keeps a band smooth.
                rows = [
                    distribution.map(lambda a, d=d: a[d] if a.ndim == 2 else a)
                    for d in range(shape[0])
                ]  # type: ignore[misc]
                readings = np.array([row.sample(np.random.default_rng(0), (size,)) for row in rows])
            found[name][0, block] = weighted_moments(expected, weights)[0]
            found[name][1:3, block] = quantiles(expected, weights, levels)
            found[name][3:, block] = quantiles(readings, weights, levels)
    return {name: Band(*rows) for name, rows in found.items()}
