"""Choose the quickest divergence that is right for a truth and a family of rivals.

Families are matched exactly, since a subclass may have another density.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from tiebreak_server.modeling import continuous, discrete, lifetimes
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.static import divergence as closed
from tiebreak_server.static.cells import Cells, CensoredGaussian
from tiebreak_server.static.divergence import (
    BINOMIALS,
    Divergence,
    Quadrature,
    Scores,
    base,
    change,
    varies,
)
from tiebreak_server.static.overdispersed import FreeBetaBinomial, FreeNegBinomial
from tiebreak_server.static.quadrature import is_smooth

Family = type[Distribution]
# Returns a rival with several variants, to show which arguments are fixed.
Example = Callable[[], Distribution]

_GAUSSIANS = (continuous.Normal, continuous.LogNormal)
_SAME_FAMILY: dict[Family, type[closed.SameFamily]] = {
    continuous.Gamma: closed.Gamma,
    continuous.Exponential: closed.Gamma,
    continuous.Beta: closed.Beta,
    continuous.HalfNormal: closed.HalfNormal,
    lifetimes.InverseGaussian: closed.InverseGaussian,
    continuous.Laplace: closed.Laplace,
    continuous.LogLaplace: closed.Laplace,
}


def has_closed_form(truth: Family, rival: Family) -> bool:
    """Return whether every rival of this family can be fitted without quadrature."""
    same = rival in _SAME_FAMILY and _SAME_FAMILY[rival] is _SAME_FAMILY.get(truth)
    same = same and truth.axis is rival.axis
    return same or rival in (*_GAUSSIANS, discrete.Poisson, *BINOMIALS)


def _limited(truth: Distribution) -> tuple[bool, bool]:
    """Return whether readings are rounded, and whether they have a limit."""
    if (own := truth.instrument) is None:
        return False, False
    return bool(own.resolution), (own.below, own.above) != (None, None)


def divergence_from(truth: Distribution, family: Family, example: Example) -> Divergence:
    """Prepare `truth` for rivals of `family`."""
    rounded, censored = _limited(truth)
    if censored and not rounded and family is type(truth) and family in _GAUSSIANS:
        return CensoredGaussian(truth)
    if rounded or censored or not (is_smooth(family) or has_closed_form(type(truth), family)):
        return Cells(truth)
    if family in _GAUSSIANS:
        return closed.Gaussian(truth, family)
    if family is discrete.Poisson:
        return closed.Poisson(truth)
    if family in BINOMIALS:
        return closed.Binomial(truth, np.asarray(example().support()[1]))
    if family is discrete.NegBinomial:
        size = example().arguments[1]
        if type(truth) is family and not varies(size) and np.all(size == truth.arguments[1]):
            return closed.NegBinomial(truth)
        return FreeNegBinomial(truth)
    if family is discrete.BetaBinomial:
        return FreeBetaBinomial(truth, np.asarray(example().support()[1]))
    if has_closed_form(type(truth), family):
        return _SAME_FAMILY[family](truth)
    return Quadrature(truth)


def information_at(truth: Distribution, family: Family, example: Example) -> Divergence:
    """Return a divergence whose tangents give the exact Fisher information at `truth`."""
    if any(_limited(truth)) or not (is_smooth(family) or has_closed_form(family, family)):
        return ChainRule(Cells(truth))
    if has_closed_form(family, family):
        return divergence_from(truth, family, example)
    return ChainRule(Scores(truth))


class ChainRule(Divergence):
    """Finds the information in a family's few arguments, which many parameters then share."""

    def __init__(self, direct: Divergence) -> None:
        self._direct = direct

    def tangents(self, rival: Distribution, weights: Array) -> list[Array]:
        changes = {i: change(x) for i, x in enumerate(rival.arguments) if varies(x)}
        count = len(changes)
        if not count or 2 * count >= rival.shape[-2] - 1:
            return self._direct.tangents(rival, weights)
        # Each argument takes a step up and down, as long as the longest that a variant gave it.
        moved, shares = list(map(base, rival.arguments)), []
        for j, (i, own) in enumerate(changes.items()):
            step = np.fmax.reduce(abs(own), axis=-2, keepdims=True)
            signs = np.eye(2 * count + 1)[1 + j] - np.eye(2 * count + 1)[1 + count + j]
            moved[i] = moved[i] + signs[:, None] * step
            shares.append(np.where(step > 0, own / step, 0.0))
        found = np.nan_to_num(
            self._direct.tangents(rival.unchecked(*moved), weights), posinf=0, neginf=0
        )
        up, down = found[..., :count, :], found[..., count:, :]
        root = np.asarray(np.linalg.qr(np.moveaxis(up - down, (0, 2), (-2, -1)) / 2, mode="r"))
        return [
            reduce(np.add, [root[:, None, :, i, j] * share for j, share in enumerate(shares)])
            for i in range(root.shape[-2])
        ]
