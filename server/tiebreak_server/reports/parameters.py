"""Each parameter's posterior, in numbers and as a shape over its prior."""

import math

import numpy as np
from scipy import ndimage

from tiebreak.results import Summary
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.reports.layout import Cell, Density, Section, Table, estimate, number, rounded
from tiebreak_server.reports.scene import Scene

_DRAWS, _BINS = 2_000, 40


def parameters_section(scene: Scene) -> Section | None:
    summaries = scene.state.posterior()
    rows: list[list[Cell]] = []
    for name in scene.models:
        if not summaries.get(name) or not math.isfinite(scene.standing.log_evidence[name]):
            continue
        prior = scene.experiment.model(name).prior
        scores = np.random.default_rng(0).standard_normal((len(prior.names), 5 * _DRAWS))
        before, after = prior.from_normal(scores), scene.state.draws(name, _DRAWS)
        for i, (parameter, summary) in enumerate(summaries[name].items()):
            shape = _density(after[parameter], before[parameter], scene.styles[name].colour)
            rows.append(["" if i else name, parameter, *_numbers(summary), shape])
    if not rows:
        return None
    header = ["Model", "Parameter", "Median", "95% interval", "Mean ± sd", "Distribution"]
    caption = "The priors, since no reading counts yet."
    if scene.standing.observations:
        caption = (
            "Posteriors, each supposing that its model is right. The dashed line is the prior."
        )
    return Section("parameters", "Parameters", caption + scene.omission, table=Table(header, rows))


def _numbers(s: Summary) -> list[str]:
    # A wide, skewed posterior needs more places at its lower end.
    spread = min(s.median - s.low, s.high - s.median, 10 * s.low if s.low > 0 else math.inf) / 2
    low, median, high = rounded([s.low, s.median, s.high], spread)
    return [median, f"{low} to {high}", estimate(s.mean, s.sd)]


def _density(posterior: Array, prior: Array, colour: str) -> Density | str:
    posterior = posterior[np.isfinite(posterior)]
    low, high = np.quantile(posterior, [0.002, 0.998]) if len(posterior) else (0, 0)
    if not high - low > 1e-12 * abs(high):
        return ""
    # A log scale suits a positive parameter whose median sits far down its range.
    log = bool(low > 0 and np.median(posterior) < low + 0.1 * (high - low))
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)
    after, before = (
        ndimage.gaussian_filter1d(np.histogram(draws, edges)[0] / len(draws), 1.0)
        for draws in (posterior, prior)
    )
    x, top = np.linspace(0, 100, _BINS), max(after.max(), before.max())
    shapes = [
        " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x.tolist(), heights.tolist(), strict=True))
        for heights in (29.5 - 29 * after / top, 29.5 - 29 * before / top)
    ]
    ends = [number(low, 2), number(high, 2)] if log else rounded([low, high], (high - low) / 2)
    return Density(shapes[0], shapes[1], colour, ends[0], ends[1], log)
