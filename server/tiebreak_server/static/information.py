"""One model's information about its targets, in coordinates where it is well conditioned.

The unknowns are changed linearly, for each atom, so that the targets depend only on the last of
them and an even spread of designs has the identity as its information. With M = L L' in those
coordinates, the information about the targets, (K' M^-1 K)^-1, is that of L's last diagonal block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiebreak.results import StandardError
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static.rows import Rows
from tiebreak_server.static.sensitivities import Sensitivities

# Every run is credited with this much information in every direction. It keeps M invertible at a
# singular design, such as the best one for a single target often is.
RIDGE = 1e-10
# A direction with under this share of the parameters' own effects is the error of the differences.
_NULL, _ODE_NULL = 1e-8, 3e-5
# A design is singular in effect if some variance is this many times what an even spread gives.
_SINGULAR = 1e3


class Factor(NamedTuple):
    """For each atom: L^-1, and the log determinant of the information about the targets."""

    inverse: Array
    log_determinant: Array
    # The share of the targets' information that comes from the ridge alone.
    starved: Array


class Information:
    """`group_size` is the number of runs that share a group's effects; None if each has its own."""

    def __init__(
        self, sensitivities: Sensitivities, targets: list[str], even: Rows, group_size: int | None
    ) -> None:
        self.model, self.atoms = sensitivities.model, sensitivities.atoms
        self.targets, self._sensitivities, self._group_size = targets, sensitivities, group_size
        self.values, gradients = sensitivities.targets(targets)
        tangents, self.count = self._tangents(even)[0], len(sensitivities.names)
        self.size = tangents.shape[-1]
        gradients = np.nan_to_num(gradients[:, : self.size], nan=0, posinf=0, neginf=0)
        # Roughly the elements of work for one design.
        self.work = tangents[0].size * 2
        stack = np.concatenate(tangents, axis=1) / np.sqrt(even.designs)
        # A group's scores are known beforehand as standard normal, and its runs share that.
        prior = np.eye(self.size) * (np.arange(self.size) >= self.count) / np.sqrt(group_size or 1)
        stack = np.concatenate([stack, np.broadcast_to(prior, (len(stack), *prior.shape))], axis=1)
        null = np.maximum(_ODE_NULL if self.model.dynamics else _NULL, sensitivities.error)
        self._basis, self.lost, own = _coordinates(stack, gradients, null[:, None], self.model)
        self.rank = len(own)
        # True if the even spread leaves some change of the parameters without any effect.
        self.deficient = bool(self.lost.any() or not self._basis.any(axis=1).all())
        # Each target's gradient in the last coordinates.
        self._gradients = (self._basis.mT @ gradients)[:, -self.rank :]
        # What the change of coordinates takes from the log determinant.
        self.offset = -2 * np.linalg.slogdet(self._gradients[:, :, own])[1]
        prior = prior @ self._basis
        self._constant = prior.mT @ prior + RIDGE * np.eye(self.size)

    def _tangents(self, rows: Rows) -> tuple[Array, Array]:
        tangents, defined = self._sensitivities.tangents(rows)
        if self.model.population and not self._group_size:
            # Each run has effects of its own, which add their variance to its noise.
            tangents, effects = np.split(tangents, [len(self._sensitivities.names)], axis=-1)
            axes, sizes, _ = np.linalg.svd(effects, full_matrices=False)
            absorbed = 1 - 1 / np.hypot(1, sizes)
            tangents = tangents - axes @ (absorbed[..., None] * (axes.mT @ tangents))
        return tangents, defined

    def at(self, rows: Rows) -> tuple[Array, Array]:
        """Return one run's information, (designs, atoms, size, size), and where it is defined."""
        tangents, defined = self._tangents(rows)
        tangents = _product(tangents, self._basis)
        return np.einsum("dmia,dmja->daij", tangents, tangents) + self._constant, defined

    def traces(self, matrices: Array) -> Callable[[Rows], Array]:
        """Return x -> the sum over atoms of trace(matrix M(x)), which need not form M."""
        sizes, axes = np.linalg.eigh(matrices)
        kept = (sizes > 1e-14 * sizes[:, -1:]).any(axis=0)
        root = self._basis @ (axes * np.sqrt(sizes.clip(0))[:, None])[:, :, kept]
        constant = np.vdot(matrices, self._constant)

        def traces(rows: Rows) -> Array:
            tangents, defined = self._tangents(rows)
            whitened = _product(tangents, root).reshape(len(tangents), -1)
            return np.where(defined, np.einsum("di,di->d", whitened, whitened) + constant, -np.inf)

        return traces

    def factor(self, information: Array) -> Factor:
        """Factor a design's information, (atoms, size, size)."""
        lower = np.linalg.cholesky(information * (1 + 1e-13 * np.eye(self.size)))
        inverse, own = np.linalg.inv(lower), lower.diagonal(axis1=1, axis2=2)[:, -self.rank :]
        starved = RIDGE * (inverse[:, -self.rank :] ** 2).sum(axis=(1, 2))
        return Factor(inverse, 2 * np.log(own).sum(axis=1), starved)

    def is_singular(self, factor: Factor) -> bool:
        """Return whether the design leaves a parameter, which others could fit, all but unknown."""
        variances = (factor.inverse**2).sum(axis=1) * self._basis.any(axis=1)
        return bool(np.median(variances.max(axis=1)) > _SINGULAR)

    def dual(self, factor: Factor) -> Array:
        """Return N, for which trace(N M(x)) is the derivative of the log determinant towards x."""
        own = factor.inverse[:, -self.rank :]
        return own.mT @ own

    def curvature(self, factor: Factor, information: Array) -> Array:
        """Return minus the Hessian, in the designs' weights, of the mean log determinant."""
        # The block of the nuisance parameters cancels, and those beside it count twice.
        counts = np.sqrt(np.where(np.arange(self.size) < self.size - self.rank, 2.0, 1.0))
        total = np.zeros((len(information),) * 2)
        for some in blocks(len(factor.inverse), information[:, 0].size, 1_000_000):
            inverse = factor.inverse[some]
            parts = inverse[:, -self.rank :] @ information[:, some] @ inverse.mT * counts
            parts = (parts * np.sqrt(self.atoms.weights[some])[:, None, None]).reshape(
                len(parts), -1
            )
            total += parts @ parts.T
        return total

    def standard_errors(self, factor: Factor, runs: int) -> list[StandardError]:
        spread = factor.inverse[:, -self.rank :, -self.rank :] @ self._gradients
        errors = np.sqrt((spread**2).sum(axis=1) / runs).T

        def quantiles(x: Array, *shares: float) -> list[float]:
            return np.quantile(
                x, shares, weights=self.atoms.weights, method="inverted_cdf"
            ).tolist()

        return [
            StandardError(
                self.model.name, name, *quantiles(value, 0.5), *quantiles(error, 0.5, 0.1, 0.9)
            )
            for name, value, error in zip(self.targets, self.values, errors, strict=True)
        ]


