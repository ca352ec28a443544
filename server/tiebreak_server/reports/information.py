"""What a measurement would teach, across the design space."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.predictive import admission
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Section
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.scene import Scene, slice_label, sweep, variable_axis

_TITLE = "Where to measure"
_LINE, _SLICE, _MAP = 101, 25, 21
# In nats.
NEGLIGIBLE = 1e-5
_GOALS = {
    "discriminate": "which model is right",
    "estimate": "the parameters",
    "both": "the models and their parameters",
}


def information_section(scene: Scene) -> Section:
    if scene.step and scene.step.information == 0 and not scene.step.repeat:
        return Section("information", _TITLE, "No setting would teach anything measurable now.")
    variables = scene.varying
    if len(variables) == 2:
        figures = [_map(scene, *variables)]
    else:
        figures = [_line(scene, v, _LINE if len(variables) == 1 else _SLICE) for v in variables]
    caption = f"What one more reading should teach about {_GOALS[scene.experiment.goal]}"
    caption += ", for its cost." if scene.space.has_cost else "."
    if scene.step and scene.step.information >= NEGLIGIBLE:
        caption += " Settling a 50:50 question takes 0.69 nats."
    if len(variables) > 2:
        caption += " Each figure is a slice through the next setting."
    if scene.space.constraints:
        caption += " Settings that break a constraint are left blank."
    return Section("information", _TITLE, caption, figures)


def _scaled(scene: Scene, worth: Array) -> tuple[Array, str]:
    """Return the values to draw, and their unit. Once all is settled, only shape matters."""
    best = np.nanmax(worth, initial=0.0)
    if scene.step and scene.step.information < NEGLIGIBLE and best > 0:
        return 100 * (worth / best), "% of the best"
    return worth, "nats per unit cost" if scene.space.has_cost else "information (nats)"


@quiet
def _worth(scene: Scene, designs: Sequence[Mapping[str, Value]]) -> Array:
    """Return what the search maximises, and NaN where it may not go."""
    space, given = scene.space, scene.experiment.encode_given(scene.given)
    encoded = space.encode(designs)
    previous = space.encode([scene.observations[-1].design])[0] if scene.observations else None
    defined = admission.defined(scene.experiment, encoded, given)
    allowed = np.flatnonzero(defined & space.allows(encoded, given, previous)).tolist()
    worth = np.full(len(designs), np.nan)
    if allowed:
        information = scene.state.information([designs[i] for i in allowed], scene.given)
        worth[allowed] = information / space.cost(encoded[allowed], given, previous)
    return worth


def _line(scene: Scene, variable: DesignVariable, count: int) -> Figure:
    chosen = scene.anchor[variable.name]
    x = sweep(variable, count, chosen)
    designs = [{**scene.anchor, variable.name: value} for value in x]
    worth, unit = _scaled(scene, _worth(scene, designs))
    mode = "markers" if variable.labels else "lines+markers" if len(x) < 12 else "lines"
    line = {"color": plotting.INK, "width": 2}
    traces = [plotting.trace("information", x, worth, mode, line=line, showlegend=False)]
    if scene.step:
        traces.append(plotting.star("next setting", [chosen], [worth[x.index(chosen)]]))
    y_axis = plotting.axis(unit, rangemode="tozero")
    held = {
        other.name: scene.anchor[other.name] for other in scene.varying if other is not variable
    }
    label = slice_label("Information", [variable], held)
    return plotting.figure(label, traces, variable_axis(variable), y_axis)


def _map(scene: Scene, across: DesignVariable, up: DesignVariable) -> Figure:
    # A variable with few levels leaves more of the work for the other.
    x = sweep(across, min(_LINE, _MAP**2 // len(sweep(up, _MAP))))
    y = sweep(up, min(_LINE, _MAP**2 // len(x)))
    designs = [{**scene.anchor, across.name: a, up.name: b} for b in y for a in x]
    worth, unit = _scaled(scene, _worth(scene, designs))
    heat = {
        "type": "heatmap",
        "name": "information",
        "x": plotting.points(x),
        "y": plotting.points(y),
        "z": [plotting.points(row) for row in worth.reshape(len(y), len(x))],
        "zhoverformat": ".3~g",
        "hoverongaps": False,
        "colorscale": "Cividis",
        "colorbar": {
            "title": {"text": unit, "side": "right"},
            "thickness": 12,
            "exponentformat": "power",
        },
    }
    traces = [heat]
    if places := {
        (o.design[across.name], o.design[up.name]): 0 for o in scene.state.record.counted()
    }:
        marker = {"color": "#fff", "size": 6, "line": {"color": plotting.INK, "width": 1}}
        name = "measured" if len(places) <= 100 else "latest 100 settings measured"
        first, second = zip(*list(places)[-100:], strict=True)
        traces.append(plotting.trace(name, first, second, "markers", marker=marker))
    if scene.step:
        chosen = [scene.anchor[across.name]], [scene.anchor[up.name]]
        traces.append(plotting.star("next setting", *chosen))
    label = slice_label("Information", [across, up], {})
    axes = (variable_axis(variable, showgrid=False) for variable in (across, up))
    return plotting.figure(label, traces, *axes)
