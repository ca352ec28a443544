"""Plotly figures as plain dicts, which are far quicker to build than Plotly's own objects."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.variables import Value

Figure = dict[str, Any]
Trace = dict[str, Any]

INK, GREY, GRID, ACCENT = "#1a1a1a", "#767676", "#e8e8e8", "#D55E00"
# Okabe and Ito's colours for colour-blind readers. Dashes and symbols tell them apart in grey too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("square", "diamond", "triangle-up", "cross", "pentagon", "hourglass")


class Style(NamedTuple):
    colour: str
    dash: str
    symbol: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "dash": self.dash, "width": 2}

    @property
    def tint(self) -> str:
        red, green, blue = bytes.fromhex(self.colour[1:])
        return f"rgba({red},{green},{blue},0.14)"


def styles(names: Iterable[str]) -> dict[str, Style]:
    """Return each rival's look, which depends only on its place in the file."""
    return {
        name: Style(*(choices[i % len(choices)] for choices in (_COLOURS, _DASHES, _SYMBOLS)))
        for i, name in enumerate(names)
    }


def plain(text: str) -> str:
    """Keep a user's text as text: Plotly reads tags and links in names and titles."""
    return html.escape(text, quote=False)


def points(values: Iterable[Any]) -> list[Value | None]:
    """Return values as JSON can carry them. One that is not finite leaves a gap."""
    return [
        plain(v) if isinstance(v, str) else float(v) if math.isfinite(v) else None for v in values
    ]


def trace(name: str, x: Iterable[Any], y: Iterable[Any], mode: str = "lines", **more: Any) -> Trace:
    """A trace with no name stays out of the legend and has no hover text."""
    named = {"name": plain(name)} if name else {"showlegend": False, "hoverinfo": "skip"}
    return {"type": "scatter", "mode": mode, "x": points(x), "y": points(y), **named, **more}


def error_bars(middle: Array, low: Array, high: Array, colour: str, **more: Any) -> dict[str, Any]:
    return {
        "array": points(top - y for y, top in zip(middle, high, strict=True)),
        "arrayminus": points(y - bottom for y, bottom in zip(middle, low, strict=True)),
        "color": colour,
        "thickness": 1.2,
        "width": 0,
        **more,
    }


def star(name: str, x: Iterable[Any], y: Iterable[Any]) -> Trace:
    marker = {"symbol": "star", "size": 17, "color": ACCENT, "line": {"color": "#fff", "width": 1}}
    return trace(name, x, y, "markers", marker=marker, cliponaxis=False)


def axis(title: str, kind: str = "linear", **more: Any) -> dict[str, Any]:
    return {
        "title": {"text": plain(title), "standoff": 8},
        "type": kind,
        "automargin": True,
        "gridcolor": GRID,
        "linecolor": GREY,
        "zeroline": False,
        "exponentformat": "power",
        **({"hoverformat": ".4~g"} if kind != "category" else {}),
        **more,
    }


def figure(
    label: str, traces: Sequence[Trace], x: dict[str, Any], y: dict[str, Any], **more: Any
) -> Figure:
    """`label` is shown above the figure, and is what a screen reader says for it."""
    layout = {
        "xaxis": x,
        "yaxis": y,
        "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "showlegend": True,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.02,
            "yanchor": "bottom",
            "traceorder": "normal",
        },
        # A zoom outlasts new readings.
        "uirevision": label,
        **more,
    }
    return {"label": label, "data": list(traces), "layout": layout}
