"""The readings that no slice shows: each against the models' predictions at its own setting."""

from collections.abc import Hashable, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.reports import bands, plotting
from tiebreak_server.reports.layout import Section, distinct, setting
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.readings import dot, is_binary, reading_traces
from tiebreak_server.reports.scene import MOST_FIGURES, Scene, frozen, on_axis

_MOST_SETTINGS, _MOST_TICK_LINES = 12, 3


def residuals_section(scene: Scene) -> Section | None:
    on_one_slice = len(scene.distinguishing) == len(scene.varying) == 1 and all(
        o.given == scene.given and all(on_axis(v, o.design[v.name]) for v in scene.varying)
        for o in scene.observations
    )
    # A run has too many points for a column, and a state that is carried has since moved on.
    if on_one_slice or scene.space.series or scene.experiment.ordered:
        return None
    by_setting: dict[Hashable, list[int]] = {}
    for n in sorted({*scene.counted, *scene.held}):
        o = scene.observations[n - 1]
        by_setting.setdefault(frozen([*o.design.values(), *o.given.values()]), []).append(n)
    if not by_setting:
        return None
    ranked = sorted(by_setting.values(), key=lambda g: (g[-1] in scene.held, len(g), g[-1]))
    groups = sorted(ranked[-_MOST_SETTINGS:])
    curves = _curves_at(scene, [scene.observations[group[0] - 1] for group in groups])
    figures = [
        _figure(scene, response, groups, curves[response])
        for response in scene.experiment.responses[:MOST_FIGURES]
    ]
    caption = "Each column is one setting. A model fits where the readings cross its 95% bar."
    if all(is_binary(scene, response) for response in scene.experiment.responses):
        caption = (
            "Each column is one setting, with each model's chance of a 1 and the share of readings "
            "that were 1. A share of a few readings says little."
        )
    if len(groups) < len(by_setting):
        caption += (
            f" Of {len(by_setting):,} settings, these have held readings, the most, or the latest."
        )
    return Section("residuals", "Readings against each model", caption + scene.omission, figures)


def _curves_at(scene: Scene, observations: Sequence[Observation]) -> dict[str, dict[str, Array]]:
    """Return curves by response, and then by model."""
    curves = {
        response: {name: np.full((3, len(observations)), np.nan) for name in scene.models}
        for response in scene.experiment.responses
    }
    for given in {tuple(o.given.items()) for o in observations}:
        chosen = [i for i, o in enumerate(observations) if tuple(o.given.items()) == given]
        predicted = scene.state.predict([observations[i].design for i in chosen], dict(given))
        for name in predicted.keys() & set(scene.models):
            for response, band in predicted[name].items():
                curves[response][name][:, chosen] = bands.curve(band, is_binary(scene, response))
    return curves


def _figure(
    scene: Scene, response: str, groups: Sequence[Sequence[int]], curves: bands.Curves
) -> Figure:
    binary = is_binary(scene, response)
    dots = sorted(
        dot(scene, n, position, scene.observations[n - 1].responses[response])
        for position, group in enumerate(groups)
        for n in group
        if response in scene.observations[n - 1].responses
    )
    title, label = f"chance that {response} = 1", f"{response} at each setting measured"
    if not binary:
        # Next to the range of the readings, the models' differences would be too small to see.
        leader = max(curves, key=scene.standing.probabilities.__getitem__)
        base = np.nan_to_num(curves[leader][0])
        curves = {name: curve - base for name, curve in curves.items()}
        dots = [d._replace(y=d.y - base[int(d.x)]) for d in dots]
        title, label = "difference", f"{label}, less the mean prediction of {leader}"
    firsts = [scene.observations[group[0] - 1] for group in groups]
    names = list(scene.distinguishing)
    names += [name for name in firsts[0].given if len({o.given.get(name) for o in firsts}) > 1]
    stated = [{name: {**o.design, **o.given}.get(name, "") for name in names} for o in firsts]
    hover = {"text": plotting.points(map(setting, stated)), "hoverinfo": "y+text+name"}
    span = bands.span(curves, dots, binary)
    traces = [trace | hover for trace in bands.bars(curves, scene.styles)]
    traces += reading_traces(dots, binary, span, wide=True)
    if len(names) <= _MOST_TICK_LINES and not scene.space.has_lists:
        lines = [distinct([values[name] for values in stated]) for name in names]
        ticks = [list(tick) for tick in zip(*lines, strict=True)]
        x_axis = bands.ticked_axis(" / ".join(names), ticks)
    else:
        ticks = [[f"#{group[0]}"] for group in groups]
        x_axis = bands.ticked_axis("setting, by the number of its first reading", ticks)
    return plotting.figure(label, traces, x_axis, plotting.axis(title, range=span))
