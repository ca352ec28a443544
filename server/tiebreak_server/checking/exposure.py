"""The utility of a design that tests the leading model."""

import itertools

import numpy as np

from tiebreak_server.checking import coordinates
from tiebreak_server.checking.discrepancy import Field
from tiebreak_server.checking.examination import Examination
from tiebreak_server.design.information import Resolution
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.utility import Batch, Utility
from tiebreak_server.modeling.arrays import Array, Values

# Only this many of the likeliest discrepancies steer the design.
_MOST_PURSUED = 6
# What it is worth to try a variable at a value far from all so far, which a model must do to pass.
_NEW_VALUE = 0.3


class Contrast:
    """What a discrepancy and the model alone predict for one response at some designs."""

    def __init__(self, weight: float, fields: tuple[Field, Field], information: Array) -> None:
        self.weight, self.fields, self.noise = weight, fields, 1 / information
        self.variances = [field.variance() for field in fields]
        self.gap = (fields[0].mean - fields[1].mean) ** 2
        self._learnt = [np.zeros((len(information), 0))] * 2

    def score(self, designs: int) -> Array:
        discrepant, sound = self.variances
        excess = (
            (np.maximum(discrepant + self.gap - sound, 0) / self.noise)
            .reshape(designs, -1)
            .sum(axis=1)
        )
        return self.weight / 2 * np.log1p(excess**2 / (1 + excess))

    def measure(self, row: int) -> None:
        """Condition on a reading at one design. Whatever it is, it will settle part of the gap."""
        before = self.variances[0]
        for i, field in enumerate(self.fields):
            learnt = self._learnt[i]
            column = field.covariance(slice(row, row + 1))[:, 0] - learnt @ learnt[row]
            column /= np.sqrt(self.variances[i][row] + self.noise[row])
            self._learnt[i] = np.column_stack([learnt, column])
            self.variances[i] = np.maximum(self.variances[i] - column**2, 0.0)
        self.gap = self.gap * self.variances[0] / (before + 1e-12)


class Exposure(Utility):
    """log(1 + e^2 / (1 + e)) / 2, where e is the square that a discrepancy is expected to add to a
    reading's residual, over the noise. It is averaged over the discrepancies by their odds.

    It is high where a misfit is still possible, or is already suspected. Like a divergence, it
    falls with the square of a small e, so cheap repeats of a known design are not worth their cost.
    """

    def __init__(self, examination: Examination, predictive: PosteriorPredictive) -> None:
        self.examination, self.predictive = examination, predictive

    def contrasts(self, designs: Array) -> tuple[list[Contrast], Array]:
        """Return the contrasts at some points of every design, and those points' coordinates."""
        examination, space = self.examination, self.predictive.experiment.space
        settings = coordinates.some_points(space, designs).reshape(-1, len(space.settings))
        points = coordinates.of_points(space, settings)
        responses = examination.predict(settings, self.predictive.given)
        # Where no misfit is left to find, the designs still have to be ranked.
        odds = examination.region_odds + 1e-9 * np.minimum(examination.across_designs.odds(), 1)
        hypotheses, found = list(examination.across_designs.responses.items()), []
        for chosen in np.argsort(-odds, axis=None)[:_MOST_PURSUED].tolist():
            r, kernel = divmod(chosen, odds.shape[1])
            name, own = hypotheses[r]
            response = responses[name]
            place = np.column_stack([points, examination.level(name, response)])
            discrepant, sound = (
                own.field(own.likeliest(kernel, large), place, response.slopes)
                for large in (True, False)
            )
            weight = odds[r, kernel] / odds.sum()
            found.append(Contrast(weight, (discrepant, sound), response.information))
        return found, points

    def score(self, designs: Array, resolution: Resolution) -> Array:
        contrasts, points = self.contrasts(designs)
        return _total(contrasts, self.examination.unvisited(points), len(designs))

    def batch(self, candidates: Array, rng: np.random.Generator) -> Batch:
        return _Probes(self, candidates)


def _total(contrasts: list[Contrast], unvisited: Array, designs: int) -> Array:
    novelty = _NEW_VALUE * unvisited.reshape(designs, -1).any(axis=1)
    return np.sum([novelty, *(contrast.score(designs) for contrast in contrasts)], axis=0)


class _Probes:
    """A design in progress is taken for the nearest of the candidates."""

    def __init__(self, utility: Exposure, candidates: Array) -> None:
        self._examination, self._space = utility.examination, utility.predictive.experiment.space
        self._contrasts, self._points = utility.contrasts(candidates)
        self._unit, self._unvisited = (
            self._space.to_unit(candidates),
            self._examination.unvisited(self._points),
        )

    def add(self, design: Array, given: Values) -> None:
        distances = coordinates.squared_distances(self._unit, self._space.to_unit(design[None]))
        rows = np.arange(len(self._points)).reshape(len(self._unit), -1)[distances.argmin()]
        self._unvisited &= self._examination.unvisited(self._points, self._points[rows])
        for contrast, row in itertools.product(self._contrasts, rows.tolist()):
            contrast.measure(row)

    def scores(self) -> Array:
        return _total(self._contrasts, self._unvisited, len(self._unit))
