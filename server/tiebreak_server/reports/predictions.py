"""The data over each model's predictive band, along each design variable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.observation import Reading
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import bands, plotting
from tiebreak_server.reports.layout import Section, counted
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.readings import dot, is_binary, reading_traces
from tiebreak_server.reports.sampling import sample
from tiebreak_server.reports.scene import (
    MOST_FIGURES,
    Scene,
    frozen,
    on_axis,
    slice_label,
    sweep,
    variable_axis,
)

# A curve starts from this many points, and may be refined to the second number, which is about two
# for each pixel of a figure that is alone in its row. Slices along several variables share them.
_FIRST_POINTS, _MOST_POINTS = 33, 1200
_MOST_LABELS, _MOST_RUNS = 50, 4

# A variable to draw along, where to hold the others, and the numbers of the readings there.
Place = tuple[DesignVariable, dict[str, Value], list[int]]


class Slice(NamedTuple):
    """The models' predictions along one variable."""

    variable: DesignVariable
    held: Mapping[str, Value]
    # The readings in the slice.
    numbers: Sequence[int]
    x: Sequence[Any]
    # By response.
    curves: Mapping[str, bands.Curves]
    resolved: bool


def predictions_section(scene: Scene) -> Section | None:
    responses = scene.experiment.responses[:MOST_FIGURES]
    if not (places := _places(scene, MOST_FIGURES // len(responses))):
        return None
    slices = [_slice(scene, *place, responses, _MOST_POINTS // len(places)) for place in places]
    figures = [_figure(scene, cut, response) for cut in slices for response in responses]
    caption = "Each line is a model's mean prediction. "
    if all(is_binary(scene, response) for response in responses):
        caption += "Its band holds the chance of a 1, with 95% probability."
        if scene.counted:
            caption += " Dots pool the readings at nearby settings, with 95% intervals."
    else:
        caption += "If that model is right, 95% of new readings fall in its band."
    if scene.space.series:
        caption += " Each figure has the runs at one setting." * (len(scene.distinguishing) > 1)
    elif len(scene.distinguishing) > 1:
        where = " that holds the most readings" if scene.counted else " through the first setting"
        caption += f" Each figure is the slice{where}."
    if absent := set(scene.counted).difference(*(cut.numbers for cut in slices)):
        caption += (
            f" Not drawn here: {counted(len(absent), 'reading')} of the {len(scene.counted):,} "
            "that count, at other settings. The sections below have them."
        )
    every_variable = scene.space.series or len(slices) == len(scene.varying)
    if not every_variable or len(responses) < len(scene.experiment.responses):
        caption += " Only the first responses and variables of the file are drawn."
    notes = [
        f"The predictions change too fast along {cut.variable.name} to be drawn as lines, so they "
        "are shown only at the points where they were computed."
        for cut in slices
        if not cut.resolved
    ]
    if scene.experiment.ordered and scene.counted:
        notes.append(
            "These models carry a state from one reading to the next. The curves are for the next "
            "reading, so earlier ones need not lie on them. Judge the fit by the residuals."
        )
    title = "Data and predictions" if scene.counted else "What the priors predict"
    return Section("predictions", title, caption + scene.omission, figures, notes=notes)


def _places(scene: Scene, most: int) -> list[Place]:
    """Slice along each variable. Whole runs are drawn along their points, at a few settings."""
    if not scene.space.series:
        return [place for v in scene.varying[:most] for place in _fullest(scene, v, 1)]
    series = scene.space.variables[scene.space.names.index(scene.space.series)]
    return _fullest(scene, series, min(most, _MOST_RUNS))


def _fullest(scene: Scene, variable: DesignVariable, count: int) -> list[Place]:
    """Return the slices along a variable that hold the most readings."""
    others = [name for name in scene.space.names if name != variable.name]
    keys = [
        frozen(o.design[name] for name in others)
        if on_axis(variable, o.design[variable.name])
        else None
        for o in scene.observations
    ]
    # Among equals, the latest comes first.
    shown = sorted({*scene.counted, *(scene.held if variable.count else ())}, reverse=True)
    counts = Counter(key for n in shown if (key := keys[n - 1]) is not None)
    chosen = [
        (key, scene.observations[keys.index(key)].design) for key, _ in counts.most_common(count)
    ]
    return [
        (
            variable,
            {name: design[name] for name in others},
            [number for number, other in enumerate(keys, 1) if other == key],
        )
        for key, design in chosen or [(frozen(scene.anchor[n] for n in others), scene.anchor)]
    ]


def _points(
    scene: Scene, variable: DesignVariable, number: int
) -> list[tuple[int, Any, Mapping[str, Reading]]]:
    """Return each point of a reading: its index, its place along the variable, its responses."""
    observation = scene.observations[number - 1]
    along = observation.design[variable.name]
    points = zip(along if isinstance(along, list) else [along], observation.points(), strict=True)
    return [(i, x, responses) for i, (x, responses) in enumerate(points) if on_axis(variable, x)]


def _designs(
    variable: DesignVariable, held: Mapping[str, Value], values: Sequence[Value]
) -> list[dict[str, Value]]:
    """Return designs whose points are `values`. The last run is filled up with its last point."""
    if not (size := variable.count):
        return [{**held, variable.name: x} for x in values]
    padded: list[Any] = [*values, *[values[-1]] * (-len(values) % size)]
    return [{**held, variable.name: padded[i : i + size]} for i in range(0, len(padded), size)]


def _slice(
    scene: Scene,
    variable: DesignVariable,
    held: Mapping[str, Value],
    numbers: Sequence[int],
    responses: Sequence[str],
    most: int,
) -> Slice:
    models = [name for name in scene.models if np.isfinite(scene.standing.log_evidence[name])]

    def predict(values: Sequence[Value]) -> Array:
        """Return the mean and the edges of the band: (responses, models, 3, values)."""
        predicted = scene.state.predict(_designs(variable, held, values), scene.given)
        table = [
            [bands.curve(predicted[m][r], is_binary(scene, r)) for m in models] for r in responses
        ]
        return np.array(table)[..., : len(values)]

    # What was measured may lie outside the range.
    reached = sorted(
        {x for n in {*numbers} & {*scene.counted} for _, x, _ in _points(scene, variable, n)}
    )
    if variable.labels:
        x = sweep(variable, _MOST_LABELS, *(label for label in reached if label in variable.labels))
        table, resolved = predict(x), True
    else:
        # A line may be narrower than any first grid but that of its own sweep.
        first = max(_FIRST_POINTS, variable.count * (variable.kind == "sweep"))
        start = sweep(variable, first, *reached[:1], *reached[-1:])
        x, table, resolved = sample(predict, variable, start, max(most, 2 * len(start)))
    curves = {r: dict(zip(models, table[i], strict=True)) for i, r in enumerate(responses)}
    return Slice(variable, held, numbers, x, curves, resolved)


def _figure(scene: Scene, cut: Slice, response: str) -> Figure:
    variable, x, curves = cut.variable, cut.x, cut.curves[response]
    binary = is_binary(scene, response)
    dots = [
        dot(
            scene,
            number,
            along,
            read[response],
            scene.observations[number - 1].given == scene.given,
            point,
        )
        for number in cut.numbers
        for point, along, read in _points(scene, variable, number)
        if response in read
    ]
    if variable.labels:
        traces = bands.bars(curves, scene.styles)
        dots = [d._replace(x=x.index(d.x)) for d in dots if d.x in x]
        x_axis = bands.ticked_axis(variable.name, [[str(value)] for value in x])
    else:
        traces = (bands.ribbons if cut.resolved else bands.specks)(x, curves, scene.styles)
        x_axis = variable_axis(variable)
        dots = [d for d in dots if x[0] <= d.x <= x[-1]]
    span = bands.span(curves, dots, binary)
    y_axis = plotting.axis(f"chance that {response} = 1" if binary else response, range=span)
    stated = {name: cut.held[name] for name in scene.distinguishing if name != variable.name}
    label = slice_label(response, [variable], stated | scene.given)
    return plotting.figure(
        label, traces + reading_traces(dots, binary, span, run=scene.space.points), x_axis, y_axis
    )
