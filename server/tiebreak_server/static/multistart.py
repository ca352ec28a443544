"""The search for each rival's best fit anywhere within its bounds.

A missed minimum inflates the criterion. So the search goes on, with more effort in each
pass, for every atom whose best fit too few fresh starts have found, or for which the last pass
found a better fit or a new one that is nearly as good.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.fitting import Fits, descend
from tiebreak_server.static.inner import INFINITE, InnerProblem, View
from tiebreak_server.static.stopping import Stopping

# Descents in the first pass, shared among the atoms, and the fewest that one atom gets.
_DESCENTS, _FEWEST = 64, 2
# Elements of work (designs x outcomes x atoms x starts) to spend on screening starts, at first.
_SCREENING = 200_000
# The elements of work after which no further pass is begun.
_MOST_WORK = 4_000_000
# The starts screened for each one taken, at most and at first.
_POOL = 64
# The most descents for one atom in one pass.
_MOST_STARTS = 2048
# A fit within this factor of its atom's best is kept, since a change of design could make it best.
_CONTENDING = 3
# A break point has a fit between every two points, and all tie. So many of those are kept, in all.
_TIED, _MOST_TIED = 1.02, 1024
# Fits whose divergences differ by more than this, relatively, are distinct. Where fits are costly,
# they end scattered along a valley, and those in no mixture must differ five times as much.
_COARSE = 0.02
# A fit below this share of the best before is of a new kind, and is passed on at most so often.
_DISCOVERY, _SPREADS = 0.995, 3


def explore(
    inner: InnerProblem,
    view: View,
    weights: Array,
    known: Fits | None,
    hints: Array,
    rng: np.random.Generator,
    passes: int,
) -> Fits:
    """Return the `known` fits, which are already fitted to this design, and others found."""
    count = len(inner.weights)
    atoms = np.arange(count)
    if not inner.box.names:
        found = Fits.starting(atoms, np.empty((0, count)))
        return distinct(inner, view, descend(inner, view, weights, found, Stopping()))
    each = max(_FEWEST, _DESCENTS // count)
    if known is not None:
        # No fit can do better than 0.
        least = known.least(count)
        if not len(atoms := np.flatnonzero(least > _margin(inner, least))):
            return known
    wanted, hits, spent = min(8, max(1, each // 4)), np.zeros(count), 0
    for done in range(8):
        starts = fresh_starts(inner, view, weights, atoms, each, 4**done, hints, rng)
        starts = Fits.joined([starts, informed_starts(inner, known, starts, atoms, each // 2, rng)])
        before = None if known is None else known.least(count)
        found = descend(
            inner, view, weights, starts, Stopping(hasty=not done or inner.costly), before
        )
        every = found if known is None else Fits.joined([known, found])
        every = distinct(inner, view, _shared(inner, view, weights, every, rng))
        if before is not None:
            every = _spread(inner, view, weights, every, before)
        least = every.least(count)
        margin = _margin(inner, least)
        surprised = _surprised(inner, known, every, margin, done)
        hits = np.where(surprised, 0, hits) + _below(found, 1.01 * least + margin)
        unsure = (surprised | (hits < wanted)) & (least > margin) & (done + 1 < passes)
        known, (atoms,) = every, np.nonzero(unsure | (least >= INFINITE))
        spent += len(starts.atoms) * inner.work(view)
        if not len(atoms) or (spent > _MOST_WORK and done):
            break
        # Where there are many atoms, the effort that they share only doubles.
        shared = max(_DESCENTS * 4 ** (done + 1), _FEWEST * count * 2 ** (done + 1))
        shared = min(shared, _MOST_WORK // inner.work(view))
        each = max(_FEWEST, min(4 * each, shared // len(atoms), _MOST_STARTS))
    return every


def _margin(inner: InnerProblem, least: Array) -> Array:
    """Return, for each atom, the change of loss that is too small to matter."""
    return 1e-5 * (least + np.average(least, weights=inner.weights)) + inner.floor


def _spread(inner: InnerProblem, view: View, weights: Array, fits: Fits, before: Array) -> Fits:
    """Start every atom from the fits that were a discovery for others, whose kind it may lack."""
    count = len(before)
    for _ in range(_SPREADS if count > 1 else 0):
        least = fits.least(count)
        (lucky,) = np.nonzero(least < _DISCOVERY * before - _margin(inner, least))
        (atoms,) = np.nonzero(least > _margin(inner, least))
        if not len(lucky) or not len(atoms):
            break
        theta = fits.theta[:, np.searchsorted(fits.atoms, lucky[:32])]
        ranks = inner.table(view, weights, atoms, theta).argsort(axis=0)
        picked = ranks[sorted({0, len(ranks) // 2})].ravel()
        starts = Fits.starting(np.resize(atoms, len(picked)), theta[:, picked])
        found = descend(inner, view, weights, starts, Stopping(hasty=True), least)
        fits, before = distinct(inner, view, Fits.joined([fits, found])), least
    return fits


def _surprised(inner: InnerProblem, old: Fits | None, new: Fits, margin: Array, done: int) -> Array:
    """Return, for each atom, whether the last pass gives cause to doubt its best fit."""
    if old is None:
        return np.zeros(len(margin), dtype=bool)
    before, least = old.least(len(margin)), new.least(len(margin))
    # Where some atoms were misled, others that seem settled may be too.
    misled = inner.weights @ (before - least) > 3 * inner.weights @ margin
    # A flat valley yields new fits without end, so these count only in early passes.
    close = (1.05 * least - margin) * (done < 2 - inner.costly)
    return misled | (least < before - margin) | (_below(new, close) > _below(old, close))


def _below(fits: Fits, levels: Array) -> Array:
    """Count each atom's fits whose loss is below its level."""
    return np.bincount(fits.atoms, fits.loss < levels[fits.atoms], len(levels))


