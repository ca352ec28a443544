"""BKL_r near one design: its second-order expansion in the weights, and a bundle for its kinks.

For one fit, the least divergence is concave in the weights. Its gradient is the divergence at each
point, and its Hessian is -G H^-1 G', where G holds the points' gradients in the rival's parameters
and H is the fit's own Hessian. An atom with several fits takes the least of them.

Where a rival jumps to another fit or meets a bound, no quadratic describes the criterion. As in a
bundle method, the fit from beyond the kink is kept. It bounds the criterion for all weights, so it
marks the kink for later steps, and it may join the mixture that gives the efficiency bound.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.criterion import Bundle, DesignPoints
from tiebreak_server.static.fitting import Fits, difference_steps, eliminate, gram, restricted
from tiebreak_server.static.inner import InnerProblem, View
from tiebreak_server.static.weights import Quadratic

# The fits of every inner problem, in order.
Rivals = list[Fits]
# For each inner problem: the most atoms that one failed step adds, and the most unused fits kept.
_ADDED, _KEPT = 24, 96
# A cut this many times the criterion is as good as infinite, and keeps the programme well scaled.
_STEEPEST = 1e8
# Enough of the residual curvature to keep a singular Hessian from freezing the weights.
_RESIDUAL_SHARE = 0.02


def pooled(first: Rivals, second: Rivals) -> Rivals:
    """Return the fits of both, with the mixtures of the first."""
    pairs = zip(first, second, strict=True)
    return [
        Fits.joined([a, b._replace(share=0 * b.share)]) if len(b.atoms) else a for a, b in pairs
    ]


class RivalBundle(Bundle):
    def __init__(self, inner_problems: Sequence[InnerProblem]) -> None:
        self.inner_problems = inner_problems
        # Each share here is a part of the whole mixture. The search's own fits divide the rest.
        self.fits = [
            Fits.starting(np.empty(0, int), np.empty((len(inner.box.names), 0)))
            for inner in inner_problems
        ]

    def value(self, dual: Rivals) -> float:
        pairs = zip(self.inner_problems, dual, strict=True)
        return float(sum(p.weights[fits.atoms] @ (fits.share * fits.loss) for p, fits in pairs))

    def bounded(self, model: Quadratic, points: DesignPoints) -> Quadratic:
        if not any(len(fits.atoms) for fits in self.fits):
            return model
        each = zip(self.inner_problems, points.views, self.fits, strict=True)
        found = [inner.divergences(view, fits.atoms, fits.theta) for inner, view, fits in each]
        cuts, owners = _cuts(self.inner_problems, self.fits, found, model.scale)
        cuts, owners = np.hstack([model.cuts, cuts]), np.concatenate([model.owners, owners])
        return replace(model, cuts=cuts, owners=owners)

    def add(self, points: DesignPoints, weights: Array, old: Rivals, new: Rivals) -> None:
        """Keep the `new` fits of the atoms that gained most over their `old` ones at a design."""
        for i, (inner, view) in enumerate(zip(self.inner_problems, points.views, strict=True)):
            count = len(inner.weights)
            held = weights @ inner.divergences(view, old[i].atoms, old[i].theta)
            gains = inner.weights * (old[i]._replace(loss=held).least(count) - new[i].least(count))
            atoms = np.argsort(-gains)[: min(_ADDED, (gains > 0.01 * gains.max()).sum())]
            added = new[i].take(np.searchsorted(new[i].atoms, atoms))
            fits = Fits.joined([added._replace(share=0 * added.share), self.fits[i]])
            self.fits[i] = fits.take((np.arange(len(fits.atoms)) < _KEPT) | (fits.share > 0))

    def starts(self, dual: Rivals, shares: Array) -> Rivals:
        both = _with_shares([*dual, *self.fits], shares)
        self.fits = both[len(dual) :]
        return pooled(both[: len(dual)], [fits.take(fits.share > 0) for fits in self.fits])

    def mixed(self, dual: Rivals) -> Rivals:
        mixture = []
        for own, kept in zip(dual, self.fits, strict=True):
            if kept.share.any():
                taken = np.bincount(kept.atoms, kept.share, own.atoms[-1] + 1)
                own = own._replace(share=own.share * np.maximum(1 - taken, 0)[own.atoms])
                own = Fits.joined([own, kept.take(kept.share > 0)])
            mixture.append(own)
        return mixture


def _with_shares(rivals: Rivals, shares: Array) -> Rivals:
    parts = np.split(shares, np.cumsum([len(fits.atoms) for fits in rivals])[:-1])
    return [fits._replace(share=part) for fits, part in zip(rivals, parts, strict=True)]


def expansion(
    problems: Sequence[InnerProblem],
    points: DesignPoints,
    weights: Array,
    rivals: Rivals,
    scale: float,
) -> Quadratic:
    each = zip(problems, points.views, rivals, strict=True)
    parts = [_derivatives(inner, view, weights, fits) for inner, view, fits in each]
    cuts, owners = _cuts(problems, rivals, [part[0] for part in parts], scale)
    return Quadratic(weights, scale, cuts, owners, np.sum([p[1] for p in parts], axis=0) / scale)


def _cuts(
    problems: Sequence[InnerProblem], rivals: Rivals, divergences: list[Array], scale: float
) -> tuple[Array, Array]:
    cuts, owners, first = [], [], 0
    for inner, fits, found in zip(problems, rivals, divergences, strict=True):
        cuts.append(found * (inner.weights[fits.atoms] / scale))
        owners.append(fits.atoms + first)
        first += len(inner.weights)
    return np.fmin(np.hstack(cuts), _STEEPEST), np.concatenate(owners)


def _derivatives(
    inner: InnerProblem, view: View, weights: Array, fits: Fits
) -> tuple[Array, Array]:
    """Return the divergences, (points, fits), and the sum of G H^-1 G' over the mixtures."""
    box = inner.box
    divergences, curvature = np.empty((view.size, len(fits.atoms))), np.zeros((view.size,) * 2)
    steps = difference_steps(inner, fits.theta, fits.reach)
    importance = inner.weights[fits.atoms] * fits.share
    for block, found, tangents in inner.differences(view, weights, fits.atoms, fits.theta, steps):
        divergences[:, block] = found[:, 0]
        tangents = _finite(tangents)
        slopes = found[:, 1:] - found[:, :1] - (tangents * tangents).sum(axis=1) / 2
        hessian = gram(tangents, weights)
        slopes, diagonal = _finite(slopes), np.einsum("iin->in", hessian)
        theta = fits.theta[:, block]
        downhill = np.einsum("k,kin->in", weights, slopes) * steps[:, block] > 0
        room = np.where(downhill, theta - box.low, box.high - theta)
        free = (room > 1e-5 * fits.reach[:, block]) & (diagonal > 0)
        slopes = (slopes * free).transpose(1, 0, 2)
        ridge = (
            1e-11 * diagonal
            + _RESIDUAL_SHARE
            * inner.residual_curvature(theta, fits.loss[block])
            * steps[:, block] ** 2
        )
        moves = _finite(eliminate(restricted(hessian, ridge, free), slopes))
        curvature += np.tensordot(slopes * importance[block], moves, axes=([0, 2], [0, 2]))
    return divergences, (curvature + curvature.T) / 2


def _finite(values: Array) -> Array:
    return values if abs(values.sum()) < 1e60 else np.where(abs(values) < 1e60, values, 0.0)
