"""Choose the quickest divergence that is right for a truth and a family of rivals."""

from collections.abc import Callable

import numpy as np

from tiebreak_server.modeling import continuous, discrete
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.static.divergence import (
    BINOMIALS,
    Beta,
    Binomial,
    Divergence,
    Gamma,
    Gaussian,
    HalfNormal,
    NegBinomial,
    Poisson,
    Quadrature,
    SameFamily,
    varies,
)
from tiebreak_server.static.overdispersed import FreeBetaBinomial, FreeNegBinomial

_SAME_FAMILY: dict[type[Distribution], type[SameFamily]] = {
    continuous.Gamma: Gamma,
    continuous.Exponential: Gamma,
    continuous.Beta: Beta,
    continuous.HalfNormal: HalfNormal,
}


def has_closed_form(truth: type[Distribution], rival: type[Distribution]) -> bool:
    """Return whether every rival of this family can be fitted without quadrature."""
    same = rival in _SAME_FAMILY and _SAME_FAMILY[rival] is _SAME_FAMILY.get(truth)
    return same or rival in (continuous.Normal, continuous.LogNormal, discrete.Poisson, *BINOMIALS)


def divergence_from(
    truth: Distribution, family: type[Distribution], example: Callable[[], Distribution]
) -> Divergence:
    """Prepare `truth` for rivals of `family`.

    `example` returns such a rival with several variants, to show which arguments are fixed.
    Families are matched exactly, since a subclass may have another density.
    """
    if family in (continuous.Normal, continuous.LogNormal):
        return Gaussian(truth, family)
    if family is discrete.Poisson:
        return Poisson(truth)
    if family in BINOMIALS:
        return Binomial(truth, np.asarray(example().support()[1]))
    if family is type(truth) is discrete.NegBinomial:
        size = example().arguments[1]
        if not varies(size) and np.all(size == truth.arguments[1]):
            return NegBinomial(truth)
    if family is discrete.NegBinomial:
        return FreeNegBinomial(truth)
    if family is discrete.BetaBinomial:
        return FreeBetaBinomial(truth, np.asarray(example().support()[1]))
    return (
        _SAME_FAMILY[family](truth) if has_closed_form(type(truth), family) else Quadrature(truth)
    )
