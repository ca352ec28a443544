"""Variable projection: a change of variables that straightens ridges and removes funnels.

Given the other parameters, those on which the predictions depend linearly have a nearly normal
posterior, whose centre and precision least squares supplies. Each is replaced by its standardised
distance from that centre. The change is one to one whatever the model, so it can cost efficiency
but never bias the evidence.
"""

import numpy as np

from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.density import Density, score
from tiebreak_server.inference.laplace import Normals
from tiebreak_server.inference.least_squares import equilibrated, solve, tidy
from tiebreak_server.inference.proposal import triangular
from tiebreak_server.modeling.arrays import Array

# Centres are kept within this many prior sds, where the quantiles still have a slope.
_REACH = 5.0


class Projected(Density):
    """The same posterior in the new variables, written again as a likelihood times N(0, I)."""

    def __init__(self, density: Density, base: Array) -> None:
        """base: the scores of any point that fits well, at which linearity is tested."""
        super().__init__(density.model, density.data, density.budget)
        self.names = self.model.prior.names
        around = self.values(base + np.vstack([np.zeros(self.d), np.eye(self.d) / 2]))
        table = np.array(list(around.values()))
        # Each parameter's value at the base, and a step that is natural to its prior there.
        self.base, self.unit = table[:, 0], np.diagonal(table[:, 1:]) - table[:, 0]
        self.linear = self._linear_parameters()

    def _linear_parameters(self) -> list[int]:
        """Return parameters in which the locations are jointly linear, at most one per reading."""
        marginals = self.model.prior.marginals
        parents = {name for marginal in marginals.values() for name in marginal.needs}
        linear: list[int] = []
        for k, name in enumerate(self.names):
            if name in parents or marginals[name].family.discrete or len(linear) == self.readings:
                continue
            steps = np.zeros((self.d, 4))
            steps[[*linear, k], :3], steps[k, 3] = np.arange(3), 1
            values = self.base[:, None] + self.unit[:, None] * steps
            gap, log_scale = self.residuals_of(dict(zip(self.names, values, strict=True)), 4)
            rise, bend = abs(gap[3] - gap[0]).max(), abs(gap[0] - 2 * gap[1] + gap[2]).max()
            if bend < 1e-6 * rise and np.ptp(log_scale, axis=0).max() < 1e-9:
                linear.append(k)
        return linear

    def log_likelihood(self, z: Array) -> Array:
        scores, log_jacobian = self._converted(z, to_scores=True)
        return np.fmax(super().log_likelihood(scores) + log_jacobian, -np.inf)

    def convert(self, cloud: Cloud, to_scores: bool) -> Cloud:
        """Return the same weighted particles in the other variables."""
        z, log_jacobian = self._converted(cloud.points.scores.T, to_scores)
        shift = -log_jacobian if to_scores else log_jacobian
        log_ratio = np.fmax(cloud.points.log_ratio - shift, -np.inf)
        return Cloud(Points(np.ascontiguousarray(z.T), {}, log_ratio), cloud.log_likelihood + shift)

    def normals(self, optima: Normals) -> Normals:
        """Return approximations in the new variables, in which the linear ones are N(0, I)."""
        centres, _ = self._converted(optima.centres, to_scores=False)
        own = np.diag(np.isin(np.arange(self.d), self.linear).astype(float))
        both = np.concatenate([optima.factors - own @ optima.factors, own + 0 * optima.factors], 2)
        return Normals(centres, self.height(centres), triangular(both))

    def _converted(self, points: Array, to_scores: bool) -> tuple[Array, Array]:
        """Return the points in the other variables, and log(N(z) |dz / dc| / N(c))."""
        other, log_jacobian = points.copy(), np.empty(len(points))
        for batch in self.batches(len(points)):
            centre, root = self._conditional(points[batch])
            z = c = points[batch, self.linear]
            if to_scores:
                z = other[batch, self.linear] = centre + np.linalg.solve(root, c[..., None])[..., 0]
            else:
                c = other[batch, self.linear] = np.matvec(root, z - centre)
            log_determinant = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
            log_jacobian[batch] = (c * c - z * z).sum(axis=1) / 2 - log_determinant
        return other, log_jacobian

    def _conditional(self, points: Array) -> tuple[Array, Array]:
        """Return the linear scores' centre, and R with precision R' R, given the other scores."""
        linear, size = self.linear, len(points)
        count, identity = len(linear), np.eye(len(linear))
        self.budget.spend(size * 400 * (count + 1))
        others = self.values(points)
        values = {name: np.tile(column, count + 1) for name, column in others.items()}
        for column, k in enumerate(linear, 1):
            steps = np.repeat(np.arange(count + 1) == column, size)
            values[self.names[k]] = self.base[k] + self.unit[k] * steps
        gap, log_scale = self.residuals_of(values, size * (count + 1))
        gap = gap.reshape(count + 1, size, -1) * np.exp(-log_scale[:size])
        residual, slope = tidy(gap[0]), tidy(gap[0] - gap[1:]).swapaxes(0, 1)
        gram, moment = slope @ slope.mT, np.matvec(slope, residual)
        # Least squares in the values, then one Gauss-Newton step in the scores to heed the prior.
        fitted = solve(gram + 1e-4 * identity, moment)
        z, reached, rate = np.empty((3, size, count))
        for column, k in enumerate(linear):
            marginal = self.model.prior.marginals[self.names[k]]
            wanted = self.base[k] + self.unit[k] * fitted[:, column]
            z[:, column] = np.clip(score(marginal, wanted, others), -_REACH, _REACH)
            here, there = (marginal.from_normal(z[:, column] + h, others) for h in (0.0, 1e-4))
            reached[:, column] = (here - self.base[k]) / self.unit[k]
            rate[:, column] = (there - here) / (1e-4 * self.unit[k])
        rate = tidy(rate)
        precision = gram * rate[:, :, None] * rate[:, None] + identity
        z += solve(precision, tidy(rate * (moment - np.matvec(gram, reached))) - z)
        unit, scale = equilibrated(precision)
        centre = np.clip(np.nan_to_num(z), -_REACH, _REACH)
        return centre, np.linalg.cholesky(unit).mT * scale[:, None]
