"""Explain a comparison that contributes nothing, and find the bound that would mend it."""

import copy
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.fitting import Fits, descend
from tiebreak_server.static.inner import InnerProblem, View
from tiebreak_server.static.multistart import fresh_starts, informed_starts
from tiebreak_server.static.stopping import Stopping

if TYPE_CHECKING:
    from tiebreak_server.static.bkl import Discrimination


def explain(
    criterion: "Discrimination", idle: Collection[Pair], negligible: float
) -> dict[Pair, str]:
    """Return a note for each `idle` pair. A weighted divergence below `negligible` counts as 0."""
    if not idle:
        return {}
    sample = criterion.sample[:: 1 + len(criterion.sample) // 40]
    points = criterion.at(criterion.region.designs(sample))
    weights = np.full(len(sample), 1 / len(sample))
    notes = {}
    for inner, view in zip(criterion.inner_problems, points.views, strict=True):
        spans = {p: span for p, span in zip(inner.pairs, inner.spans, strict=True) if p in idle}
        if not spans:
            continue
        # A few atoms tell as much as all.
        chosen = {
            p: np.arange(s.start, s.stop, 1 + (s.stop - s.start) // 8) for p, s in spans.items()
        }
        atoms = np.concatenate(list(chosen.values()))
        fits = _best_fits(criterion, inner, view, weights, atoms)
        for pair, own in chosen.items():
            zero = negligible / pair.weight + 100 * inner.floor[own].mean()
            notes[pair] = _note(inner, view, pair, fits.take(np.isin(fits.atoms, own)), zero)
    return notes


def _best_fits(
    criterion: "Discrimination", inner: InnerProblem, view: View, weights: Array, atoms: Array
) -> Fits:
    starts = fresh_starts(inner, view, weights, atoms, 6, 1, criterion.hints, criterion.rng)
    starts = Fits.joined([starts, informed_starts(inner, None, starts, atoms, 1, criterion.rng)])
    fits = descend(inner, view, weights, starts, Stopping(hasty=True))
    fits = fits.take(np.lexsort((fits.loss, fits.atoms)))
    return descend(
        inner, view, weights, fits.take(np.searchsorted(fits.atoms, atoms)), Stopping(1e-4, 60)
    )


def _note(inner: InnerProblem, view: View, pair: Pair, fits: Fits, zero: float) -> str:
    truth, rival = pair.truth.name, pair.rival.name
    if np.median(fits.loss) > zero:
        return (
            f"{rival} can match {truth} at these points, though not everywhere. To separate them "
            "too, give this comparison more weight under [static]."
        )
    cause = f"{rival} contains {truth}, so no design can rule out {rival} when {truth} is true."
    for index, low, high in _proposals(inner, pair, fits.theta):
        if _mends(inner, view, fits, index, low, high):
            name = inner.box.names[index]
            ends = ", ".join(
                f"{end:.6g}" if abs(end) < 1e99 else f"{end * np.inf}" for end in (low, high)
            )
            return (
                f"{cause} Bound {name} away from the value that matches, by the least amount that "
                f"would matter to you: for example, bounds.{name} = [{ends}] in [models.{rival}]."
            )
    extra = " and ".join(_extra(inner, pair)) or rival
    return f"{cause} Make the models differ, or bound {extra} to exclude what matches {truth}."


def _extra(inner: InnerProblem, pair: Pair) -> list[str]:
    return [
        name
        for name in inner.box.names
        if name in inner.rival.parameters and name not in pair.truth.parameters
    ]


def _proposals(inner: InnerProblem, pair: Pair, theta: Array) -> list[tuple[int, float, float]]:
    """Return ranges of single parameters that exclude the fits in `theta`, the most apt first."""
    box = inner.box
    # The proposed bound must not depend on the seed of the solve.
    own = box.own_values(512, np.random.default_rng(0))
    ranked = []
    for i, name in enumerate(box.names):
        if name not in pair.rival.parameters:
            continue
        low, high = box.low[i, 0], box.high[i, 0]
        least, most = np.quantile(theta[i], [0.1, 0.9])
        typical = float(np.median(own[i]))
        for side, edge in ((1, most), (-1, least)):
            end = _clear_of(edge, side, own[i], name in pair.rival.section.atoms)
            if low < end < high:
                apt = (name in pair.truth.parameters, most - least > 1e-3 * abs(end - edge))
                ends = (end, high) if side > 0 else (low, end)
                # Bounding a parameter that just follows the truth's would only shut out some atoms.
                if not (all(apt) and _extra(inner, pair)):
                    ranked.append((apt, side * (typical - edge) < 0, (i, ends[0], ends[1])))
    return [proposal for *_, proposal in sorted(ranked)]


def _clear_of(edge: float, side: int, own: Array, listed: bool) -> float:
    """Return a round number on one `side` of `edge`: the nearest of the model's `own` values."""
    beyond = side * (own - edge)
    beyond = beyond[beyond > 1e-4 * (abs(own).max() + abs(edge))]
    if listed and len(beyond):
        return float(f"{edge + side * beyond.min():.6g}") + 0.0
    step = np.quantile(beyond, 0.1) if len(beyond) else 0.1 * (abs(edge) if abs(edge) > 1e-6 else 1)
    end = float(edge + side * step)
    return round(end, 1 - int(np.floor(np.log10(min(step, abs(end) or step)))))


def _mends(
    inner: InnerProblem, view: View, fits: Fits, index: int, low: float, high: float
) -> bool:
    bounded = copy.copy(inner)
    bounded.box = box = copy.copy(inner.box)
    box.low, box.high = box.low.copy(), box.high.copy()
    box.low[index], box.high[index] = low, high
    starts = Fits.starting(fits.atoms, fits.theta.clip(box.low, box.high))
    weights = np.full(view.size, 1 / view.size)
    found = descend(bounded, view, weights, starts, Stopping(1e-4, 40))
    return bool(
        np.median(found.loss) > max(10 * fits.loss.max(), 100 * inner.floor[fits.atoms].mean())
    )
