"""Choose the quickest divergence that is right for a truth and a family of rivals.

Families are matched exactly, since a subclass may have another density.
"""

from collections.abc import Callable

import numpy as np

from tiebreak_server.modeling import continuous, discrete
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.static import divergence as closed
from tiebreak_server.static.cells import Cells, CensoredGaussian
from tiebreak_server.static.divergence import BINOMIALS, Divergence, Quadrature, Scores, varies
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
        return Cells(truth)
    if has_closed_form(family, family):
        return divergence_from(truth, family, example)
    return Scores(truth)
