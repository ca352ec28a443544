"""The data over each model's predictive band, along each design variable."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import bands, plotting
from tiebreak_server.reports.layout import Section
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.readings import dot, is_binary, reading_traces
from tiebreak_server.reports.scene import MOST_FIGURES, Scene, slice_label, sweep, variable_axis

_POINTS_ALONE, _POINTS_AMONG = 101, 51


def predictions_section(scene: Scene) -> Section:
    responses = scene.experiment.responses[:MOST_FIGURES]
    variables = scene.varying[: MOST_FIGURES // len(responses)]
    figures = [figure for variable in variables for figure in _slices(scene, variable, responses)]
    caption = "Each line is a model's mean prediction. "
    if all(is_binary(scene, response) for response in responses):
        caption += "Its band holds the chance of a 1, with 95% probability."
        if scene.counted:
            caption += " Dots pool the readings at nearby settings, with 95% intervals."
    else:
        caption += "If that model is right, 95% of new readings fall in its band."
    if len(scene.varying) > 1:
        where = " that holds the most readings" if scene.counted else " through the first setting"
        caption += f" Each figure is the slice{where}."
    if len(figures) < len(scene.varying) * len(scene.experiment.responses):
        caption += " Only the first responses and variables of the file are drawn."
    title = "Data and predictions" if scene.counted else "What the priors predict"
    return Section("predictions", title, caption + scene.omission, figures)


def _fullest(scene: Scene, variable: DesignVariable) -> tuple[dict[str, Value], list[int]]:
    """Return where to hold the other variables, and the numbers of the observations there."""
    others = [name for name in scene.space.names if name != variable.name]
    places = [tuple([o.design[name] for name in others]) for o in scene.observations]
    # Among equals, the latest comes first.
    counts = Counter(places[number - 1] for number in reversed(scene.counted))
    place = counts.most_common(1)[0][0] if counts else tuple(scene.anchor[n] for n in others)
    numbers = [number for number, other in enumerate(places, 1) if other == place]
    return dict(zip(others, place, strict=True)), numbers


def _slices(scene: Scene, variable: DesignVariable, responses: Sequence[str]) -> list[Figure]:
    held, numbers = _fullest(scene, variable)
    settings = {n: scene.observations[n - 1].design[variable.name] for n in numbers}
    # What was measured may lie outside the range.
    reached = sorted(settings[number] for number in settings.keys() & scene.counted)
    count = _POINTS_ALONE if len(scene.varying) == 1 else _POINTS_AMONG
    x = sweep(variable, count, *reached[:1], *reached[-1:])
    predicted = scene.state.predict([{**held, variable.name: value} for value in x], scene.given)
    stated = {v.name: held[v.name] for v in scene.varying if v is not variable} | scene.given
    figures = []
    for response in responses:
        binary = is_binary(scene, response)
        curves = {
            m: bands.curve(predicted[m][response], binary) for m in scene.models if m in predicted
        }
        label = slice_label(response, [variable], stated)
        figures.append(_figure(scene, label, variable, x, response, curves, settings))
    return figures


def _figure(
    scene: Scene,
    label: str,
    variable: DesignVariable,
    x: Sequence[Value],
    response: str,
    curves: bands.Curves,
    settings: Mapping[int, Value],
) -> Figure:
    binary = is_binary(scene, response)
    dots = [
        dot(scene, response, number, value, o.given == scene.given)
        for number, value in settings.items()
        if response in (o := scene.observations[number - 1]).responses
    ]
    if variable.labels:
        traces = bands.bars(curves, scene.styles)
        dots = [d._replace(x=x.index(d.x)) for d in dots if d.x in x]
        x_axis = bands.ticked_axis(variable.name, [[str(value)] for value in x])
    else:
        traces, x_axis = bands.ribbons(x, curves, scene.styles), variable_axis(variable)
        dots = [d for d in dots if float(x[0]) <= float(d.x) <= float(x[-1])]
    span = bands.span(curves, dots, binary)
    y_axis = plotting.axis(f"chance that {response} = 1" if binary else response, range=span)
    return plotting.figure(label, traces + reading_traces(dots, binary, span), x_axis, y_axis)
