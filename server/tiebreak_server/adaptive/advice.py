"""The designs to measure next."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record, Reservation
from tiebreak_server.adaptive.results import Request
from tiebreak_server.design import information
from tiebreak_server.design.candidates import Candidates, spread
from tiebreak_server.design.goals import GOALS
from tiebreak_server.design.information import EASY_FINAL, FINE
from tiebreak_server.design.planner import Planner
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.design.restrictions import Restrictions
from tiebreak_server.design.search import Choice, best_design
from tiebreak_server.design.utility import Objective, Utility
from tiebreak_server.modeling import limits, work
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import Value
from tiebreak_server.predictive import admission


def resolve_given(
    experiment: Experiment, record: Record, given: Mapping[str, Value]
) -> dict[str, Value]:
    """Return the request's given values; for the rest the latest reading's, else the defaults."""
    if not (experiment.given or given):
        return {}
    standing = (
        n for n in range(len(record.observations), 0, -1) if record.status(n) != "retracted"
    )
    latest = record.observations[number - 1].given if (number := next(standing, 0)) else {}
    known = {
        name: value
        for name, value in latest.items()
        # An amendment may have dropped the variable, or the label.
        if name in experiment.given and value in (experiment.given[name].labels or [value])
    }
    return experiment.check_given({**known, **given})


def check_region(experiment: Experiment) -> None:
    """Refuse a file that leaves no design to suggest, if that can be told without a request."""
    given = experiment.check_given({})
    if all(name in given for name in experiment.needed_given):
        spread(experiment, experiment.encode_given(given))
    else:
        admission.check_without_given(experiment)


class Adviser:
    """Answers one request, by the `utility` or else by the goal of the experiment."""

    def __init__(
        self,
        belief: Belief,
        record: Record,
        seed: int,
        request: Request,
        utility: Callable[[PosteriorPredictive], Utility] | None = None,
    ) -> None:
        self.belief, self.record, self.seed, self.request = belief, record, seed, request
        self.experiment = experiment = belief.experiment
        self.space = experiment.space
        self.stated_given = resolve_given(experiment, record, request.given)
        self.given = experiment.encode_given(self.stated_given)
        self.previous = self._previous()
        self.goal = GOALS[experiment.goal](belief.predictive(self.given))
        self.utility = utility(self.goal.predictive) if utility else self.goal
        self.objective = Objective(self.utility, self.previous, self._restrictions())

    def _previous(self) -> Array | None:
        if not (self.space.has_cost or self.space.constrains_moves):
            return None
        record = self.record
        designs = [o.design for o in record.observations[-1:]]
        designs += [reserved.design for reserved in record.in_progress.values()]
        return self.space.encode(designs[-1:])[0] if designs else None

    def _restrictions(self) -> Restrictions | None:
        """Repeats are counted among the measurements with this request's given labels."""
        experiment, record, predictive = self.experiment, self.record, self.goal.predictive
        if not experiment.file.search.max_repeats:
            return Restrictions(predictive, self.space.encode([])) if self.space.events else None
        made: list[Observation | Reservation] = [*record.in_progress.values()]
        made += [o for n, o in enumerate(record.observations, 1) if record.status(n) != "retracted"]
        labels = [name for name, given in experiment.given.items() if given.labelled]
        own = [m.design for m in made if self._shares(m.given, labels)]
        return Restrictions(predictive, self.space.encode(own))

    def _shares(self, given: Mapping[str, Value], names: Iterable[str]) -> bool:
        """Return whether `given` has this request's values of `names`."""
        return all(
            given.get(n, self.experiment.given[n].default) == self.stated_given.get(n)
            for n in names
            if n in self.experiment.given
        )

    def allowed(self) -> Array:
        """Return well-spread designs that could be suggested now."""
        designs, restrictions = (
            spread(self.experiment, self.given).designs,
            self.objective.restrictions,
        )
        return designs[restrictions.permits(designs, None)] if restrictions else designs

    def information(self, designs: Array, sketch: bool = False) -> Array:
        """Return the information about the goal at each design, in nats."""
        resolution = EASY_FINAL if sketch and self.goal.slow else FINE
        return np.fmax(self.goal.score(designs, resolution) * self.goal.discount, 0.0)

    def _options(self) -> Candidates | Array:
        request, experiment = self.request, self.experiment
        fixed = experiment.check_design(request.fixed, partial=True) if request.fixed else {}
        if not request.candidates:
            return spread(experiment, self.given, fixed, self.previous)
        limits.DESIGNS.check(len(request.candidates), "The candidates")
        designs = [experiment.check_design({**fixed, **design}) for design in request.candidates]
        designs = [design for design in designs if fixed.items() <= design.items()]
        rows = self.space.encode(designs)
        rows = rows[self.space.allows(rows, self.given, self.previous)]
        if not len(rows):
            raise problem("The candidates", "none meets the constraints and the fixed values.")
        defined = admission.defined(experiment, rows, self.given)
        if not defined.any():
            admission.refuse_undefined(experiment, rows[0], self.given)
        return rows[defined]

    def suggest(self) -> tuple[Array, float, bool]:
        """Return the next design, its information, and whether it repeats a held reading."""
        repeat = self._repeat()
        if repeat is None and not self.record.in_progress:
            choice = best_design(self.objective, self._options())
            return choice.design, choice.score * self.utility.discount, False
        design = self.plan(1)[0] if repeat is None else repeat
        nats = self.utility.score(design[None], FINE)[0] * self.utility.discount
        return design, float(np.fmax(nats, 0.0)), repeat is not None

    def _repeat(self) -> Array | None:
        """Return the design of the reading that was just held, if it may be asked for again."""
        record = self.record
        if not record.streak or self.request.fixed or self.request.candidates:
            return None
        design = record.observations[record.streak[-1] - 1].design
        row = self.space.encode([design])
        on_offer = all(design[v.name] in v.labels for v in self.space.variables if v.labels)
        reserved = any(self.space.is_near(design, r.design) for r in record.in_progress.values())
        allowed = self.space.allows(row, self.given, self.previous)[0]
        if restrictions := self.objective.restrictions:
            allowed &= restrictions.permits(row, self.previous)[0]
        return row[0] if allowed and on_offer and not reserved else None

    def plan(self, count: int) -> list[Array]:
        """Return `count` designs that add the most to each other and to those in progress."""
        # Taking designs must not change what this adviser would suggest later.
        objective = replace(self.objective, restrictions=self._restrictions())
        best, repeat = best_design(objective, self._options()), self._repeat()
        planned = (
            [repeat] if repeat is not None else [] if self.record.in_progress else [best.design]
        )
        if len(planned) == count:
            return planned
        planner = self._planner(best)
        while len(planned) < count:
            work.report("Choosing a batch", len(planned), count)
            if planned:
                planner.add(planned[-1], self.given)
                if objective.restrictions:
                    objective.restrictions.take(planned[-1])
            planned.append(planner.choose(planned[-1] if planned else self.previous))
        return planned

    def _planner(self, best: Choice) -> Planner:
        experiment = self.experiment
        planner = Planner(best, np.random.default_rng([self.seed, len(self.belief.data)]))
        grouping = {name for p in self.belief.posteriors for name in p.predictive.grouping}
        for reserved in self.record.in_progress.values():
            # Another group's readings say little about this one's.
            if self._shares(reserved.given, grouping):
                given = self.stated_given | {
                    n: v for n, v in reserved.given.items() if n in experiment.given
                }
                planner.add(self.space.encode([reserved.design])[0], experiment.encode_given(given))
        return planner

    def models_are_indistinguishable(self, remaining: int) -> bool:
        log_prob, everywhere = self.belief.log_prob, spread(self.experiment, self.given)
        models = stopping.contenders(log_prob, self.experiment.file.stop.probability)
        screened = information.screen(self.goal.predictive, everywhere.designs, False, True).model
        if np.fmax.reduce(screened) > stopping.most_information_if_alike(log_prob, models):
            return False
        predictive = self.belief.predictive(self.given, models)
        return stopping.are_indistinguishable(predictive, everywhere, remaining)
