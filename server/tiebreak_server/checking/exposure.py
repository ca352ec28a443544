"""The utility of a design that tests the leading model."""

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


class Contrast:
    """What a discrepancy and the model alone predict for one response at some designs."""

    def __init__(self, weight: float, fields: tuple[Field, Field], information: Array) -> None:
        self.weight, self.fields, self.noise = weight, fields, 1 / information
        self.variances = [field.variance() for field in fields]
        self.gap = (fields[0].mean - fields[1].mean) ** 2
        self._learnt = [np.zeros((len(information), 0))] * 2

    def score(self, designs: int) -> Array:
        discrepant, sound = self.variances
        excess = np.maximum(discrepant + self.gap - sound, 0) / (self.noise + sound)
        return self.weight / 2 * np.log1p(excess.reshape(designs, -1).sum(axis=1))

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
    """log(E[(z - m)^2 | discrepancy] / E[(z - m)^2 | none]) / 2, with m the model's prediction.

    It is averaged over the discrepancies by their odds. It is high where a misfit is still
    possible, or is already suspected, and no change in the parameters could explain it away.
    """

    def __init__(self, examination: Examination, predictive: PosteriorPredictive) -> None:
        self.examination, self.predictive = examination, predictive

    def contrasts(self, designs: Array) -> list[Contrast]:
        """Each has a row for some points of every design."""
        examination, space = self.examination, self.predictive.experiment.space
        settings = coordinates.some_points(space, designs).reshape(-1, len(space.settings))
        points = coordinates.of_points(space, settings)
        responses = examination.predict(settings, self.predictive.given)
        # Where no misfit is left to find, the designs still have to be ranked.
        odds = examination.region_odds + 1e-9 * examination.across_designs.odds()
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
        return found

    def score(self, designs: Array, resolution: Resolution) -> Array:
        return np.sum(
            [contrast.score(len(designs)) for contrast in self.contrasts(designs)], axis=0
        )

    def batch(self, candidates: Array, rng: np.random.Generator) -> Batch:
        return _Probes(self, candidates)


class _Probes:
    """A design in progress is taken for the nearest of the candidates."""

    def __init__(self, utility: Exposure, candidates: Array) -> None:
        self._space, self._contrasts = (
            utility.predictive.experiment.space,
            utility.contrasts(candidates),
        )
        self._unit = self._space.to_unit(candidates)

    def add(self, design: Array, given: Values) -> None:
        distances = coordinates.squared_distances(self._unit, self._space.to_unit(design[None]))
        for contrast in self._contrasts:
            for row in np.arange(len(contrast.noise)).reshape(len(self._unit), -1)[
                distances.argmin()
            ]:
                contrast.measure(int(row))

    def scores(self) -> Array:
        return np.sum([contrast.score(len(self._unit)) for contrast in self._contrasts], axis=0)
