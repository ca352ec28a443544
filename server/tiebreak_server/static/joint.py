"""The divergence of a whole observation: several responses, some of them correlated."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.static.divergence import Divergence
from tiebreak_server.static.families import Example, Family, divergence_from

Correlations = Mapping[tuple[str, str], Array]


@immutable(eq=True)
class JointDivergence:
    """What a rival is fitted to: the predictions of some atoms at some designs."""

    marginals: dict[str, Divergence]
    correlations: Correlations

    @classmethod
    def of(
        cls,
        truth: Prediction,
        families: Mapping[str, Family],
        example: Callable[[], Prediction],
        choose: Callable[[Distribution, Family, Example], Divergence] = divergence_from,
    ) -> "JointDivergence":
        """Prepare `truth` for a rival with these `families`, of which `example` gives one."""

        def prepare(name: str) -> Divergence:
            return choose(truth.responses[name], families[name], lambda: example().responses[name])

        return cls({name: prepare(name) for name in families}, truth.correlations)

    def map(self, index: Callable[[Array], Array]) -> "JointDivergence":
        return JointDivergence(
            {name: part.map(index) for name, part in self.marginals.items()},
            {pair: index(rho) if rho.ndim else rho for pair, rho in self.correlations.items()},
        )

    def atoms(self, chosen: Array) -> "JointDivergence":
        return self.map(lambda part: part.take(chosen, axis=-1) if part.shape[-1] > 1 else part)

    def rows(self, chosen: Array) -> "JointDivergence":
        return self.map(lambda part: part.take(chosen, axis=-3) if part.shape[-3] > 1 else part)

    def __call__(self, rival: Prediction) -> Array:
        """Return the sum of the responses' divergences, plus what each side's correlations add."""
        first, *others = (part(rival.responses[name]) for name, part in self.marginals.items())
        total = sum(others, first)
        if self.correlations:
            total = total - log_determinant(self.correlations) / 2
        return total + self._dependence(rival) if rival.correlations else total

    def _dependence(self, rival: Prediction) -> Array:
        """Return minus the expected log density, under the truth, of the rival's copula."""
        names = _names(rival.correlations)
        whitener, log_det = _whitener(_matrix(rival.correlations, names))
        mean, sd = (_vector([self.marginals[name].parts[i] for name in names]) for i in (0, 1))
        rival_mean, rival_sd = _moments(rival, names)
        moments = _outer(sd / rival_sd) * _matrix(self.correlations, names)
        moments = moments + _outer((mean - rival_mean) / rival_sd)
        excess = whitener.mT @ whitener - np.eye(len(names))
        return (log_det + (excess * moments).sum(axis=(-2, -1))) / 2

    def tangents(self, rival: Prediction, weights: Array) -> list[Array]:
        """Return arrays whose outer products sum to the Fisher information between variants."""
        names = _names(rival.correlations)
        alone = (name for name in self.marginals if name not in names)
        found = [
            t
            for name in alone
            for t in self.marginals[name].tangents(rival.responses[name], weights)
        ]
        return found + _joint_tangents(rival, names) if names else found


def _joint_tangents(rival: Prediction, names: Sequence[str]) -> list[Array]:
    mean, sd = _moments(rival, names)
    correlation = _matrix(rival.correlations, names)
    whitener = _whitener(correlation[:, :1])[0] / sd[:, :1, :, None, :]
    covariance = correlation * _outer(sd)
    found: list[Array] = []
    if mean.shape[1] > 1:
        shift = whitener @ (mean[:, 1:] - mean[:, :1])[..., None]
        found += list(np.moveaxis(shift[..., 0], -1, 0))
    if covariance.shape[1] > 1:
        stretch = whitener @ (covariance[:, 1:] - covariance[:, :1]) @ whitener.mT / np.sqrt(2)
        found += list(np.moveaxis(stretch.reshape(*stretch.shape[:3], -1), -1, 0))
    return found


def log_determinant(correlations: Correlations) -> Array:
    """Return the log determinant of the correlation matrix; NaN if it is not positive definite."""
    return _whitener(_matrix(correlations, _names(correlations)))[1]


def _names(correlations: Correlations) -> list[str]:
    return list(dict.fromkeys(name for pair in correlations for name in pair))


def _vector(values: Sequence[Array | float]) -> Array:
    return np.stack(np.broadcast_arrays(*values, np.empty((1, 1, 1)))[:-1], axis=-1)


def _outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def _moments(prediction: Prediction, names: Sequence[str]) -> tuple[Array, Array]:
    means, sds = zip(*(prediction.responses[name].arguments for name in names), strict=True)
    return _vector(means), _vector(sds)


def _matrix(correlations: Correlations, names: Sequence[str]) -> Array:
    entries = [
        correlations.get((a, b), correlations.get((b, a), float(a == b)))
        for a in names
        for b in names
    ]
    flat = _vector(entries)
    return flat.reshape(*flat.shape[:-1], len(names), len(names))


def _whitener(matrix: Array) -> tuple[Array, Array]:
    """Return W with W' W the inverse of `matrix`, and the log determinant of `matrix`."""
    valid = (abs(matrix) <= 1).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(valid, matrix, 0.0))
    values = np.where(values > 1e-14, values, np.nan)
    return vectors.mT / np.sqrt(values)[..., None], np.log(values).sum(axis=-1)
