"""Where the rivals stand, and how they got there."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Bar, Cell, Section, Table, number, probability
from tiebreak_server.reports.scene import Scene

# Beyond this many readings, a linear axis would squeeze the early ones, where most is decided.
_LONG = 400


class Moment(NamedTuple):
    """The probabilities as they were reported when `recorded` readings had been stored."""

    recorded: int
    probabilities: Mapping[str, float]


def standing_section(scene: Scene) -> Section:
    standing = scene.standing
    rows: list[list[Cell]] = []
    for name, value in standing.probabilities.items():
        evidence, error = standing.log_evidence[name], standing.log_evidence_error[name]
        text = f"{evidence:.3f} ±\u00a0{max(error, 0.001):.3f}"
        text += ", unreliable" * (name in standing.unreliable)
        rows.append([name, Bar(value, scene.styles[name].colour, probability(value))])
        if standing.observations:
            rows[-1].append(text if math.isfinite(evidence) else "cannot give these readings")
    count = standing.observations
    caption = (
        f"After {count:,} counted reading{'s' * (count != 1)}." if count else "From the priors."
    )
    for name, share in standing.undefined.items():
        if share > 0.01:
            caption += (
                f" {name} was undefined for {number(100 * share, 2)}% of its parameter values."
            )
    header = ["Model", "Probability", "Log evidence"][: len(rows[0])]
    title = "Which model?" if len(rows) > 1 else "The model"
    notes = [
        f"The evidence of {name} could not be verified, so these figures may be wrong. {why}"
        for name, why in standing.unreliable.items()
    ]
    marks = ["flagged" * (name in standing.unreliable) for name in standing.probabilities]
    return Section("standing", title, caption, table=Table(header, rows, marks), notes=notes)


def history_section(scene: Scene, moments: Sequence[Moment]) -> Section:
    long = moments[-1].recorded > _LONG and len(moments) > 50
    moments = [moment for moment in moments if moment.recorded or not long]
    x = [moment.recorded for moment in moments]
    # A slope across a table's rows would show probabilities that were never computed.
    leaps = len(x) <= 128 and any(b - a > 1 for a, b in pairwise(x))
    traces = [
        plotting.trace(
            name,
            x,
            [moment.probabilities.get(name, math.nan) for moment in moments],
            "lines+markers" if len(moments) <= 40 else "lines",
            line={**scene.styles[name].line, "shape": "hv" if leaps else "linear"},
            marker={"symbol": scene.styles[name].symbol, "size": 6},
        )
        for name in scene.models
    ]
    goal = scene.experiment.file.stop.probability
    rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": goal, "y1": goal}
    whole = plotting.whole_ticks(x[-1])
    figure = plotting.figure(
        "Probability against readings taken",
        traces,
        plotting.axis(
            "readings taken" + " (log scale)" * long, "log" if long else "linear", **whole
        ),
        plotting.axis("probability", range=[-0.03, 1.05]),
        shapes=[{**rule, "line": {"color": plotting.GREY, "width": 1}, "layer": "below"}],
        hovermode="x unified",
    )
    caption = f"As reported after each change. The grey line is the threshold to stop, {goal:g}."
    caption += " A table's rows count all at once." * leaps
    return Section("history", "Probabilities over time", caption + scene.omission, [figure])
