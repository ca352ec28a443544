"""Readings that share, within each group, effects that are drawn for that group.

For each group and particle, the likelihood is the integral

    p(rows | shared) = integral of p(rows | effects, shared) p(effects | shared) d effects,

which `integral` estimates without bias, by importance sampling. An unbiased likelihood leaves the
evidence unbiased as well, and its noise shows in the particles' weights: this is "importance
sampling squared". The particles share some of their nodes, and the error that this hides from
the weights is what `integration_error` reports.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.centring import Centring
from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.carried import CarriedState
from tiebreak_server.predictive.data import Data
from tiebreak_server.predictive.groups.estimates import FEWEST, Estimates, Integral, copies
from tiebreak_server.predictive.groups.integral import effort_for, estimate, is_accurate
from tiebreak_server.predictive.groups.integrand import Integrand
from tiebreak_server.predictive.groups.typical import Typical
from tiebreak_server.predictive.memory import Memory

# The integration has failed if its error is more than this many nats, or if this share of the
# weight is on particles for which a group's integral rests on one or two nodes.
_MOST_ERROR, _MOST_LOST = 0.3, 0.2
# A reading needs its group's integral before and after it, and a check of surprise a third.
_VERSIONS = 3
# The group that is being measured gets new nodes whenever its readings have doubled.
# Larger clouds than this get them at every reading, since theirs would take too much memory.
_MOST_CARRIED = 2**14


class _Latest(NamedTuple):
    """The group that is being measured, and for how many of its rows its nodes are placed."""

    label: float
    rows: int


class GroupEffects(PredictiveModel):
    integrates, least_batch = True, FEWEST

    def __init__(self, model: Model) -> None:
        assert model.population
        self.model, self._population, self._memory = model, model.population, Memory()
        # How the readings of one group depend on each other, once its effects are known.
        self._within = CarriedState(model) if model.state else PredictiveModel(model)
        self._centring = Centring(model)
        self.grouping, self.ordered = (model.population.given,), self._within.ordered

    @staticmethod
    def serves(model: Model) -> bool:
        return bool(model.population)

    def log_likelihood(self, values: Values, size: int, data: Data) -> Array:
        return self._log_likelihood(values, size, data, data)

    def log_increment(self, values: Values, size: int, old: Data, new: Data) -> Array:
        # A group that was being measured, and no longer is, gets nodes for all of its rows.
        changed = np.append(self._labels(new), self._labels(old)[-1:])
        related = old[np.isin(self._labels(old), changed)]
        before = self._log_likelihood(values, size, related, old)
        after = self._log_likelihood(values, size, related + new, old + new)
        return np.where(before == -np.inf, -np.inf, after - before)

    @quiet
    def integration_error(self, values: Values, weights: Array, data: Data) -> tuple[float, str]:
        if not (len(data) and weights.any()):
            return 0.0, ""
        # All groups but the latest are summed once, so that they cost no time at each reading.
        latest, kept = self._labels(data) == self._labels(data)[-1], self._kept(values)
        key, finished = kept.get("finished", (None, None))
        size = len(weights)
        if key != (rows := (size, data.rows[~latest].tobytes())):
            finished = self._doubts(values, size, data[~latest], data)
            kept["finished"] = rows, finished
        variance, lost = finished + self._doubts(values, size, data[latest], data)
        error = float(np.sqrt(weights @ variance))
        if error < _MOST_ERROR and weights @ (lost > 0) < _MOST_LOST:
            return error, ""
        return error, (
            f"The effects of each {self._population.given} could not be integrated accurately: a "
            "group's readings leave them many narrow peaks, or a thin curved ridge. Let fewer "
            "parameters vary by group, or narrow their priors; and where you can, move shared "
            "parameters into an effect's prior, as in normal(typical, spread)."
        )

    def guide(self) -> PredictiveModel:
        return Typical(self._within)

    def first_part(self, data: Data, one_in: int) -> Array:
        labels, group = np.unique(self._labels(data), return_inverse=True)
        return group % one_in == 0 if len(labels) > 1 else self._within.first_part(data, one_in)

    @quiet
    def for_next(
        self, values: Values, weights: Array, data: Data, given: Values
    ) -> tuple[Values, Array]:
        """Draw the effects of the group that `given` names; of a new group, if it names none."""
        size, own = len(weights), data[self._labels(data) == given.get(self.grouping[0], np.nan)]
        repeated, times = values, copies(size)
        shares = np.full(size * times, 1 / times)
        if times > 1:
            repeated = {name: np.tile(column, times) for name, column in values.items()}
        if len(own):
            (integral,) = self._integrals(values, size, own, data)
            effects, shares = self._population.effects(integral.draws), integral.shares
        else:
            count = len(self._population.names)
            scores = sobol.normal(len(values) + 1 + count, size * times)[-count:]
            effects = self._population.from_normal(scores, repeated)
        weights = np.tile(weights, times) * shares
        return self._within.for_next({**repeated, **effects}, weights / weights.sum(), own, given)

    @quiet
    def for_data(self, values: Values, data: Data, chosen: Array) -> Values:
        group = np.unique(self._labels(data), return_inverse=True)[1]
        effects = self._population.effects(self._draws(values, data, chosen)[:, group])
        own = {name: column[chosen] for name, column in values.items()}
        return self._within.with_rows(own | effects, data)

    @quiet
    def effect_scores(self, values: Values, data: Data, chosen: int) -> tuple[Array, Array]:
        own = {name: column[chosen] for name, column in values.items()}
        scores = self._population.scores(self._draws(values, data, np.array([chosen]))[..., 0], own)
        return np.unique(self._labels(data)), np.array(scores)

    @quiet
    def at_scores(self, values: Values, scores: Array, data: Data) -> Values:
        effects = self._population.from_normal(scores, values)
        return self._within.with_rows({**values, **effects}, data)

    def prior_draws(self, count: int) -> dict[str, Array]:
        shared = len(self.model.prior.names)
        scores = sobol.normal(shared + len(self._population.names), count)
        values = self.model.prior.from_normal(scores[:shared])
        return (
            self._within.unknown(count)
            | values
            | self._population.from_normal(scores[shared:], values)
        )

    def draw_latent(
        self, values: Values, memory: dict[Any, Any], rng: np.random.Generator
    ) -> Values:
        if (label := values.get(self.grouping[0])) not in memory:
            scores = rng.standard_normal((len(self._population.names), 1))
            effects = self._population.from_normal(scores, values)
            memory[label] = {name: column[0] for name, column in effects.items()}
        return memory[label] | self._within.draw_latent({**values, **memory[label]}, memory, rng)

    def advance(self, values: Values, memory: dict[Any, Any]) -> None:
        self._within.advance(values, memory)

    def _labels(self, data: Data) -> Array:
        return data.column(self._population.given)

    def _kept(self, values: Values) -> dict[Any, Any]:
        return self._memory.of([values[name] for name in self.model.prior.names])

    def _latest(self, data: Data, size: int) -> _Latest | None:
        """Like every estimate, this depends on the data alone, so that a replay finds the same."""
        labels = self._labels(data)
        if self.ordered or data.has_runs or self.model.effects_oscillate or size > _MOST_CARRIED:
            return None
        own = labels == labels[-1]
        count, unbroken = np.count_nonzero(own), np.append(own[::-1], False).argmin()
        placed = 1 << int(count).bit_length() - 1
        return _Latest(labels[-1], max(placed, int(count - unbroken) + 1))

    @quiet
    def _log_likelihood(self, values: Values, size: int, part: Data, data: Data) -> Array:
        found = self._integrals(values, size, part, data)
        return sum((integral.log_likelihood for integral in found), np.zeros(size))

    def _integrals(self, values: Values, size: int, part: Data, data: Data) -> Iterator[Integral]:
        """Yield the integral of each group in a `part` of the data, by the labels' codes."""
        if not len(part):
            return
        effort, latest = effort_for(len(np.unique(self._labels(data)))), self._latest(data, size)
        kept, order = self._kept(values), np.argsort(self._labels(part), kind="stable")
        labels, starts = np.unique(self._labels(part)[order], return_index=True)
        for label, rows in zip(labels.tolist(), np.split(order, starts[1:]), strict=True):
            measured = latest is not None and label == latest.label
            placed = latest.rows if latest and measured else len(rows)
            versions, key = kept.get(label, {}), (size, effort, placed, part.rows[rows].tobytes())
            if key not in versions:
                work.checkpoint()
                own = part[rows]
                integral = self._carried(values, size, own, effort, placed) if measured else None
                integral = integral or self._estimate(values, size, own, effort).integral(
                    self._integrand(values, own)
                )
                kept[label] = versions = dict([*versions.items(), (key, integral)][-_VERSIONS:])
            yield versions[key]

    def _carried(
        self, values: Values, size: int, own: Data, effort: int, placed: int
    ) -> Integral | None:
        """Reweight the nodes of a group's first rows by the rest; None if they no longer serve."""
        kept, key = self._kept(values), (size, effort, own.rows[:placed].tobytes())
        known, found = kept.get("nodes", (None, None))
        if known != key:
            found = self._estimate(values, size, own[:placed], effort, keep=True)
            kept["nodes"] = key, found
        later = self._integrand(values, own[placed:])
        if placed == len(own):
            return found.integral(later)
        found = found.extended(later)
        return found.integral(later) if is_accurate(found, effort) else None

    def _integrand(self, values: Values, own: Data) -> Integrand:
        return Integrand(self._within, self._centring, values, own)

    def _estimate(
        self, values: Values, size: int, own: Data, effort: int, keep: bool = False
    ) -> Estimates:
        rng = np.random.default_rng(int(self._labels(own)[0]))
        return estimate(self._integrand(values, own), size, effort, rng, keep)

    def _doubts(self, values: Values, size: int, part: Data, data: Data) -> Array:
        found = self._integrals(values, size, part, data)
        return sum((integral.doubts for integral in found), np.zeros((2, size)))

    def _draws(self, values: Values, data: Data, chosen: Array) -> Array:
        """Return coordinates, (effects, groups, chosen), drawn from each group's posterior."""
        size = max(map(len, values.values()), default=1)
        found = self._integrals(values, size, data, data)
        draws = [integral.draw_for(chosen) for integral in found]
        return (
            np.stack(draws, axis=1)
            if draws
            else np.empty((len(self.model.effects), 0, len(chosen)))
        )