def _product(tangents: Array, matrices: Array) -> Array:
    """Return tangents @ matrices with the atoms last, where NumPy loops over them quickly."""
    return np.einsum(
        "dmia,ija->dmja", tangents.transpose(0, 2, 3, 1), matrices.transpose(1, 2, 0).copy()
    )


def _coordinates(
    tangents: Array, gradients: Array, null: Array, model: Model
) -> tuple[Array, Array, list[int]]:
    """Return each atom's basis; for each atom and target, whether no design can estimate it; and
    the indices of the targets that do not follow from those before them."""
    root = np.linalg.qr(tangents, mode="r")
    units = np.linalg.norm(root, axis=1)
    units = np.where(units > 0, units, 1.0)[:, :, None]
    root, gradients = root / units.mT, gradients / units
    gradients = gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-300)
    _, sizes, directions = np.linalg.svd(root)
    hidden = (directions @ gradients) * (sizes < null)[:, :, None]
    lost = (abs(hidden).max(axis=1) > 1e-3) | ~gradients.any(axis=1)
    own: list[int] = []
    for i in range(gradients.shape[2]):
        if np.median(np.linalg.matrix_rank(gradients[:, :, [*own, i]], tol=null[:, 0])) > len(own):
            own.append(i)
    if not own:
        raise problem(model.place, "its targets depend on no parameter that has a prior or atoms.")
    aims, nuisance = np.split(np.linalg.qr(gradients[:, :, own], mode="complete")[0], [len(own)], 2)
    nuisance = _whitened(root, nuisance, null)
    aims = _whitened(root, aims - nuisance @ ((root @ nuisance).mT @ (root @ aims)), 0.0)
    return np.concatenate([nuisance, aims], axis=2) / units, lost, own


def _whitened(root: Array, basis: Array, null: Array | float) -> Array:
    """Return a basis of the same space with unit information. Directions with none become 0."""
    _, sizes, directions = np.linalg.svd(root @ basis, full_matrices=False)
    return basis @ directions.mT * ((sizes >= null) / np.maximum(sizes, 1e-30))[:, None]
