"""The data over each model's predictions: along each variable, and at the settings measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiebreak_server.adaptive.results import Band
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Section, setting
from tiebreak_server.reports.plotting import Figure, Style, Trace
from tiebreak_server.reports.readings import Dot, dot, is_binary, reading_traces
from tiebreak_server.reports.scene import Scene, sweep, variable_axis

_POINTS, _MOST_FIGURES, _MOST_SETTINGS = 101, 8, 16
# A mean, and the lower and upper edges of its band.
Curve = tuple[Array, Array, Array]


def predictions_section(scene: Scene) -> Section:
    responses = scene.experiment.responses[:_MOST_FIGURES]
    variables = scene.varying[: _MOST_FIGURES // len(responses)]
    count = _POINTS if len(scene.varying) == 1 else _POINTS // 3
    figures = []
    for variable in variables:
        x = sweep(variable, count, *_extremes(scene, variable))
        bands = scene.state.predict([{**scene.anchor, variable.name: v} for v in x], scene.given)
        figures += [_slice(scene, variable, x, response, bands) for response in responses]
    binary = all(is_binary(scene, response) for response in responses)
    caption = "Each line is a model's mean prediction. " + (
        "Its band holds the chance of a 1, with 95% probability."
        if binary
        else "A new reading should fall in its band 95% of the time, if that model is right."
    )
    if binary and scene.observations:
        caption += " Dots pool the readings at nearby settings, with 95% intervals."
    if len(scene.varying) > 1:
        where = "the next setting" if scene.step else "the middle of the range"
        caption += f" Each figure is a slice through {where}"
        caption += ", with the readings that lie on it." if scene.observations else "."
    if len(figures) < len(scene.varying) * len(scene.experiment.responses):
        caption += " Only the first responses and variables of the file are drawn."
    title = "Data and predictions" if scene.observations else "What the priors predict"
    return Section("predictions", title, caption + scene.omission, figures)


def _extremes(scene: Scene, variable: DesignVariable) -> list[float]:
    """Return the ends of what was measured, which may lie outside the range."""
    counted = [
        i for i in _on_slice(scene, variable) if scene.state.record.status(i + 1) == "counted"
    ]
    values = scene.measured[counted, scene.space.names.index(variable.name)]
    return [values.min(), values.max()] if len(values) and not variable.labels else []


def _on_slice(scene: Scene, variable: DesignVariable) -> list[int]:
    """Return the indices of the observations that differ from the anchor only in `variable`."""
    anchor = scene.space.encode([scene.anchor])[0]
    near = np.ones(len(scene.measured), dtype=bool)
    for i, other in enumerate(scene.space.variables):
        if other is not variable:
            scale = anchor[i] if other.log else other.high - other.low
            near &= abs(scene.measured[:, i] - anchor[i]) <= (0 if other.labels else 0.005 * scale)
    return np.flatnonzero(near).tolist()


def _curve(band: Band, binary: bool) -> Curve:
    edges = (band.low, band.high) if binary else (band.reading_low, band.reading_high)
    return band.mean, *edges


def _slice(
    scene: Scene,
    variable: DesignVariable,
    x: Sequence[Value],
    response: str,
    bands: Mapping[str, Mapping[str, Band]],
) -> Figure:
    binary = is_binary(scene, response)
    curves = {name: _curve(bands[name][response], binary) for name in scene.models if name in bands}
    dots = [
        dot(scene, response, i + 1, o.design[variable.name], o.given == scene.given)
        for i in _on_slice(scene, variable)
        if response in (o := scene.observations[i]).responses
    ]
    x_axis = variable_axis(variable)
    if variable.labels:
        traces = _intervals(scene, curves)
        dots = [d._replace(x=x.index(d.x)) for d in dots if d.x in x]
        x_axis = _ticked(variable.name, [str(label) for label in x])
    else:
        traces = [t for name, c in curves.items() for t in _band(name, x, c, scene.styles[name])]
        dots = [d for d in dots if d.counts or x[0] <= d.x <= x[-1]]  # type: ignore[operator]
    traces += reading_traces(dots, binary)
    y_axis = _response_axis(response, binary, list(curves.values()), dots)
    return plotting.figure(scene.label(response, variable), traces, x_axis, y_axis)


def _band(name: str, x: Sequence[Value], curve: Curve, style: Style) -> list[Trace]:
    mean, low, high = curve
    defined = np.isfinite(low) & np.isfinite(high)
    inside = np.array(x)[defined]
    outline = [*inside, *inside[::-1]], [*low[defined], *high[defined][::-1]]
    group = plotting.plain(name)
    return [
        plotting.trace(
            "", *outline, "none", fill="toself", fillcolor=style.tint, legendgroup=group
        ),
        plotting.trace(name, x, mean, line=style.line, legendgroup=group),
    ]


def _intervals(scene: Scene, curves: Mapping[str, Curve]) -> list[Trace]:
    """Draw each model's band as bars, side by side around the positions 0, 1, 2 and so on."""
    traces = []
    for i, (name, (mean, low, high)) in enumerate(curves.items()):
        style = scene.styles[name]
        x = np.arange(len(mean)) + 0.6 * ((i + 0.5) / len(curves) - 0.5)
        bars = plotting.error_bars(mean, low, high, style.colour, thickness=2.5)
        marker = {"color": style.colour, "symbol": style.symbol, "size": 6}
        traces.append(
            plotting.trace(
                name, x, mean, "markers", marker=marker, error_y=bars, hoverinfo="y+name"
            )
        )
    return traces


