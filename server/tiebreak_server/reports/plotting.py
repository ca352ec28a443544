"""Plotly figures as plain dicts, which are far quicker to build than Plotly's own objects."""

import html
import math
import textwrap
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.variables import Value

Figure = dict[str, Any]
Trace = dict[str, Any]

# assets/draw.js has a dark twin for INK, GREY, GRID, white and the last of _COLOURS.
INK, GREY, GRID, ACCENT = "#1a1a1a", "#767676", "#e8e8e8", "#D55E00"
# Okabe and Ito's colours for colour-blind readers. Dashes and symbols tell them apart in grey too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("square", "diamond", "triangle-up", "cross", "pentagon", "hourglass")
# A line of a legend, or a tick, of more characters than this does not fit a phone.
_LEGEND_WIDTH = 26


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


def styles(names: Iterable[str], drawn: Collection[str] | None = None) -> dict[str, Style]:
    """Return each rival's look, which follows its place in the file. Where that would give two of
    those `drawn` one colour, the later takes a free one. The rest are grey."""
    places = {name: i for i, name in enumerate(names)}
    colours = dict.fromkeys(places, GREY)
    free = list(_COLOURS)
    for name in places.keys() if drawn is None else [name for name in places if name in drawn]:
        own = _COLOURS[places[name] % len(_COLOURS)]
        colours[name] = own if own in free or not free else free[0]
        free = [colour for colour in free if colour != colours[name]]
    return {
        name: Style(colours[name], _DASHES[i % len(_DASHES)], _SYMBOLS[i % len(_SYMBOLS)])
        for name, i in places.items()
    }


def plain(text: str) -> str:
    """Keep a user's text as text: Plotly reads tags and links in names and titles."""
    return html.escape(text, quote=False)


def wrapped(text: str) -> str:
    """Return plain text in lines that fit a phone. Names may differ only at their ends."""
    return "<br>".join(map(plain, textwrap.wrap(text, _LEGEND_WIDTH, drop_whitespace=False)))


def points(values: Iterable[Any]) -> list[Value | None]:
    """Return values as JSON can carry them. One that is not finite leaves a gap."""
    return [
        plain(v) if isinstance(v, str) else float(v) if math.isfinite(v) else None for v in values
    ]


def trace(name: str, x: Iterable[Any], y: Iterable[Any], mode: str = "lines", **more: Any) -> Trace:
    """A trace with no name stays out of the legend and has no hover text."""
    named = {"name": wrapped(name)} if name else {"showlegend": False, "hoverinfo": "skip"}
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
        # Otherwise 0.3 and 3 are both labelled 3. Full labels need room, so there are few.
        **({"tickformat": ".10~g", "nticks": 3} if kind == "log" else {}),
        **more,
    }


def whole_ticks(last: int) -> dict[str, Any]:
    """Return what keeps a short axis of counts from showing halves."""
    return {"dtick": 1, "tickformat": ",d"} if last < 8 else {}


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
            # Never scrolled: the figure grows instead.
            "maxheight": 1000,
            # A model that was hidden stays hidden after new readings.
            "uirevision": label,
        },
        **more,
    }
    return {"label": label, "data": list(traces), "layout": layout}
