"""The report of a static design: its support, and the curve psi that certifies it."""

import math
from collections.abc import Collection, Iterable, Sequence

from tiebreak.results import Curve, Plan, Point, StaticDesign
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Bar, Cell, Section, Table, document, estimate, number
from tiebreak_server.reports.plotting import Figure, Trace
from tiebreak_server.reports.scene import variable_axis

_BLUE = plotting.styles([""])[""].colour


def static_report(
    experiment: Experiment, result: StaticDesign, title: str = "Static design"
) -> str:
    sections = [_support(experiment, result), _certificate(result), _comparisons(result)]
    if result.plan:
        sections.append(_run_sheet(experiment, result.plan))
    return document(title, result.message, sections, experiment.text, {"Seed": result.seed})


def _share(share: float) -> Bar:
    return Bar(share, _BLUE, f"{share:.1%}")


def _bound(efficiency: float) -> str:
    """Round a lower bound down, so that it stays one."""
    return f"{math.floor(efficiency * 1e4) / 1e4:.2%}"


def _support(experiment: Experiment, result: StaticDesign) -> Section:
    names = experiment.space.names
    rows: list[list[Cell]] = [
        [*(number(point.design[name], 5) for name in names), _share(point.weight)]
        for point in result.points
    ]
    caption = (
        f"Make this share of the runs at each setting. The criterion is "
        f"{estimate(result.criterion, result.sampling_error)} nats per run, which is at least "
        f"{_bound(result.efficiency_bound)} of the best possible."
    )
    varying = [v for v in experiment.space.variables if v.low < v.high]
    figures = [_map(varying[0], varying[1], result.points)] if len(varying) == 2 else []
    return Section(
        "support", "The design", caption, figures, Table([*names, "Share of runs"], rows)
    )


def _bubbles(x: Iterable[Value], y: Iterable[Value], weights: Collection[float]) -> Trace:
    sizes = [6 + 20 * math.sqrt(weight) for weight in weights]
    look = {
        "marker": {"color": _BLUE, "size": sizes, "opacity": 0.8},
        "text": [f"{weight:.1%} of runs" for weight in weights],
    }
    return plotting.trace("settings, sized by share", x, y, "markers", cliponaxis=False, **look)


def _map(across: DesignVariable, up: DesignVariable, points: Sequence[Point]) -> Figure:
    x, y = ([point.design[variable.name] for point in points] for variable in (across, up))
    bubbles = _bubbles(x, y, [point.weight for point in points])
    return plotting.figure("Where to make the runs", [bubbles], *map(variable_axis, (across, up)))


def _certificate(result: StaticDesign) -> Section:
    caption = (
        "ψ is how much more a run at each setting would separate the models than this design's "
        "average run. A design is optimal when ψ never rises above 0; it then touches 0 at the "
        "design's own settings."
    )
    if len(result.curves) > 1:
        caption += " Each curve shows the greatest ψ over the other variables."
    # On a scale of its own, a flat curve would make a negligible excess look large.
    values = [0.0, *(psi for curve in result.curves for psi in curve.psi if math.isfinite(psi))]
    margin = 0.08 * (max(values) - min(values)) or 1.0
    span = min(values) - margin, max(values) + margin
    figures = [_psi(curve, result.points, span) for curve in result.curves]
    return Section("psi", "Could another setting do better?", caption, figures)


def _psi(curve: Curve, points: Sequence[Point], span: tuple[float, float]) -> Figure:
    labelled = isinstance(curve.values[0], str)
    weights = dict.fromkeys((point.design[curve.variable] for point in points), 0.0)
    for point in points:
        weights[point.design[curve.variable]] += point.weight
    mode, line = "markers" if labelled else "lines", {"color": plotting.INK, "width": 2}
    traces = [
        plotting.trace("ψ", curve.values, curve.psi, mode, line=line),
        _bubbles(weights, [0] * len(weights), weights.values()),
    ]
    kind = "category" if labelled else "log" if curve.log else "linear"
    y_axis = plotting.axis(
        "ψ (nats per run)", range=span, zeroline=True, zerolinecolor=plotting.GREY
    )
    x_axis = plotting.axis(curve.variable, kind)
    return plotting.figure(f"ψ against {curve.variable}", traces, x_axis, y_axis)


def _comparisons(result: StaticDesign) -> Section:
    rows: list[list[Cell]] = [
        [c.truth, c.rival, number(c.weight, 3), number(c.divergence), _share(c.share), c.note]
        for c in result.comparisons
    ]
    header = ["If this is true", "Rival", "Weight", "Divergence (nats per run)", "Share", "Note"]
    caption = "How far each rival, at its best fit, stays from each possible truth on this design."
    return Section("comparisons", "Comparisons", caption, table=Table(header, rows))


def _run_sheet(experiment: Experiment, plan: Plan) -> Section:
    names = experiment.space.names
    rows = [
        [str(run), *(number(design[name], 5) for name in names)]
        for run, design in enumerate(plan.sheet(), 1)
    ]
    caption = (
        f"{len(rows):,} runs in random order keep {_bound(plan.efficiency)} of the criterion, "
        f"and at least {_bound(plan.efficiency_bound)} of the best possible."
    )
    return Section("sheet", "Run sheet", caption, table=Table(["Run", *names], rows))
