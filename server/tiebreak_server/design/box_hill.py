"""Box and Hill's (1967) criterion, the classic rival of mutual information."""

from itertools import combinations

import numpy as np

from tiebreak_server.design.information import Resolution
from tiebreak_server.design.information.forecast import Forecast, normal_divergence
from tiebreak_server.design.utility import Utility
from tiebreak_server.modeling.arrays import Array

_PARTICLES = 256


class BoxHill(Utility):
    """sum_{i < j} P(i) P(j) (KL(i || j) + KL(j || i)), for one design at a time.

    Each model's predictive is replaced by a normal with the same mean and covariance. The criterion
    is an upper bound on the information of those normals.
    """

    def score(self, designs: Array, resolution: Resolution) -> Array:
        predictive, total = self.predictive, np.zeros(len(designs))
        normals = [
            Forecast.of(predictive, s, designs).normal() for s in predictive.samples(_PARTICLES)
        ]
        for (p, a), (q, b) in combinations(zip(predictive.probabilities, normals, strict=True), 2):
            total += p * q * (normal_divergence(a, b) + normal_divergence(b, a))
        return total
