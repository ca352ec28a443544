"""Each parameter's posterior, in numbers and as a shape over its prior."""

import math

import numpy as np
from scipy import ndimage

from tiebreak.results import AVERAGED, Summary
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.reports.layout import (
    Cell,
    Density,
    Section,
    Table,
    estimate,
    number,
    rounded,
    setting,
)
from tiebreak_server.reports.plotting import GREY
from tiebreak_server.reports.scene import Scene

_DRAWS, _BINS = 2_000, 40
_HEADER = ["Median", "95% interval", "Mean ± sd", "Distribution"]


def parameters_section(scene: Scene) -> Section | None:
    rows: list[list[Cell]] = []
    for name in scene.models:
        prior = scene.experiment.model(name).prior
        if name not in scene.summaries or not prior.names:
            continue
        scores = np.random.default_rng(0).standard_normal((len(prior.names), 5 * _DRAWS))
        before, after = prior.from_normal(scores), scene.state.draws(name, _DRAWS)
        for i, parameter in enumerate(prior.names):
            shape = _density(after[parameter], before[parameter], scene.styles[name].colour)
            rows.append(
                ["" if i else name, parameter, *_numbers(scene.summaries[name][parameter]), shape]
            )
    if not rows:
        return None
    caption = "The priors, since no reading counts yet."
    if scene.standing.observations:
        caption = (
            "Posteriors, each supposing that its model is right. The dashed line is the prior."
        )
    table = Table(["Model", "Parameter", *_HEADER], rows)
    return Section(
        "parameters", "Parameters", caption + scene.omission, table=table, notes=_doubts(scene)
    )


def targets_section(scene: Scene) -> Section | None:
    """Return the quantities that the file asks about, averaged over the models and under each."""
    experiment = scene.experiment
    if not experiment.has_targets:
        return None
    # Only a target of one group needs to know which.
    group = scene.given if any(model.group_targets for model in experiment.models) else None
    summaries = scene.state.posterior(group) if group else scene.summaries
    sources = [name for name in dict.fromkeys([AVERAGED, *scene.models]) if name in summaries]
    draws = {name: scene.state.draws(name, _DRAWS, group) for name in sources}
    rows: list[list[Cell]] = []
    for target in experiment.targets:
        for i, name in enumerate(name for name in sources if target in summaries[name]):
            style = scene.styles.get(name)
            shape = _density(draws[name][target], None, style.colour if style else GREY)
            source = name if style else "averaged over the models"
            rows.append(["" if i else target, source, *_numbers(summaries[name][target]), shape])
    caption = "What the experiment is to estimate"
    caption += f", for {setting(group)}." if group else "."
    caption += " These are the priors, since no reading counts yet." * (not scene.counted)
    if len(scene.styles) > 1 and AVERAGED in sources:
        caption += " An average weighs the models that define the target by their probabilities."
    for target, sd in experiment.file.stop.precision.items():
        caption += f" The sd of {target} is to reach {sd:g}."
    table = Table(["Target", "Model", *_HEADER], rows)
    return Section(
        "targets", "Targets", caption + scene.omission, table=table, notes=_doubts(scene)
    )


def _doubts(scene: Scene) -> list[str]:
    names = " and ".join(scene.standing.unreliable)
    return [f"The posterior of {names} could not be verified, and may be wrong."] if names else []


def _numbers(s: Summary) -> list[str]:
    # A wide, skewed posterior needs more places at its lower end.
    spread = min(s.median - s.low, s.high - s.median, 10 * s.low if s.low > 0 else math.inf) / 2
    low, median, high = rounded([s.low, s.median, s.high], spread)
    return [median, f"{low} to {high}", estimate(s.mean, s.sd)]


def _density(posterior: Array, prior: Array | None, colour: str) -> Density | str:
    posterior = posterior[np.isfinite(posterior)]
    low, high = np.quantile(posterior, [0.002, 0.998]) if len(posterior) else (0, 0)
    if not high - low > 1e-12 * abs(high):
        return ""
    # A log scale suits a positive parameter whose median sits far down its range.
    log = bool(low > 0 and np.median(posterior) < low + 0.1 * (high - low))
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)
    after, before = (
        ndimage.gaussian_filter1d(np.histogram(draws, edges)[0] / len(draws), 1.0)
        for draws in (posterior, posterior if prior is None else prior)
    )
    x, top = np.linspace(0, 100, _BINS), max(after.max(), before.max())
    shapes = [
        " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x.tolist(), heights.tolist(), strict=True))
        for heights in (29.5 - 29 * after / top, 29.5 - 29 * before / top)
    ]
    ends = [number(low, 2), number(high, 2)] if log else rounded([low, high], (high - low) / 2)
    return Density(shapes[0], "" if prior is None else shapes[1], colour, ends[0], ends[1], log)