def _ticked(title: str, ticks: Sequence[str]) -> dict[str, Any]:
    positions = list(range(len(ticks)))
    span = [-0.5, len(ticks) - 0.5]
    text = plotting.points(ticks)
    return plotting.axis(title, tickvals=positions, ticktext=text, range=span)


def _response_axis(
    response: str, binary: bool, curves: Sequence[Curve], dots: Sequence[Dot]
) -> dict[str, Any]:
    """Fit the axis to the bands and to what counts, so that a slip of 45 for 0.45 stays off it."""
    if binary:
        return plotting.axis(f"chance that {response} = 1", range=[-0.04, 1.04])
    edges = [edge for _, low, high in curves for edge in (low, high)]
    values = np.concatenate([*edges, [d.y for d in dots if d.counts]])
    values = values[np.isfinite(values)]
    if not len(values):
        return plotting.axis(response)
    margin = 0.05 * float(np.ptp(values)) or 1.0
    return plotting.axis(
        response, range=[float(values.min() - margin), float(values.max() + margin)]
    )


def settings_section(scene: Scene) -> Section | None:
    """Show the readings that no slice does: each setting has its own prediction."""
    by_setting: dict[tuple[Value, ...], list[int]] = {}
    for number, o in enumerate(scene.observations, 1):
        by_setting.setdefault((*o.design.values(), *o.given.values()), []).append(number)
    left_out = {*scene.standing.held, *scene.state.record.numbers("retracted")}
    groups = [numbers for numbers in by_setting.values() if not left_out.issuperset(numbers)]
    alike = len(scene.varying) == 1 and all(o.given == scene.given for o in scene.observations)
    if alike or not groups:
        return None
    shown = sorted(groups, key=lambda numbers: (len(numbers), numbers[-1]))[-_MOST_SETTINGS:]
    shown.sort()
    curves = _curves_at(scene, [numbers[0] for numbers in shown])
    figures = [
        _at_settings(scene, response, shown, curves[response])
        for response in scene.experiment.responses[:_MOST_FIGURES]
    ]
    caption = "Each column is one setting: its readings in black, and each model's 95% band there."
    if len(shown) < len(groups):
        caption += f" Of {len(groups):,} settings, these {len(shown)} were measured most, or last."
    return Section("settings", "Readings against each model", caption + scene.omission, figures)


def _curves_at(scene: Scene, numbers: Sequence[int]) -> dict[str, dict[str, Array]]:
    """Return curves, (3, observations), by response and then by model."""
    observations = [scene.observations[number - 1] for number in numbers]
    curves = {
        response: {name: np.full((3, len(numbers)), np.nan) for name in scene.models}
        for response in scene.experiment.responses
    }
    for given in {tuple(o.given.items()) for o in observations}:
        chosen = [i for i, o in enumerate(observations) if tuple(o.given.items()) == given]
        bands = scene.state.predict([observations[i].design for i in chosen], dict(given))
        for name in bands.keys() & set(scene.models):
            for response, band in bands[name].items():
                curves[response][name][:, chosen] = _curve(band, is_binary(scene, response))
    return curves


def _at_settings(
    scene: Scene, response: str, groups: Sequence[Sequence[int]], curves: Mapping[str, Array]
) -> Figure:
    binary = is_binary(scene, response)
    dots = sorted(
        dot(scene, response, number, position)
        for position, numbers in enumerate(groups)
        for number in numbers
        if response in scene.observations[number - 1].responses
    )
    traces = _intervals(scene, curves)
    firsts = [scene.observations[numbers[0] - 1] for numbers in groups]
    for trace in traces:
        text = plotting.points(setting({**o.design, **o.given}) for o in firsts)
        trace |= {"text": text, "hoverinfo": "y+text+name"}
    traces += reading_traces(dots, binary, len(groups))
    x_axis = _ticked("setting, by the number of its first reading", [f"#{g[0]}" for g in groups])
    y_axis = _response_axis(response, binary, list(curves.values()), dots)
    return plotting.figure(f"{response} at each setting measured", traces, x_axis, y_axis)