def informed_starts(
    inner: InnerProblem,
    known: Fits | None,
    fresh: Fits,
    atoms: Array,
    each: int,
    rng: np.random.Generator,
) -> Fits:
    """Return starts from what is known: at first the truth's namesakes, and later other fits."""
    box = inner.box
    if known is None:
        namesakes = inner.namesakes[:, atoms]
        theta = np.where(np.isnan(namesakes) | box.whole, fresh.theta[:, -len(atoms) :], namesakes)
        return Fits.starting(atoms, theta.clip(box.low, box.high))
    if each > 1:
        return _neighbours(inner, known, atoms, each, rng)
    # Atoms tend to share their kinds of fit, so another's may be one that this atom has not met.
    return Fits.starting(atoms, known.theta[:, rng.integers(len(known.atoms), size=len(atoms))])


def _neighbours(
    inner: InnerProblem, known: Fits, atoms: Array, each: int, rng: np.random.Generator
) -> Fits:
    """Return starts around and between the `known` fits, where a rugged loss has more minima."""
    owners = np.tile(atoms, each)
    first, last = (np.searchsorted(known.atoms, owners, side) for side in ("left", "right"))
    one, other = (known.theta[:, rng.integers(first, last)] for _ in range(2))
    size = 10 ** rng.uniform(-2.5, 0, len(owners))
    theta = one + rng.uniform(-0.3, 0.7, len(owners)) * (other - one)
    theta *= np.exp(size * rng.standard_normal(theta.shape))
    box = inner.box
    return Fits.starting(owners, np.where(box.whole, one, theta).clip(box.low, box.high))


