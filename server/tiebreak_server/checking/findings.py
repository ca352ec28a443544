"""An examination's result, in numbers and in words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiebreak.results import Fit, describe
from tiebreak_server.checking.discrepancy import SCALES, Discrepancy, Hypotheses, Kernel
from tiebreak_server.checking.examination import Examination, Suspicion
from tiebreak_server.checking.linearisation import Linearisation
from tiebreak_server.modeling.arrays import Array

# Readings made in order of design confound the two. Another cause is named in place of the designs
# only if its log odds are higher by this share, and by these nats.
_CLEARLY_SHARE, _CLEARLY_NATS = 0.1, 2.0
# Suspicions with these odds are all sure, and the one that explains the readings best is named.
_SERIOUS = 100.0
_NEIGHBOURHOOD = Kernel(0.06, np.inf, 1.0)


class Misfit(NamedTuple):
    """The best estimate of a discrepancy, in noise sds."""

    # Its value in each cell, and its root mean square.
    values: Array
    distance: float
    # The scatter of the readings about it.
    noise: float


def _misfit(discrepancy: Discrepancy, response: str) -> Misfit:
    own = discrepancy.responses[response]
    gauge = discrepancy.measured_gauges()[list(discrepancy.responses).index(response)]
    left = gauge.projection @ own.field(own.likeliest(None, None), gauge.points).mean
    values = left[: len(own.weight)] * np.sqrt(discrepancy.counts.sum() / discrepancy.counts)
    chances = np.exp(own.log_weights - own.log_weights.max()).sum(axis=(0, 1))
    return Misfit(values, float(np.linalg.norm(left)), float(chances @ SCALES / chances.sum()))


def _likeliest(suspicions: Sequence[Suspicion]) -> Suspicion:
    least = min(max(suspicion.odds for suspicion in suspicions), _SERIOUS) / 2
    serious = [suspicion for suspicion in suspicions if suspicion.odds >= least]
    first, top = serious[0], max(serious, key=lambda suspicion: suspicion.odds_of_any)
    lead = np.log(top.odds_of_any / first.odds_of_any)
    clear = top.cause == "noise" or lead > _CLEARLY_NATS + _CLEARLY_SHARE * np.log(top.odds_of_any)
    return top if clear else first


def chance_in_words(probability: float) -> str:
    return "probability above 0.9999" if probability > 0.9999 else f"probability {probability:.4g}"


def _about(size: float) -> str:
    return f"{float(f'{size:.2g}'):,g}"


def ruled_out(room: float) -> str:
    size = f"{_about(room)} noise sds (RMS)"
    return f"The readings rule out a misfit above {size}, but not a smaller one."


def where(examination: Examination) -> str:
    """Say how the readings depart from the model, as the end of a sentence."""
    suspicion = _likeliest(examination.suspicions)
    response, discrepancy = suspicion.response, suspicion.discrepancy
    values, distance, noise = _misfit(discrepancy, response)
    if suspicion.cause == "noise":
        return f"{response} scatters about {_about(noise)} times as much as its stated noise allows"
    rows = discrepancy.centre_rows
    if suspicion.cause == "drift":
        change = np.polyfit(rows / len(examination.rows), values, 1, w=discrepancy.counts**0.5)[0]
        trend = f", {'up' if change > 0 else 'down'} by {_about(abs(change))} in all"
        return (
            f"{response} drifts over the order of the runs, by {_about(distance)} noise sds (RMS)"
            f"{trend if abs(change) > 2 * distance else ''}"
        )
    worst, gap = _worst_cell(discrepancy.responses[response])
    place = _place(examination, suspicion.variable, rows[worst])
    return (
        f"{response} is {_about(distance)} noise sds off (RMS), and {_about(abs(gap))} "
        f"{'above' if gap > 0 else 'below'} the model at {place}"
    )


def _worst_cell(own: Hypotheses) -> tuple[int, float]:
    """Return the cell around which the readings depart most surely, and their mean score there."""
    near = _NEIGHBOURHOOD.correlation(own.centres, own.centres)
    sums = near @ own.scores
    worst = int((abs(sums) / np.sqrt(near**2 @ own.weight + 1e-9)).argmax())
    return worst, float(sums[worst] / (near[worst] @ own.weight))


def _place(examination: Examination, variable: str, row: int) -> str:
    """Name a row's design, or its value of one variable."""
    experiment = examination.experiment
    if variable not in experiment.given:
        design = experiment.space.decode_point(examination.settings[row])
        return describe({variable: design[variable]} if variable in design else design)
    if experiment.given[variable].labelled:
        return f"one {variable}"
    return describe({variable: float(examination.rows.column(variable)[row])})


def no_data() -> Fit:
    return Fit("untested", 1.0, "", 0.0, 1.0, "No observation counts yet.", [], {})


def fit(examination: Examination, numbers: Sequence[int], has_won: bool) -> Fit:
    """`numbers` has the observation that each row of the posterior's data belongs to. A model
    that `has_won` passed at an earlier reading, and stays passed until there is cause for doubt."""
    posterior, odds = examination.posterior, examination.odds
    suspicion = _likeliest(examination.suspicions)
    _, distance, noise = _misfit(examination.across_designs, suspicion.response)
    model = examination.model
    if len(model.rows) < len(posterior.data):
        model = Linearisation(posterior)
    residuals = {name: scores.tolist() for name, scores in model.scores().items()}
    found = Fit("untested", odds, "", distance, noise, "", list(numbers), residuals)
    if posterior.unreliable:
        found.check, found.message = "unreliable", posterior.unreliable
    elif examination.doubtful:
        failed = examination.failed
        found.check, found.cause = "failed" if failed else "doubtful", suspicion.cause
        found.message = f"It {'does' if failed else 'may'} not fit: {where(examination)}."
    elif has_won or examination.passed:
        found.check, found.message = "passed", ruled_out(examination.room)
    else:
        found.message = "No misfit shows, but the readings do not yet rule one out."
    return found
