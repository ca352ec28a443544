"""What a measurement would teach, across the design space."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiebreak_server.design.candidates import spread
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.predictive import admission
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Section, counted, setting
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.sampling import Sampled, sample
from tiebreak_server.reports.scene import Scene, slice_label, sweep, variable_axis

_TITLE = "Where to measure"
# The points that a curve starts from, alone and as one of several slices; the most that the curves
# of one section are refined to; and the cells along each side of a map.
_LINE, _SLICE, _MOST_POINTS, _MAP = 51, 13, 500, 21
# A map hides what happens along a variable whose curve needs this many times its cells.
_HIDDEN = 3
# The designs in a scatter plot.
_SCATTERED = 300
# In nats. Below the first only the shape of a curve is drawn, and below the second even that is
# rounding error.
NEGLIGIBLE, _ROUNDING = 1e-5, 1e-12
_GOALS = {"discriminate": "which model is right", "estimate": "{}", "both": "the models and {}"}

# Figures, a sentence on how to read them, and warnings.
Drawn = tuple[list[Figure], str, list[str]]


def information_section(scene: Scene) -> Section | None:
    if not scene.varying:
        return None
    figures, layout, notes = (_scatters if scene.space.has_equality else _slices)(scene)
    if all(map(_is_flat, figures)) and not (scene.step and scene.step.information > _ROUNDING):
        text = f"No setting would teach anything measurable about {_goal(scene)} now."
        return Section("information", _TITLE, " ".join([text, *_choice(scene)]))
    caption = " ".join(filter(None, [_meaning(scene), layout, *_choice(scene)]))
    return Section("information", _TITLE, caption, figures, notes=notes)


def _is_flat(figure: Figure) -> bool:
    drawn = figure["data"][0]
    return not any(map(any, drawn.get("z", [drawn["y"]])))


def _goal(scene: Scene) -> str:
    sought = "the targets" if scene.experiment.has_targets else "the parameters"
    return _GOALS[scene.experiment.goal].format(sought)


def _meaning(scene: Scene) -> str:
    text = f"What one more reading should teach about {_goal(scene)}"
    text += ", for its cost." if scene.space.has_cost else "."
    if scene.step and scene.step.information >= NEGLIGIBLE:
        text += " Settling a 50:50 question takes 0.69 nats."
    return text


def _choice(scene: Scene) -> Iterator[str]:
    """Say why the next setting may not be at the highest point."""
    if not (step := scene.step):
        return
    if np.inf in step.design.values():
        yield "The next setting is the steady state, at infinite time, which is off the axis."
    if step.confirming:
        yield f"The next setting is not chosen for this, but to test {scene.leader}."
    elif step.repeat:
        yield "The next setting is not chosen for this, but to repeat a held reading."
    elif scene.state.record.in_progress:
        yield "The next setting also allows for the runs in progress."
    if scene.space.events:
        yield "It must also meet the constraints on predictions, which are not marked here."
    if most := scene.experiment.file.search.max_repeats:
        yield f"No setting is suggested more than {counted(most, 'time')}."
    if scene.request.fixed:
        yield f"The next setting was chosen with {setting(scene.request.fixed)} held fixed."


def _slices(scene: Scene) -> Drawn:
    variables = scene.varying
    first = _LINE if len(variables) == 1 else _SLICE
    most = max(_MOST_POINTS // len(variables), 4 * first)
    curves = {variable: _curve(scene, variable, first, most) for variable in variables}
    mapped = len(variables) == 2 and all(len(c.x) < _HIDDEN * _MAP for c in curves.values())
    figures = [_map(scene, *variables)] if mapped else [_line(scene, *c) for c in curves.items()]
    sliced = len(figures) > 1 or scene.space.has_lists
    layout = "Each figure is a slice through the next setting. " * sliced
    layout += "Settings that break a constraint are left blank." * bool(scene.space.constraints)
    notes = [
        f"The information changes too fast along {variable.name} to be drawn as a line, so it is "
        "shown only at the points where it was computed."
        for variable, curve in curves.items()
        if not curve.resolved
    ]
    return figures, layout.strip(), notes


def _scatters(scene: Scene) -> Drawn:
    """Under an equality, as for a mixture, no variable can change alone, so slices are blank."""
    allowed = spread(scene.experiment, scene.experiment.encode_given(scene.given)).designs
    chosen = np.random.default_rng(0).permutation(len(allowed))[:_SCATTERED]
    designs = [scene.anchor, *map(scene.space.decode, allowed[chosen])]
    worth, unit = _scaled(scene, _worth(scene, designs))
    figures = []
    for variable in scene.varying:
        x = [design[variable.name] for design in designs]
        marker = {"color": plotting.INK, "size": 4}
        traces = [plotting.trace("allowed settings", x, worth, "markers", marker=marker)]
        if scene.step:
            traces.append(plotting.star("next setting", x[:1], worth[:1]))
        axes = variable_axis(variable), plotting.axis(unit, rangemode="tozero")
        label = slice_label("Information", [variable], scene.given)
        figures.append(plotting.figure(label, traces, *axes))
    return figures, "The dots are a sample of the settings that meet the constraints.", []


def _scaled(scene: Scene, worth: Array) -> tuple[Array, str]:
    """Return the values to draw, and their unit. Once all is settled, only shape matters."""
    best = np.nanmax(worth, initial=0.0)
    if 0 < best < NEGLIGIBLE:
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
        information = scene.state.information([designs[i] for i in allowed], scene.given, True)
        information = np.where(information < _ROUNDING, 0.0, information)
        worth[allowed] = information / space.cost(encoded[allowed], given, previous)
    return worth


def _curve(scene: Scene, variable: DesignVariable, first: int, most: int) -> Sampled:
    """Return the slice through the next setting."""

    def worth(values: Sequence[Value]) -> Array:
        found = _worth(scene, [{**scene.anchor, variable.name: value} for value in values])
        # The axis starts at 0.
        return np.array([[[found, 0 * found]]])

    start = sweep(variable, most if variable.labels else first, scene.anchor[variable.name])
    if variable.labels:
        return Sampled(start, worth(start), True)
    return sample(worth, variable, start, most, on_levels=True)


def _line(scene: Scene, variable: DesignVariable, curve: Sampled) -> Figure:
    chosen, x = scene.anchor[variable.name], curve.x
    worth, unit = _scaled(scene, curve.y[0, 0, 0])
    joined = curve.resolved and not variable.labels
    mode = "markers" if not joined else "lines+markers" if len(x) < 12 else "lines"
    look = {
        "line": {"color": plotting.INK, "width": 2 if len(x) < 150 else 1},
        "marker": {"size": 6 if curve.resolved else 3},
    }
    traces = [plotting.trace("information", x, worth, mode, showlegend=False, **look)]
    if scene.step and chosen in x:
        traces.append(plotting.star("next setting", [chosen], [worth[x.index(chosen)]]))
    y_axis = plotting.axis(unit, rangemode="tozero")
    held = {
        other.name: scene.anchor[other.name] for other in scene.varying if other is not variable
    }
    label = slice_label("Information", [variable], held | scene.given)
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
    label = slice_label("Information", [across, up], scene.given)
    return plotting.figure(label, traces, _map_axis(across), _map_axis(up))


def _map_axis(variable: DesignVariable) -> dict[str, Any]:
    """Levels such as 1, 2, 5, 10, 20 would leave most of a map to the last few cells."""
    levels = variable.levels
    if levels is not None and not variable.labels and len(levels) > 2 and levels[0] > 0:
        finite = levels[levels < np.inf]
        spacings = np.diff(finite), np.diff(np.log(finite))
        linear, logarithmic = (gaps.max() / gaps.min() for gaps in spacings)
        variable = replace(variable, log=bool(logarithmic < linear))
    return variable_axis(variable, showgrid=False)
