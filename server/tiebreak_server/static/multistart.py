"""The search for each rival's best fit anywhere within its bounds.

A missed minimum inflates the criterion. So the search goes on, with four times the effort in each
pass, for every atom whose best fit has just improved or has been found by too few fresh starts.
"""

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.contest import INFINITE, Contest, View
from tiebreak_server.static.fitting import Fits, descend

# Descents in the first pass, shared among the atoms, and the fewest that one atom gets.
_DESCENTS, _FEWEST = 64, 2
# Elements of work (designs x outcomes x atoms x starts) to spend on screening starts, at first.
_SCREENING = 200_000
# The elements of work after which no further pass is begun.
_MOST_WORK = 4_000_000


def explore(
    contest: Contest,
    view: View,
    weights: Array,
    known: Fits | None,
    hints: Array,
    rng: np.random.Generator,
    passes: int,
) -> Fits:
    """Return the `known` fits, which are already fitted to this design, and others found."""
    count = len(contest.weights)
    atoms = np.arange(count)
    if not contest.box.names:
        found = Fits.starting(atoms, np.empty((0, count)))
        return distinct(contest, view, descend(contest, view, weights, found))
    each = max(_FEWEST, _DESCENTS // count)
    wanted, hits, spent = min(8, max(1, each // 4)), np.zeros(count), 0
    for done in range(8):
        before = None if known is None else known.least(count)
        starts = _starts(contest, view, weights, atoms, each, 4**done, hints, rng)
        found = descend(contest, view, weights, starts, damping=1e-4, rivalled=before)
        known = found if known is None else Fits.joined([known, found])
        known = _shared(contest, view, weights, known, rng)
        least = known.least(count)
        margin = 1e-5 * (least + np.average(least, weights=contest.weights)) + contest.floor
        improved = np.zeros(count, dtype=bool) if before is None else least < before - margin
        hit = found.loss < (1.01 * least + margin)[found.atoms]
        hits = np.where(improved, 0, hits) + np.bincount(found.atoms, hit, count)
        unsure = (improved | (hits < wanted)) & (least > margin) & (done + 1 < passes)
        (atoms,) = np.nonzero(unsure | (least >= INFINITE))
        spent += len(starts.atoms) * view.width
        if not len(atoms) or (spent > _MOST_WORK and done):
            break
        each = max(each, min(4 * each, _MOST_WORK // (view.width * len(atoms))))
    assert known is not None
    return distinct(contest, view, known)


def _starts(
    contest: Contest,
    view: View,
    weights: Array,
    atoms: Array,
    each: int,
    effort: int,
    hints: Array,
    rng: np.random.Generator,
) -> Fits:
    """Return `each` starts for each atom, half of them the best of many, and its namesakes."""
    box, half = contest.box, each // 2
    size = effort * _SCREENING // (view.width * len(atoms))
    size = max(min(size, 512 * effort, 32_768), 16, 2 * half)
    owners = np.concatenate([np.tile(atoms, each - half), rng.choice(atoms, size)])
    blind, pool = np.split(box.starts(contest.namesakes[:, owners], hints, rng), [-size], axis=1)
    ranked = np.argpartition(contest.table(view, weights, atoms, pool), half - 1, axis=0)[:half]
    parts = [blind, pool[:, ranked.ravel()]]
    namesakes = contest.namesakes[:, atoms]
    if effort == 1 and not np.isnan(namesakes).all():
        screened = pool[:, ranked[0]]
        theta = np.where(np.isnan(namesakes) | box.whole, screened, namesakes)
        parts.append(theta.clip(box.low, box.high))
    theta = np.hstack(parts)
    return Fits.starting(np.resize(atoms, theta.shape[1]), theta)


def _shared(
    contest: Contest, view: View, weights: Array, fits: Fits, rng: np.random.Generator
) -> Fits:
    """Try the atoms' best fits on each other, and follow up those that come close."""
    count = len(contest.weights)
    if count == 1:
        return fits
    least = fits.least(count)
    (leaders,) = np.nonzero(fits.loss == least[fits.atoms])
    size = max(16, _SCREENING // (view.width * count))
    peers = fits.take(rng.permutation(leaders)[:size])
    table = contest.table(view, weights, np.arange(count), peers.theta)
    (atoms,) = np.nonzero(table.min(axis=0) < 0.999 * least - contest.floor)
    if not len(atoms):
        return fits
    starts = Fits.starting(atoms, peers.theta[:, table.argmin(axis=0)[atoms]])
    return Fits.joined([fits, descend(contest, view, weights, starts)])


def distinct(contest: Contest, view: View, fits: Fits) -> Fits:
    """Keep each atom's best fit, and the different ones that are in its mixture or could join it.

    The result is ordered by atom and then by loss, and each atom's shares sum to 1.
    """
    count = len(contest.weights)
    fits = fits.take(np.lexsort((fits.loss, fits.atoms)))
    if len(fits.atoms) > count:
        least = fits.least(count)[fits.atoms]
        close = (fits.loss < 3 * least) & (least > contest.floor[fits.atoms])
        wanted = (close | (fits.share > 0)) & (fits.loss < INFINITE)
        fits = fits.take(wanted | _firsts(fits.atoms))
    if len(fits.atoms) == count:
        return fits._replace(share=np.ones(count))
    fits = _unrepeated(fits, contest.divergences(view, fits.atoms, fits.theta))
    rank = np.arange(len(fits.atoms)) - np.searchsorted(fits.atoms, fits.atoms)
    fits = fits.take((rank < max(6, 128 // count)) | (fits.share > 1e-6))
    share = fits.share + 1e-100 * _firsts(fits.atoms)
    return fits._replace(share=share / np.bincount(fits.atoms, share)[fits.atoms])


def _firsts(atoms: Array) -> Array:
    return np.concatenate([[True], atoms[1:] != atoms[:-1]])


def _unrepeated(fits: Fits, divergences: Array) -> Fits:
    """Fold each fit into the best one of its atom that has nearly the same divergences."""
    profiles = np.sqrt(abs(divergences))
    share, kept = fits.share.copy(), []
    left = np.arange(len(share))
    while len(left):
        first = _firsts(fits.atoms[left])
        leader = left[first][first.cumsum() - 1]
        own, theirs = profiles[:, left], profiles[:, leader]
        same = ~(abs(own - theirs) > 0.02 * (theirs + np.sqrt(abs(fits.loss[leader])))).any(axis=0)
        np.add.at(share, leader[same & ~first], share[left[same & ~first]])
        kept.append(left[first])
        left = left[~same]
    return fits._replace(share=share).take(np.sort(np.concatenate(kept)))
