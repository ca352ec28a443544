"""Constraints that change as a session goes on: those on predictions, and the limit on repeats."""

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.design.information.outcomes import at_row
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.sample import Sample
from tiebreak_server.modeling import work
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.predictive.simulated import draw_readings

# Particles, and the standard errors by which a probability must clear its bound. A few settle most
# designs. All of them judge the rest, with a margin, since the best design is often on the bound.
_FIRST_LOOK, _LAST_LOOK = (256, 4.0), (None, 1.0)
# Noise is drawn at least this often, even for a model with no parameters.
_LEAST_DRAWS = 2048


class NoDesign(InvalidArgument):
    """The region has designs, but none may be suggested now."""


def _chances_under(sample: Sample, columns: dict[str, Array], rows: int) -> tuple[Array, float]:
    """Return each event's probability at each row, and the effective number of draws."""
    model, weights, values = sample.model, sample.weights, {**sample.values, **columns}
    if model.events.inputs.intersection(model.readable):
        if len(weights) == 1:
            weights = np.full(_LEAST_DRAWS, 1 / _LEAST_DRAWS)
        shape, prediction = (1, len(weights)), sample.predict(columns)
        # Every row has the same random numbers, so a design's verdict is its own.
        drawn = [
            draw_readings(at_row(prediction, i), np.random.default_rng(0), shape)
            for i in range(rows)
        ]
        values |= {name: np.vstack([each[name] for each in drawn]) for name in model.readable}
    found = [
        np.broadcast_to(event, (rows, len(weights))) @ weights
        for event in model.events(values, True)
    ]
    return np.array(found), 1 / (weights @ weights) if len(weights) > 1 else np.inf


def chances(
    predictive: PosteriorPredictive, designs: Array, particles: int | None
) -> tuple[Array, float]:
    """Return P(event | data), (events, designs, points), and the effective number of draws."""
    space = predictive.experiment.space
    result, variance = np.zeros((len(space.events), len(designs), space.points)), 0.0
    for probability, sample in zip(
        predictive.probabilities, predictive.samples(particles), strict=True
    ):
        draws = np.inf
        for block in blocks(len(designs), len(sample) * space.points, 2**17):
            work.checkpoint()
            rows = (block.stop - block.start) * space.points
            found, draws = _chances_under(sample, space.columns(designs[block]), rows)
            result[:, block] += probability * found.reshape(len(result), -1, space.points)
        variance += probability**2 / draws
    return result, 1 / np.float64(variance)


def is_safe(
    predictive: PosteriorPredictive, designs: Array, previous: Array | None = None
) -> Array:
    """Return whether each design meets the constraints that use probability(...)."""
    space = predictive.experiment.space
    safe, waiting = np.zeros(len(designs), dtype=bool), np.arange(len(designs))
    for particles, errors in (_FIRST_LOOK, _LAST_LOOK):
        found, draws = chances(predictive, designs[waiting], particles)
        # Wilson's interval, which is not empty when no draw has the event.
        pull = errors**2 / draws
        reach = np.sqrt(np.maximum(pull * found * (1 - found), 0) + pull**2 / 4)
        low, high = (
            space.allows_chances(
                designs[waiting],
                predictive.given,
                previous,
                (found + pull / 2 + side * reach) / (1 + pull),
            )
            for side in (-1, 1)
        )
        safe[waiting] = low & high
        if not len(waiting := waiting[low != high]):
            break
    return safe


class Restrictions:
    """Says which designs may be suggested, after those that were measured or are `taken`."""

    def __init__(self, predictive: PosteriorPredictive, taken: Array) -> None:
        self.predictive, self.taken = predictive, taken
        self.space, self.most = (
            predictive.experiment.space,
            predictive.experiment.file.search.max_repeats,
        )
        self._safe: dict[bytes, bool] = {}

    def take(self, design: Array) -> None:
        self.taken = np.vstack([self.taken, design])

    def permits(self, designs: Array, previous: Array | None) -> Array:
        permitted = self._is_fresh(designs)
        if self.space.events:
            moved = (
                b"" if previous is None or not self.space.constrains_moves else previous.tobytes()
            )
            keys = [design.tobytes() + moved for design in designs]
            if new := [i for i, key in enumerate(keys) if key not in self._safe]:
                safe = is_safe(self.predictive, designs[new], previous)
                self._safe.update(zip([keys[i] for i in new], safe, strict=True))
            permitted &= np.array([self._safe[key] for key in keys], dtype=bool)
        return permitted

    def _is_fresh(self, designs: Array) -> Array:
        fresh = np.ones(len(designs), dtype=bool)
        if self.most and len(self.taken) >= self.most:
            distinct, counts = np.unique(self.taken, axis=0, return_counts=True)
            for block in blocks(len(designs), distinct.size):
                fresh[block] = self.space.near(designs[block, None], distinct) @ counts < self.most
        return fresh

    def refusal(self, designs: Array, previous: Array | None) -> NoDesign:
        """Return the error for `designs` of which none is permitted."""
        if self.space.events and not is_safe(self.predictive, designs, previous).any():
            return NoDesign(
                "No design is safe: none meets search.constraints with what is known so far. "
                "Add observations that narrow the predictions, or amend a constraint, a range or "
                "a prior."
            )
        return NoDesign(
            f"No design is left: each allowed one has reached search.max_repeats = {self.most}. "
            "Amend that limit or the design variables."
        )
