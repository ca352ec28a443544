"""Fits from steps that failed, kept as they were.

Where the criterion has a kink, because a rival jumps to another fit or meets a bound, no quadratic
describes it. The fit from beyond the kink bounds the criterion from above for all weights, so it
marks the kink for later steps, and it may join the mixture that gives the efficiency bound.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.criterion import Criterion, Rivals, Sites, pooled
from tiebreak_server.static.fitting import Fits

# For each contest: the most atoms that one failed step adds, and the most unused fits kept.
_ADDED, _KEPT = 24, 96


class Bundle:
    def __init__(self, like: Rivals) -> None:
        # Each share here is a part of the whole mixture. The search's own fits divide the rest.
        self.fits = [fits.take(slice(0)) for fits in like]

    @property
    def size(self) -> int:
        return sum(len(fits.atoms) for fits in self.fits)

    def add(
        self, criterion: Criterion, sites: Sites, weights: Array, old: Rivals, new: Rivals
    ) -> None:
        """Keep the `new` fits of the atoms that gained most over their `old` ones at a design."""
        for i, (contest, view) in enumerate(zip(criterion.contests, sites.views, strict=True)):
            count = len(contest.weights)
            held = weights @ contest.divergences(view, old[i].atoms, old[i].theta)
            gains = contest.weights * (
                old[i]._replace(loss=held).least(count) - new[i].least(count)
            )
            atoms = np.argsort(-gains)[: min(_ADDED, (gains > 0.01 * gains.max()).sum())]
            added = new[i].take(np.searchsorted(new[i].atoms, atoms))
            fits = Fits.joined([added._replace(share=0 * added.share), self.fits[i]])
            self.fits[i] = fits.take((np.arange(len(fits.atoms)) < _KEPT) | (fits.share > 0))

    def starts(self, rivals: Rivals, shares: Array) -> Rivals:
        """Take the `shares` of `rivals` and then of the bundle. Return the fits to follow."""
        both = [*rivals, *self.fits]
        parts = np.split(shares, np.cumsum([len(fits.atoms) for fits in both])[:-1])
        both = [fits._replace(share=part) for fits, part in zip(both, parts, strict=True)]
        self.fits = both[len(rivals) :]
        return pooled(both[: len(rivals)], [fits.take(fits.share > 0) for fits in self.fits])

    def mixed(self, rivals: Rivals) -> Rivals:
        """Return `rivals` together with the bundle's fits that have a share."""
        mixture = []
        for own, kept in zip(rivals, self.fits, strict=True):
            if kept.share.any():
                taken = np.bincount(kept.atoms, kept.share, own.atoms[-1] + 1)
                own = own._replace(share=own.share * np.maximum(1 - taken, 0)[own.atoms])
                own = Fits.joined([own, kept.take(kept.share > 0)])
            mixture.append(own)
        return mixture