def fresh_starts(
    inner: InnerProblem,
    view: View,
    weights: Array,
    atoms: Array,
    each: int,
    effort: int,
    hints: Array,
    rng: np.random.Generator,
) -> Fits:
    """Return `each` starts for each atom, the later half of them the best of many."""
    box, half = inner.box, each // 2
    size = effort * _SCREENING // (view.width * len(atoms))
    size = max(min(size, _POOL * effort * half, 32_768), 16, 2 * half)
    owners = np.concatenate([np.tile(atoms, each - half), rng.choice(atoms, size)])
    blind, pool = np.split(box.starts(inner.namesakes[:, owners], hints, rng), [-size], axis=1)
    ranked = np.argpartition(inner.table(view, weights, atoms, pool), half - 1, axis=0)[:half]
    theta = np.hstack([blind, pool[:, ranked.ravel()]])
    return Fits.starting(np.resize(atoms, theta.shape[1]), theta)


def _shared(
    inner: InnerProblem, view: View, weights: Array, fits: Fits, rng: np.random.Generator
) -> Fits:
    """Try the atoms' best fits on each other, and follow up those that promise more."""
    count = len(inner.weights)
    if count == 1:
        return fits
    least = fits.least(count)
    (leaders,) = np.nonzero(fits.loss == least[fits.atoms])
    size = int(np.clip(_SCREENING // (view.width * count), 16, 32))
    peers = fits.take(rng.permutation(leaders)[:size])
    table = inner.table(view, weights, np.arange(count), peers.theta)
    (atoms,) = np.nonzero(table.min(axis=0) < 0.999 * least - inner.floor)
    if not len(atoms):
        return fits
    starts = Fits.starting(atoms, peers.theta[:, table.argmin(axis=0)[atoms]])
    return Fits.joined([fits, descend(inner, view, weights, starts, Stopping())])


def distinct(inner: InnerProblem, view: View, fits: Fits, resolution: float = 3e-3) -> Fits:
    """Keep each atom's best fit, and the different ones that are in its mixture or could join it.

    The result is ordered by atom and then by loss, and each atom's shares sum to 1.
    """
    count = len(inner.weights)
    fits = fits.take(np.lexsort((fits.loss, fits.atoms)))
    if len(fits.atoms) > count:
        least = fits.least(count)[fits.atoms]
        close = (fits.loss < _CONTENDING * least) & (least > inner.floor[fits.atoms])
        wanted = (close | (fits.share > 0)) & (fits.loss < INFINITE)
        fits = fits.take(wanted | _firsts(fits.atoms))
    if len(fits.atoms) == count:
        return fits._replace(share=np.ones(count))
    divergences = inner.divergences(view, fits.atoms, fits.theta)
    fits = _unrepeated(
        fits,
        divergences,
        np.where(inner.costly & (fits.share < 1e-6), 5 * _COARSE, min(resolution, _COARSE)),
    )
    rank = np.arange(len(fits.atoms)) - np.searchsorted(fits.atoms, fits.atoms)
    tied = (fits.loss < _TIED * fits.least(count)[fits.atoms]) & (rank < _MOST_TIED // count)
    fits = fits.take((rank < max(6, 128 // count)) | (fits.share > 1e-6) | tied)
    share = fits.share + 1e-100 * _firsts(fits.atoms)
    return fits._replace(share=share / np.bincount(fits.atoms, share)[fits.atoms])


def _firsts(atoms: Array) -> Array:
    return np.concatenate([[True], atoms[1:] != atoms[:-1]])


def _unrepeated(fits: Fits, divergences: Array, resolution: Array) -> Fits:
    """Fold each fit into the best one of its atom that has nearly the same divergences."""
    profiles = np.sqrt(abs(divergences))
    share, kept = fits.share.copy(), []
    left = np.arange(len(share))
    while len(left):
        first = _firsts(fits.atoms[left])
        leader = left[first][first.cumsum() - 1]
        own, theirs = profiles[:, left], profiles[:, leader]
        allowed = resolution[left] * (theirs + np.sqrt(abs(fits.loss[leader])))
        same = ~(abs(own - theirs) > allowed).any(axis=0)
        np.add.at(share, leader[same & ~first], share[left[same & ~first]])
        kept.append(left[first])
        left = left[~same]
    return fits._replace(share=share).take(np.sort(np.concatenate(kept)))
