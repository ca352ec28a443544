"""Box and Hill's (1967) criterion, the classic rival of mutual information.

Each model's predictive distribution is replaced by a normal with the same mean and covariance.
The criterion is the sum, over pairs of models, of their probabilities times the symmetric
divergence between their normals. It is an upper bound on the information of those normals.
"""

from itertools import combinations

import numpy as np

from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.model import Model

_DRAWS = 256


@quiet
def criterion(state: State, designs: Array, given: Values, rng: np.random.Generator) -> Array:
    """Return the criterion at each of `designs`, or 0 where a model is undefined."""
    experiment, probabilities = state.experiment, state.standing().probabilities
    values = {**given, **experiment.space.columns(designs)}
    normals = []
    for model in experiment.models:
        if probabilities[model.name] > 0:
            parameters = state.draws(model.name, _DRAWS)
            if group := model.group:
                scores = rng.standard_normal(_DRAWS)
                parameters[group.parameter] = group.marginal.from_normal(scores, parameters)
            mean, covariance = _moments(
                model, values | parameters, experiment.responses, len(designs)
            )
            normals.append((probabilities[model.name], mean, covariance, np.linalg.inv(covariance)))
    total = np.zeros(len(designs))
    for (p, m, c, c_inverse), (q, n, d, d_inverse) in combinations(normals, 2):
        spread = np.einsum("kij,kji->k", c - d, d_inverse - c_inverse)
        distance = np.einsum("ki,kij,kj->k", m - n, c_inverse + d_inverse, m - n)
        total += p * q * (spread + distance) / 2
    return np.where(np.isfinite(total), total, 0.0)


def _moments(
    model: Model, values: Values, responses: tuple[str, ...], designs: int
) -> tuple[Array, Array]:
    """Return the predictive mean, (designs, responses), and covariance matrices."""
    prediction = model.predict(values, rough=True)
    means, sds = np.empty((2, designs, len(responses), _DRAWS))
    for i, name in enumerate(responses):
        means[:, i], sds[:, i] = prediction.responses[name].mean_sd()
    defined = np.isfinite(means + sds).all(axis=1, keepdims=True)
    count = defined.sum(axis=2, keepdims=True)
    mean = np.where(defined, means, 0).sum(axis=2, keepdims=True) / count
    offsets, sds = np.where(defined, means - mean, 0), np.where(defined, sds, 0)
    covariance = offsets @ offsets.swapaxes(1, 2)
    # The margins keep the matrix invertible where a model is certain of a response.
    diagonal = np.arange(len(responses))
    covariance[:, diagonal, diagonal] *= 1 + 1e-12
    covariance[:, diagonal, diagonal] += (sds**2).sum(axis=2) + 1e-100
    for pair, correlation in prediction.correlations.items():
        i, j = map(responses.index, pair)
        shared = np.nansum(correlation * sds[:, i] * sds[:, j], axis=1)
        covariance[:, [i, j], [j, i]] += shared[:, None]
    return mean[..., 0], covariance / count
