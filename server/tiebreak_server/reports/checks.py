"""Whether the models fit the readings, and what the verdict owes to the priors."""

import math
from collections.abc import Mapping

from tiebreak.results import Fit
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Section, Table, probability
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.reports.scene import MOST_FIGURES, Scene

# Residuals are drawn for this many of the most probable models, and for this many latest points.
_MOST_MODELS, _MOST_POINTS = 3, 600
# The residuals of a model less probable than this can be large enough to flatten the others.
_PLAUSIBLE = 1e-3
_FEW_POINTS = 60
# Of a right model's normal scores, 95% lie within the first distance of 0. The axis reaches
# the second at least.
_USUAL, _REACH = 1.96, 3.0
_MARKS = {"failed": "flagged", "doubtful": "flagged", "unreliable": "flagged"}


def fit_section(scene: Scene) -> Section | None:
    if not scene.counted:
        return None
    fits, odds = scene.fits, scene.standing.probabilities
    rows = [
        [name, fit.check, f"{fit.distance:.2f}", f"{fit.noise:.2f}", fit.message]
        for name, fit in fits.items()
    ]
    header = ["Model", "Check", "Misfit (noise sds)", "Scatter (noise sds)", "Finding"]
    table = Table(header, rows, [_MARKS.get(fit.check, "") for fit in fits.values()])
    leading = sorted(fits, key=odds.__getitem__, reverse=True)[:_MOST_MODELS]
    drawn = {name: fit for name, fit in fits.items() if name in leading and odds[name] > _PLAUSIBLE}
    figures = [_residuals(scene, drawn, name) for name in scene.experiment.responses[:MOST_FIGURES]]
    caption = (
        "A probability only compares the rivals; this compares each with the readings. If a model "
        "is right, its residuals show no pattern, and 95% of them lie in the grey band."
    )
    if len(drawn) < len(fits):
        caption += " Only the most probable models are drawn."
    if any(len(fit.numbers) > _MOST_POINTS for fit in drawn.values()):
        caption += f" Only the latest {_MOST_POINTS} residuals are drawn."
    return Section("fit", "Does each model fit?", caption, figures, table)


def _residuals(scene: Scene, fits: Mapping[str, Fit], response: str) -> Figure:
    traces = []
    for name, fit in fits.items():
        style, scores = scene.styles[name], fit.residuals.get(response, [])[-_MOST_POINTS:]
        x = _spread(fit.numbers, scene.space.points)[len(fit.numbers) - len(scores) :]
        size = 7 if len(scores) <= _FEW_POINTS else 4
        marker = {"color": style.colour, "symbol": style.symbol, "size": size}
        traces.append(plotting.trace(name, x, scores, "markers", marker=marker))
    band = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": -_USUAL, "y1": _USUAL}
    look = {"fillcolor": plotting.GRID, "opacity": 0.6, "line": {"width": 0}, "layer": "below"}
    title = "reading, with its points in order" if scene.space.series else "reading"
    x_axis = plotting.axis(
        title, hoverformat=",~f", **plotting.whole_ticks(len(scene.observations))
    )
    reach = max([_REACH, *(1.08 * abs(y) for trace in traces for y in trace["y"] if y)])
    y_axis = plotting.axis("normal score", range=[-reach, reach])
    label = f"Residuals of {response}, in the order measured"
    return plotting.figure(label, traces, x_axis, y_axis, shapes=[band | look])


def _spread(numbers: list[int], points: int) -> list[float]:
    """Lay the points of each run out between its number and the next."""
    first = {number: row for row, number in reversed(list(enumerate(numbers)))}
    return [round(n + 0.8 * (row - first[n]) / points, 4) for row, n in enumerate(numbers)]


def sensitivity_section(scene: Scene) -> Section | None:
    if not (found := scene.sensitivity):
        return None
    leader = scene.leader
    factors = sorted({variation.factor for variation in found.variations})
    cells = {(v.parameter, v.factor): v.probabilities for v in found.variations}
    parameters = dict.fromkeys(variation.parameter for variation in found.variations)
    rows = [[name, *(_standing(cells[name, c], leader) for c in factors)] for name in parameters]
    header = ["Prior of", *(f"{factor:g} times as wide" for factor in factors)]
    caption = (
        f"The probability of {leader}, now {probability(found.probabilities[leader])}, if one "
        "parameter's prior had another width in every model that has it. A bounded prior keeps "
        "its bounds. If no prior were vaguer than one reading, "
        f"it would be {_standing(found.fractional, leader)}."
    )
    title = "How much is owed to the priors?"
    return Section("sensitivity", title, caption, table=Table(header, rows), prose=[found.message])


def _standing(probabilities: Mapping[str, float], leader: str) -> str:
    if not math.isfinite(probabilities[leader]):
        return "unknown"
    best = max(probabilities, key=probabilities.__getitem__)
    return probability(probabilities[leader]) + f" ({best} leads)" * (best != leader)
