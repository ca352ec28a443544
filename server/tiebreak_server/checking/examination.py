"""Test one model's fit: across the designs, along the given values, in its noise and over time."""

from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tiebreak_server.checking import coordinates
from tiebreak_server.checking.discrepancy import Discrepancy, Kernel, Size
from tiebreak_server.checking.linearisation import Linearisation, Response
from tiebreak_server.design.candidates import Candidates, spread
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.restrictions import is_safe
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.space import DesignSpace

Cause = Literal["designs", "given", "noise", "drift"]

# A model fails at these odds for a misfit. A right model reaches odds of k with a chance of at
# most 1 / k, however often it is tested (Ville's inequality).
_FAILED, _DOUBTFUL = 200.0, 10.0
# It passes once the odds for a misfit anywhere in the region are below the first of these, and
# those for any kind of misfit in the readings are below the second.
_SURVIVED, _UNSUSPECTED = 1 / 45, 1.0
# Many readings at a few designs give long odds, and say nothing of the rest. So the readings must
# also pin a misfit down to this many noise sds over the region. No experiment could with more than
# a few settings; it is then enough to have measured this many designs for each variable.
_EXPLORED, _FEW_SETTINGS, _DESIGNS_PER_VARIABLE = 0.85, 3, 5
# Nor may any variable have a value further than this share of its range from a measured one.
_WIDEST_GAP = 0.36
# A response that is in none of this many last readings, nor this share of all, is not awaited.
_LATELY, _OFTEN = 10, 0.25
# The odds for too much noise must be below this.
_QUIET = 0.35
# A model passes if its misfit is below the first size, in noise sds, and fails if it is above the
# second. The overlap lets every test end.
_PASSABLE, _MATERIAL = 0.5, 0.38
# The confidence of the bound on a misfit that a test may have missed.
_CONFIDENCE = 0.95
# The prior shares of the kinds of misfit.
_SHARES: dict[Cause, float] = {"designs": 0.4, "given": 0.1, "noise": 0.25, "drift": 0.25}
# A misfit may be smooth in the design, and change fastest where the prediction does. Or the model
# may have the wrong link: then the misfit is a function of the predicted level alone.
_ACROSS_DESIGNS = (Kernel(0.36, 0.4, 2.0), Kernel(np.inf, 0.25, 2.5))
# Among many variables, a bend along one would be lost in those.
_ALONG_EACH = Kernel(0.35, np.inf, 2.5, additive=True)
# Groups that were measured at different designs can pass a misfit off as their own spread.
_BETWEEN_GROUPS, _FEWEST_GROUPS = Kernel(0.36, np.inf, 2.0, spread=0.25), 3
_ALONG_ONE_AXIS = (Kernel(0.2, np.inf, 1.5), Kernel(0.6, np.inf, 3.0))
# Longer records are thinned to the latest rows and an even sample of the rest.
_MOST_ROWS, _LATEST_ROWS = 1200, 200
# The designs that stand for the region, and those of them at which a misfit is measured.
_SPREAD, _REFERENCE_POINTS = 512, 32
_GOLDEN = (5**0.5 - 1) / 2
_SPREADS: WeakKeyDictionary[Candidates, tuple[Array, ...]] = WeakKeyDictionary()


class Suspicion(NamedTuple):
    """The odds for one kind of misfit, and where they were found."""

    # For a misfit that is material; for one too large to pass; and for one of any size.
    odds: float
    odds_to_block: float
    odds_of_any: float
    cause: Cause
    response: str
    discrepancy: Discrepancy
    # The variable along which it was sought; empty for the whole design, or the order of the runs.
    variable: str = ""

    def weighted(self, share: float) -> "Suspicion":
        return Suspicion(
            self.odds * share, self.odds_to_block * share, self.odds_of_any * share, *self[3:]
        )


def _suspicion(cause: Cause, discrepancy: Discrepancy, variable: str = "") -> Suspicion:
    material = blocking = any_size = discrepancy.odds().sum(axis=1)
    # Only a suspicion that could decide something is worth measuring.
    if any_size.mean() > _UNSUSPECTED / 2:
        material, blocking = discrepancy.measured_odds((_MATERIAL, _PASSABLE))
    odds = material.mean().item(), blocking.mean().item(), any_size.mean().item()
    return Suspicion(
        *odds, cause, list(discrepancy.responses)[material.argmax()], discrepancy, variable
    )


def _some_rows(count: int) -> Array | None:
    if count <= _MOST_ROWS:
        return None
    # An irrational stride cannot fall into step with designs that come round in turn.
    place = np.arange(count)
    return (place * _GOLDEN % 1 < (_MOST_ROWS - _LATEST_ROWS) / count) | (
        place >= count - _LATEST_ROWS
    )


