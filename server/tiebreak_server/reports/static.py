"""The report of a static design: its support, and the curve psi that certifies it."""

import math
from collections.abc import Collection, Iterable, Sequence

from tiebreak.results import Curve, Plan, Point, StaticDesign, in_full
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Bar, Cell, Section, Table, document, estimate, number
from tiebreak_server.reports.plotting import Figure, Trace
from tiebreak_server.reports.scene import variable_axis
from tiebreak_server.static.summary import labelled_sheet

_BLUE = plotting.styles([""])[""].colour


def static_report(
    experiment: Experiment, result: StaticDesign, title: str = "Static design"
) -> str:
    sections = [_support(experiment, result)]
    if result.optimum:
        caption = "This is the best design that was found, to use in place of yours."
        sections.append(
            _design(experiment, result.optimum, "optimum", "The optimal design", caption)
        )
    if result.curves:
        sections.append(_certificate(result))
    if result.comparisons:
        sections.append(_comparisons(result))
    if (result.plan or result).standard_errors:
        sections.append(_standard_errors(result))
    if result.plan:
        sections.append(_run_sheet(experiment, result.plan))
    return document(title, result.message, sections, experiment.text, {"Seed": result.seed})


def _share(share: float) -> Bar:
    return Bar(share, _BLUE, f"{share:.1%}")


def _bound(efficiency: float) -> str:
    """Round a lower bound down, so that it stays one."""
    return f"{math.floor(efficiency * 1e4) / 1e4:.2%}"


def _support(experiment: Experiment, result: StaticDesign) -> Section:
    value, bound = (
        estimate(result.criterion, result.sampling_error),
        _bound(result.efficiency_bound),
    )
    caption = f"The criterion is {value} nats per run. "
    if result.goal == "estimate":
        caption = f"The log determinant of a run's information is {value}. "
    caption += f"The design is at least {bound} as efficient as the best possible."
    if result.reason == "evaluated":
        return _design(experiment, result.points, "support", "Your design", caption)
    caption = f"Make this share of the runs at each setting. {caption}"
    return _design(experiment, result.points, "support", "The design", caption)


def _design(
    experiment: Experiment, points: Sequence[Point], key: str, title: str, caption: str
) -> Section:
    names = experiment.space.names
    rows: list[list[Cell]] = [
        [*(in_full(point.design[name]) for name in names), _share(point.weight)] for point in points
    ]
    varying = [v for v in experiment.space.variables if v.low < v.high and not v.count]
    figures = [_map(varying[0], varying[1], points)] if len(varying) == 2 else []
    return Section(key, title, caption, figures, Table([*names, "Share of runs"], rows))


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
    return plotting.figure("Where the runs are", [bubbles], *map(variable_axis, (across, up)))


def _certificate(result: StaticDesign) -> Section:
    gain = "tell about the targets" if result.goal == "estimate" else "separate the models"
    caption = (
        f"ψ is how much more a run at each setting would {gain} than this design's "
        "average run. A design is optimal when ψ never rises above 0; it then touches 0 at the "
        "design's own settings."
    )
    if len(result.curves) > 1:
        caption += " Each curve shows the greatest ψ over the other variables."
    # On a scale of its own, a flat curve would make a negligible excess look large.
    values = [0.0, *(psi for curve in result.curves for psi in curve.psi if math.isfinite(psi))]
    margin = 0.08 * (max(values) - min(values)) or 1.0
    span = min(values) - margin, max(values) + margin
    unit = "" if result.goal == "estimate" else " (nats per run)"
    figures = [_psi(curve, result.points, span, unit) for curve in result.curves]
    return Section("psi", "Could another setting do better?", caption, figures)


def _psi(curve: Curve, points: Sequence[Point], span: tuple[float, float], unit: str) -> Figure:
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
    y_axis = plotting.axis(f"ψ{unit}", range=span, zeroline=True, zerolinecolor=plotting.GREY)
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


def _standard_errors(result: StaticDesign) -> Section:
    rows: list[list[Cell]] = [
        [e.model, e.target, number(e.value), *(number(x, 3) for x in (e.error, e.low, e.high))]
        for e in (result.plan or result).standard_errors
    ]
    caption = "These are for one run: divide them by the square root of the number of runs."
    if result.plan:
        caption = f"These are for the {len(result.plan.order):,} runs of the sheet."
    caption += " The value and the error are medians over the prior."
    header = ["If this is true", "Target", "Value", "Standard error", "10% point", "90% point"]
    return Section("errors", "Standard errors to expect", caption, table=Table(header, rows))


def _run_sheet(experiment: Experiment, plan: Plan) -> Section:
    sheet = labelled_sheet(experiment, plan)
    names = list(sheet[0])
    rows = [[str(run), *map(in_full, design.values())] for run, design in enumerate(sheet, 1)]
    caption = (
        f"{len(rows):,} runs in random order keep {_bound(plan.efficiency)} of the criterion, "
        f"and at least {_bound(plan.efficiency_bound)} of the best possible."
    )
    return Section("sheet", "Run sheet", caption, table=Table(["Run", *names], rows))
