"""Readings as marks on a figure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tiebreak.results import in_full
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT, Reading, split
from tiebreak_server.modeling.variables import Value
from tiebreak_server.reports.plotting import ACCENT, GREY, INK, Trace, error_bars, plain, trace
from tiebreak_server.reports.scene import Scene

# The most dots of one kind in a figure, and the most pooled shares.
_MOST_DOTS, _MOST_POOLS = 400, 16
# Beyond this many, dots are drawn small and plain.
_FEW = 40
_LOOKS = {
    "readings": ("circle", INK),
    "below the limit": ("triangle-down-open", INK),
    "above the limit": ("triangle-up-open", INK),
    "at other given values": ("circle-open", GREY),
    "held": ("diamond-open", ACCENT),
    "retracted": ("x-thin-open", GREY),
}
_STROKE = {"type": "constant", "value": 0.36, "width": 0, "thickness": 1}
_SIDES = {EXACT: "readings", BELOW: "below the limit", ABOVE: "above the limit"}


class Dot(NamedTuple):
    number: int
    # A label, until the figure gives it a position.
    x: Any
    y: float
    kind: str
    # As it was stored; `y` may be a difference.
    reading: Reading

    @property
    def counts(self) -> bool:
        return self.kind not in ("held", "retracted")


def is_binary(scene: Scene, response: str) -> bool:
    return all(model.families[response].name == "bernoulli" for model in scene.experiment.models)


def dot(
    scene: Scene, number: int, x: Value, reading: Reading, comparable: bool = True, point: int = 0
) -> Dot:
    side, y = split(reading)
    record = scene.state.record
    status = record.status(number)
    if status != "retracted" and point in record.held_points.get(number, ()):
        status = "held"
    if status in ("held", "retracted"):
        return Dot(number, x, y, status, reading)
    return Dot(number, x, y, _SIDES[side] if comparable else "at other given values", reading)


def reading_traces(
    dots: Sequence[Dot], binary: bool, span: tuple[float, float], wide: bool = False, run: int = 1
) -> list[Trace]:
    """`span` is the range of the axis. `wide` draws a reading with a stroke across its column.
    A `run` of so many points is never cut short."""
    traces = []
    for kind, (symbol, colour) in _LOOKS.items():
        chosen = [d for d in dots if d.kind == kind]
        if chosen and binary and kind == "readings":
            traces.append(_shares(chosen))
        elif chosen:
            shown = chosen[-max(_MOST_DOTS, run) :]
            y = np.clip([d.y for d in shown], *span)
            name = kind if shown == chosen else f"latest {len(shown)} {kind}"
            name += ", off scale" * any(d.y != edge for d, edge in zip(shown, y, strict=True))
            look: dict[str, Any] = {
                "marker": {
                    "symbol": symbol,
                    "color": colour,
                    "size": 8 if len(shown) <= _FEW else 4,
                },
                "text": [f"reading {d.number}: {plain(in_full(d.reading))}" for d in shown],
                "hoverinfo": "text",
                "cliponaxis": False,
            }
            if wide and len(shown) <= _FEW:
                look["error_x"] = {**_STROKE, "color": colour}
            traces.append(trace(name, [d.x for d in shown], y, "markers", **look))
    return traces


def _shares(dots: Sequence[Dot]) -> Trace:
    """Zeros and ones say little one by one, so pool them by setting, or by neighbouring ones."""
    x, y = np.array([d.x for d in dots]), np.array([d.y for d in dots])
    levels, pool, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(levels) > _MOST_POOLS:
        middles = (np.cumsum(counts) - counts / 2) / len(dots)
        pool = np.unique((middles * _MOST_POOLS).astype(int), return_inverse=True)[1][pool]
        counts = np.bincount(pool)
        levels = np.bincount(pool, x) / counts
    ones = np.bincount(pool, y)
    share = ones / counts
    # Wilson's 95% interval. For fewer than 3 readings it spans the figure, and is left out.
    z2 = 1.96**2
    centre = (ones + z2 / 2) / (counts + z2)
    half = np.sqrt(z2 * (ones * (1 - share) + z2 / 4)) / (counts + z2)
    half = np.where(counts < 3, np.nan, half)
    return trace(
        "share of readings",
        levels.tolist(),
        share,
        "markers",
        marker={"color": INK, "size": (5 + 6 * np.sqrt(counts / counts.max())).tolist()},
        error_y=error_bars(share, centre - half, centre + half, INK),
        text=[f"{k:g} of {n}" for k, n in zip(ones, counts, strict=True)],
    )