def _evenly(points: Array, count: int) -> Array:
    """Return some rows that stand for all. In many dimensions, the farthest would be corners."""
    if points.shape[1] > _FEW_SETTINGS + 1 and len(points) > count:
        return np.argsort(np.arange(len(points)) * _GOLDEN % 1)[:count]
    return coordinates.farthest_points(points, count)[0]


def _spread(space: DesignSpace, candidates: Candidates) -> tuple[Array, ...]:
    """Return some designs; and for points that stand for the region, which of them each belongs
    to, its settings and its coordinates."""
    settings = coordinates.some_points(space, candidates.designs).reshape(-1, len(space.settings))
    points = coordinates.of_points(space, settings)
    rows = _evenly(points, _SPREAD)
    used, owners = np.unique(rows // (len(points) // len(candidates.designs)), return_inverse=True)
    return candidates.designs[used], owners, settings[rows], points[rows]


class Examination:
    """Each part is computed when it is first asked for. Call them `quiet`."""

    def __init__(self, experiment: Experiment, posterior: Posterior) -> None:
        self.experiment, self.posterior, space = experiment, posterior, experiment.space
        self.chosen = _some_rows(len(posterior.data))
        self.model = Linearisation(posterior, self.chosen)
        self.rows = self.model.rows
        self.settings = self.rows.rows[:, : len(space.settings)]
        latest = self.rows[-1:].settings
        given = {name: latest[name] for name in experiment.given}
        if (candidates := spread(experiment, given)) not in _SPREADS:
            _SPREADS[candidates] = _spread(space, candidates)
        designs, owners, settings, self._region_points = _SPREADS[candidates]
        alone = PosteriorPredictive(experiment, [posterior], [0.0], given)
        self._limits = alone.limits
        if space.events and (safe := is_safe(alone, designs)[owners]).any():
            settings, self._region_points = settings[safe], self._region_points[safe]
        self._region = self.predict(settings, given)
        levels = [self.level(name, own.response) for name, own in self.model.residuals.items()]
        self._points = coordinates.of_points(space, self.settings)
        self._varying = [v for v in space.variables if v.levels is None or len(v.levels) > 1]
        kernels = _ACROSS_DESIGNS + (_ALONG_EACH,) * (len(self._varying) > 2)
        if self.model.group.max() + 1 >= _FEWEST_GROUPS:
            kernels += (self._between_groups(),)
        self.across_designs = Discrepancy(self.model, self._points, levels, kernels)

    def _between_groups(self) -> Kernel:
        """Return a kernel over the coordinates that are constant within each group, if any are."""
        _, first, group = np.unique(self.model.group, return_index=True, return_inverse=True)
        constant = (self._points == self._points[first[group]]).all(axis=0)
        lengths = np.where(constant | ~constant.any(), _BETWEEN_GROUPS.length, np.inf)
        return _BETWEEN_GROUPS._replace(length=lengths)

    def predict(self, settings: Array, given: Values) -> dict[str, Response]:
        columns = dict(zip(self.experiment.space.settings, settings.T[:, :, None], strict=True))
        return self.model.at({**given, **columns}, len(settings), self._limits)

    def level(self, name: str, response: Response) -> Array:
        """Return predictions as shares of the range that they have over the region."""
        everywhere = self._region[name].location
        low, high = np.fmin.reduce(everywhere), np.fmax.reduce(everywhere)
        share = (response.location - low) / (high - low if high > low else np.inf)
        return np.where(abs(share) < 1e3, share, 0.0)

    @cached
    def _awaited(self) -> Array:
        """Each response's weight: 0 unless it is still being measured, and 1 on average."""
        measured = np.array([own.precision > 0 for own in self.model.residuals.values()])
        lately = measured[:, -_LATELY * self.experiment.space.points :].any(axis=1)
        awaited = lately | (measured.mean(axis=1) > _OFTEN)
        return awaited / awaited.mean() if awaited.any() else np.ones(len(awaited))

    @cached
    def region_odds(self) -> Array:
        """The odds for a misfit anywhere in the region, (responses, kernels)."""
        return self.across_designs.odds(self._region_sizes, _PASSABLE) * self._awaited[:, None]

    @cached
    def _region_sizes(self) -> list[list[Size]]:
        levels = [self.level(name, response) for name, response in self._region.items()]
        joint = np.column_stack([self._region_points, np.transpose(levels) / len(levels) ** 0.5])
        rows = _evenly(joint, max(_REFERENCE_POINTS, 3 * len(self.model.prior_pull)))
        responses = [Response(*(part[rows] for part in own)) for own in self._region.values()]
        gauges = self.across_designs.gauges(
            [np.column_stack([self._region_points, level])[rows] for level in levels],
            np.full(len(rows), 1 / len(rows)),
            [
                own if awaited else own._replace(information=1e-9 * own.information)
                for own, awaited in zip(responses, self._awaited, strict=True)
            ],
        )
        return self.across_designs.sizes(gauges)

    @cached
    def suspicions(self) -> list[Suspicion]:
        """Each kind of misfit, with its odds multiplied by its prior share."""
        across = self.across_designs
        found = [_suspicion("designs", across)]
        names, noise = list(across.responses), across.noise_odds()
        odds = float(noise.mean())
        found.append(Suspicion(odds, odds, odds, "noise", names[noise.argmax()], across))
        if not self._is_sorted():
            found.append(_suspicion("drift", self._along(self._order())))
        for variable, points in self._single_variables():
            cause: Cause = "given" if variable in self.experiment.given else "designs"
            found.append(_suspicion(cause, self._along(points), variable))
        causes = [suspicion.cause for suspicion in found]
        shares = [_SHARES[cause] / causes.count(cause) for cause in causes]
        return [s.weighted(share) for s, share in zip(found, shares, strict=True)]

    def _is_sorted(self) -> bool:
        """Return whether a table was sorted by a response, outright or within each design. Its
        order is then not that of the runs."""
        repeats = (self.settings[1:] == self.settings[:-1]).all(axis=1)
        for _, y in self.rows.readings.values() if len(repeats) else ():
            steps = np.diff(y[:, 0])
            steps = steps[repeats] if repeats.sum() >= len(steps) / 2 else steps
            if (steps > 0).any() != (steps < 0).any():
                return True
        return False

    def _order(self) -> Array:
        """Return each row's place in the order of the runs. The points of a run share theirs."""
        if self.experiment.space.series:
            return coordinates.of_ranks(self.rows.column("run"))
        place = np.arange(count := len(self.posterior.data))
        return (place if self.chosen is None else place[self.chosen])[:, None] / count

    def _along(self, points: Array) -> Discrepancy:
        levels = np.zeros((len(self.model.residuals), len(points)))
        return Discrepancy(self.model, points, list(levels), _ALONG_ONE_AXIS)

    def _single_variables(self) -> list[tuple[str, Array]]:
        """Return the given variables that vary, and the design's if cells would blur them."""
        experiment, found = self.experiment, []
        labelled = {v.name for v in experiment.space.variables if v.labels}
        labelled |= {name for name, given in experiment.given.items() if given.labelled}
        many = experiment.space.settings if len(experiment.space.settings) > 2 else ()
        for name in (*many, *experiment.given):
            column = self.rows.column(name)
            if column.min() < column.max() and name not in self.posterior.predictive.grouping:
                known = np.unique(column)
                found.append(
                    (name, coordinates.of_labels(column, known))
                    if name in labelled
                    else (name, coordinates.of_ranks(column))
                )
        return found

    @property
    def odds(self) -> float:
        """The odds that the readings show a misfit that matters."""
        return sum(suspicion.odds for suspicion in self.suspicions)

    @property
    def is_unremarkable(self) -> bool:
        """True if there is no sign of a misfit across the designs, or in the noise."""
        across = self.across_designs
        return bool(across.odds().sum(axis=1).mean() + across.noise_odds().mean() < _UNSUSPECTED)

    @property
    def failed(self) -> bool:
        return self.odds >= _FAILED

    @property
    def doubtful(self) -> bool:
        return self.failed or self._odds_to_block >= _DOUBTFUL

    @property
    def _odds_to_block(self) -> float:
        return sum(suspicion.odds_to_block for suspicion in self.suspicions)

    @property
    def passed(self) -> bool:
        if self.region_odds.sum(axis=1).mean() >= _SURVIVED or not self._is_explored():
            return False
        noisy = (self.across_designs.noise_odds() * self._awaited).mean()
        return bool(noisy < _QUIET and self._odds_to_block < _UNSUSPECTED and not self.failed)

    @property
    def room(self) -> float:
        """The largest misfit over the region, in noise sds, that the readings leave room for."""
        pairs = zip(self._region_sizes, self._awaited, strict=True)
        return max(size.at_most(_CONFIDENCE) for own, awaited in pairs if awaited for size in own)

    def unvisited(self, points: Array, visited: Array | None = None) -> Array:
        """Return which coordinates of `points` are far from all the measured or `visited` ones."""
        visited = self._points[self.across_designs.centre_rows] if visited is None else visited
        return abs(points[:, None] - visited).min(axis=1) * len(self._varying) ** 0.5 > _WIDEST_GAP

    def _is_explored(self) -> bool:
        unknown = np.mean(
            [max(size.unknown for size in own) for own in self._region_sizes] * self._awaited
        )
        space, varying = self.experiment.space, self._varying
        if self.unvisited(self._region_points).any():
            return False
        if unknown <= _EXPLORED**2:
            return True
        if self._points.shape[1] <= _FEW_SETTINGS:
            return False
        # The points of a run are one design.
        designs = self.settings[:, [name != space.series for name in space.settings]]
        return len(np.unique(designs, axis=0)) >= _DESIGNS_PER_VARIABLE * len(varying)
