"""An instrument that follows a model, for rehearsals, demonstrations and tests."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiebreak.results import describe
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.distribution import scalar
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import RUN, Model, Prediction
from tiebreak_server.modeling.model_schema import ReadingsSection
from tiebreak_server.modeling.observation import ABOVE, BELOW, EXACT, Reading
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.variables import Value
from tiebreak_server.predictive import predictive_model


@quiet
def draw_parameters(
    model: Model, rng: np.random.Generator, fixed: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Draw parameters from the prior, given the `fixed` ones."""
    fixed = fixed or {}
    for name in fixed:
        if name not in model.prior.names:
            raise unknown(f"Model {model.name}", "parameter", name, model.prior.names)
    values: dict[str, Array] = {}
    for name, marginal in model.prior.marginals.items():
        drawn = marginal.from_normal(rng.standard_normal(1), values)
        values[name] = np.array([fixed[name]], dtype=float) if name in fixed else drawn
    return {name: float(value[0]) for name, value in values.items()}


def draw_readings(
    prediction: Prediction, rng: np.random.Generator, shape: tuple[int, ...]
) -> dict[str, Array]:
    """Draw each response, as an array of `shape`, to which the prediction must broadcast."""
    responses = prediction.responses
    linked = [name for name in responses if any(name in pair for pair in prediction.correlations)]
    dependent = prediction.source.responses.parents if prediction.source else {}
    later = {*linked, *dependent}
    readings = {n: d.sample(rng, shape) for n, d in responses.items() if n not in later}
    if linked:
        matrix = np.tile(np.eye(len(linked)), (*shape, 1, 1))
        for pair, value in prediction.correlations.items():
            i, j = map(linked.index, pair)
            matrix[..., i, j] = matrix[..., j, i] = np.nan_to_num(value)
        variances, directions = np.linalg.eigh(matrix)
        noise = np.sqrt(np.maximum(variances, 0)) * rng.standard_normal(variances.shape)
        scores = np.einsum("...ij,...j->i...", directions, noise)
        readings |= {n: responses[n].from_normal(z) for n, z in zip(linked, scores, strict=True)}
    for name in dict.fromkeys([*prediction.awaited, *dependent]):
        if name not in readings:
            known = {n: reported(responses[n].instrument, y)[1] for n, y in readings.items()}
            readings[name] = prediction.given(known).responses[name].sample(rng, shape)
    return readings


def reported(instrument: ReadingsSection | None, values: Array) -> tuple[Array, Array]:
    """Return the sides, and the numbers or limits, that an instrument shows for true values."""
    side, shown = np.full(np.shape(values), EXACT), values
    if instrument is None:
        return side, shown
    if instrument.resolution:
        shown = np.rint(values / instrument.resolution) * instrument.resolution
    for limit, beyond in ((instrument.below, BELOW), (instrument.above, ABOVE)):
        if limit is not None:
            outside = beyond * (values - limit) > 0
            side, shown = np.where(outside, beyond, side), np.where(outside, limit, shown)
    return side, shown


class Instrument:
    def __init__(
        self,
        experiment: Experiment,
        model: Model,
        parameters: Mapping[str, float],
        rng: np.random.Generator,
    ) -> None:
        self.experiment, self.model, self.rng = experiment, model, rng
        self._values = {name: scalar(value) for name, value in parameters.items()}
        self._runs = 0
        self._memory: dict[Any, Any] = {}

    @quiet
    def measure(
        self, design: Mapping[str, Value], given: Mapping[str, Value] | None = None
    ) -> dict[str, Any]:
        """Return one reading of every response, rounded and censored as the file says."""
        experiment, space = self.experiment, self.experiment.space
        values = self._values | experiment.encode_given(experiment.check_given(given or {}))
        if space.series:
            values |= space.columns(space.encode([design])) | {RUN: scalar(self._runs)}
            self._runs += 1
        else:
            values |= zip(space.settings, space.encode([design])[0], strict=True)
        predictive = predictive_model(self.model)
        values |= predictive.draw_latent(values, self._memory, self.rng)
        shape = (space.points, 1) if space.series else ()
        drawn = draw_readings(self.model.predict(values), self.rng, shape)
        if not all(np.all(abs(value) < 1e300) for value in drawn.values()):
            parameters: dict[str, Any] = {
                name: float(value) for name, value in self._values.items()
            }
            cause = f"is undefined at {describe(dict(design))} with {describe(parameters)}."
            raise problem(f"Model {self.model.name}", cause)
        read = {n: reported(experiment.readings.get(n), drawn[n])[1] for n in self.model.reads}
        predictive.advance(values | read, self._memory)
        shown = {n: [self._shown(n, y) for y in np.ravel(drawn[n])] for n in experiment.responses}
        return {name: listed if space.series else listed[0] for name, listed in shown.items()}

    @quiet
    def effects(self, given: Mapping[str, Value]) -> dict[str, float]:
        """Return the true effects of the group that `given` names."""
        values = self._values | self.experiment.encode_given(self.experiment.check_given(given))
        latent = predictive_model(self.model).draw_latent(values, self._memory, self.rng)
        return {name: float(latent[name]) for name in self.model.effects}

    def _shown(self, response: str, value: Array) -> Reading:
        if (instrument := self.experiment.readings.get(response)) is None:
            return float(value)
        side, shown = reported(instrument, value)
        # Three steps of 0.1 are shown as 0.3.
        number = float(f"{shown:.15g}")
        return number if side == EXACT else f"{'<' if side == BELOW else '>'}{number!r}"
