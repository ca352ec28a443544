"""Models' predictions as marks on a figure, and the axes that fit them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiebreak.results import Band
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.variables import Value
from tiebreak_server.reports import plotting
from tiebreak_server.reports.plotting import Style, Trace
from tiebreak_server.reports.readings import Dot

# By model: the mean, and the lower and upper edges of its band, (3, designs).
Curves = Mapping[str, Array]
# A curve that needs more points than this is a blot unless its line is thin.
_DENSE = 250


def curve(band: Band, binary: bool) -> Array:
    """The band of a reading that is 0 or 1 would fill the figure, so take that of its chance."""
    edges = (band.low, band.high) if binary else (band.reading_low, band.reading_high)
    return np.array([band.mean, *edges])


def specks(x: Sequence[Value], curves: Curves, styles: Mapping[str, Style]) -> list[Trace]:
    """Draw curves that change too fast to be joined up, as a point and a bar at each setting."""
    return [
        plotting.trace(
            name,
            x,
            mean,
            "markers",
            marker={"color": styles[name].colour, "symbol": styles[name].symbol, "size": 3},
            error_y=plotting.error_bars(mean, low, high, styles[name].tint),
        )
        for name, (mean, low, high) in curves.items()
    ]


def ribbons(x: Sequence[Value], curves: Curves, styles: Mapping[str, Style]) -> list[Trace]:
    fills, lines = [], []
    for name, (mean, low, high) in curves.items():
        defined = np.isfinite(low) & np.isfinite(high)
        inside, group = np.array(x)[defined], {"legendgroup": plotting.plain(name)}
        around, edges = [*inside, *inside[::-1]], [*low[defined], *high[defined][::-1]]
        fill = {"fill": "toself", "fillcolor": styles[name].tint}
        fills.append(plotting.trace("", around, edges, "none", **fill, **group))
        line = styles[name].line | ({"width": 1} if len(x) > _DENSE else {})
        lines.append(plotting.trace(name, x, mean, line=line, **group))
    return fills + lines


def bars(curves: Curves, styles: Mapping[str, Style]) -> list[Trace]:
    """Draw the models side by side around the positions 0, 1, 2 and so on."""
    traces = []
    for i, (name, (mean, low, high)) in enumerate(curves.items()):
        style = styles[name]
        x = np.arange(len(mean)) + 0.6 * ((i + 0.5) / len(curves) - 0.5)
        look = {
            "marker": {"color": style.colour, "symbol": style.symbol, "size": 7},
            "error_y": plotting.error_bars(mean, low, high, style.colour, thickness=2.5),
        }
        traces.append(plotting.trace(name, x, mean, "markers", hoverinfo="y+name", **look))
    return traces


def ticked_axis(title: str, ticks: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Return the axis for `bars`. Each tick has one or more lines of text."""
    return plotting.axis(
        title,
        tickvals=list(range(len(ticks))),
        ticktext=["<br>".join(map(plotting.wrapped, lines)) for lines in ticks],
        range=[-0.5, len(ticks) - 0.5],
        showgrid=False,
    )


def span(curves: Curves, dots: Sequence[Dot], binary: bool) -> tuple[float, float]:
    """Fit the bands and what counts, so that a slip of 45 for 0.45 does not flatten them."""
    if binary:
        return -0.04, 1.04
    values = np.concatenate([*map(np.ravel, curves.values()), [d.y for d in dots if d.counts]])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    margin = 0.06 * (high - low) or 1.0
    return low - margin, high + margin
