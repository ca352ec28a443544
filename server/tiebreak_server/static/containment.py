"""Explain a comparison that contributes nothing, and find the bound that would mend it."""

import copy
from collections.abc import Collection

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.contest import Contest, View
from tiebreak_server.static.criterion import Criterion
from tiebreak_server.static.fitting import Fits, descend


def explain(criterion: Criterion, idle: Collection[Pair], negligible: float) -> dict[Pair, str]:
    """Return a note for each `idle` pair. A weighted divergence below `negligible` counts as 0."""
    if not idle:
        return {}
    sample = criterion.sample[:: 1 + len(criterion.sample) // 40]
    sites = criterion.at(criterion.space.from_unit(sample))
    weights = np.full(len(sample), 1 / len(sample))
    notes = {}
    for contest, view in zip(criterion.contests, sites.views, strict=True):
        if not any(pair in idle for pair in contest.pairs):
            continue
        fits = criterion.explore_one(contest, view, sites.designs, weights, None, passes=2)
        fits = descend(contest, view, weights, fits, iterations=100, tolerance=1e-8)
        for pair, span in zip(contest.pairs, contest.spans, strict=True):
            if pair in idle:
                own = fits.take(np.searchsorted(fits.atoms, np.arange(span.start, span.stop)))
                zero = negligible + 100 * contest.weights[span] @ contest.floor[span]
                notes[pair] = _note(contest, view, pair, own, zero)
    return notes


def _note(contest: Contest, view: View, pair: Pair, fits: Fits, zero: float) -> str:
    truth, rival = pair.truth.name, pair.rival.name
    if contest.weights[fits.atoms] @ fits.loss > zero:
        return (
            f"{rival} can match {truth} at these points, though not everywhere. To separate them "
            "too, give this comparison more weight under [static]."
        )
    cause = f"{rival} contains {truth}, so no design can rule out {rival} when {truth} is true."
    for index, low, high in _proposals(contest, pair, fits.theta):
        if _mends(contest, view, fits, index, low, high, zero):
            name = contest.box.names[index]
            ends = ", ".join(
                f"{end:.6g}" if abs(end) < 1e99 else f"{end * np.inf}" for end in (low, high)
            )
            return (
                f"{cause} Bound {name} away from the value that matches, by the least amount that "
                f"would matter to you: for example, bounds.{name} = [{ends}] in [models.{rival}]."
            )
    return f"{cause} Make the models differ, or bound {rival} to exclude what matches {truth}."


def _proposals(contest: Contest, pair: Pair, theta: Array) -> list[tuple[int, float, float]]:
    """Return ranges of single parameters that exclude the fits in `theta`, the most apt first."""
    box = contest.box
    # The proposed bound must not depend on the seed of the solve.
    own = box.own_values(512, np.random.default_rng(0))
    ranked = []
    for i, name in enumerate(box.names):
        low, high = box.low[i, 0], box.high[i, 0]
        least, most = np.quantile(theta[i], [0.1, 0.9])
        typical = float(np.median(own[i]))
        for side, edge in ((1, most), (-1, least)):
            end = _clear_of(edge, side, own[i], name in pair.rival.section.atoms)
            if low < end < high:
                apt = (name in pair.truth.parameters, most - least > 1e-3 * abs(end - edge))
                ends = (end, high) if side > 0 else (low, end)
                ranked.append((apt, side * (typical - edge) < 0, (i, *ends)))
    return [proposal for *_, proposal in sorted(ranked)]


def _clear_of(edge: float, side: int, own: Array, listed: bool) -> float:
    """Return a round number on one `side` of `edge`: the nearest of the model's `own` values."""
    beyond = side * (own - edge)
    beyond = beyond[beyond > 1e-4 * (abs(own).max() + abs(edge))]
    if listed and len(beyond):
        return float(f"{edge + side * beyond.min():.6g}") + 0.0
    step = np.quantile(beyond, 0.1) if len(beyond) else 0.1 * (abs(edge) if abs(edge) > 1e-6 else 1)
    return round(float(edge + side * step), 1 - int(np.floor(np.log10(step))))


def _mends(
    contest: Contest, view: View, fits: Fits, index: int, low: float, high: float, zero: float
) -> bool:
    bounded = copy.copy(contest)
    bounded.box = box = copy.copy(contest.box)
    box.low, box.high = box.low.copy(), box.high.copy()
    box.low[index], box.high[index] = low, high
    starts = Fits.starting(fits.atoms, fits.theta.clip(box.low, box.high))
    weights = np.full(view.size, 1 / view.size)
    found = descend(bounded, view, weights, starts, iterations=40, tolerance=1e-4)
    return bool(contest.weights[found.atoms] @ found.loss > zero)
