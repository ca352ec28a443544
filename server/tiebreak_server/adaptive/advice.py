"""The designs to measure next."""

from collections.abc import Mapping

import numpy as np

from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Request
from tiebreak_server.design.batch import Planner
from tiebreak_server.design.information import FINE
from tiebreak_server.design.region import Region, Settings, region
from tiebreak_server.design.search import Choice, Objective, best_design
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, Values
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.variables import Value, encode
from tiebreak_server.predictive import admission


def resolve_given(
    experiment: Experiment, record: Record, given: Mapping[str, Value]
) -> dict[str, Value]:
    """Return the request's given values; for the rest the defaults, or else the latest ones."""
    latest = record.observations[-1].given if record.observations else {}
    known = {name: value for name, value in latest.items() if name in experiment.given}
    return known | experiment.check_given(given)


def _settings(values: Mapping[str, Array]) -> Settings:
    return tuple([(name, float(value)) for name, value in values.items()])


def check_region(experiment: Experiment) -> None:
    """Refuse a file that leaves no design to suggest, if that can be told without a request."""
    given = experiment.check_given({})
    if all(name in given for name in experiment.needed_given):
        region(experiment, _settings(experiment.encode_given(given)), (), ())


class Adviser:
    """Answers one request."""

    def __init__(self, belief: Belief, record: Record, seed: int, request: Request) -> None:
        self.belief, self.record, self.seed, self.request = belief, record, seed, request
        self.experiment = experiment = belief.experiment
        self.space = experiment.space
        self.stated_given = resolve_given(experiment, record, request.given)
        self.given = experiment.encode_given(self.stated_given)
        self.previous = self._previous()
        self.objective = Objective(belief.predictive(self.given), experiment.goal, self.previous)

    def _previous(self) -> Array | None:
        if not (self.space.has_cost or self.space.constrains_moves):
            return None
        latest = [*self.record.observations[-1:], *self.record.in_progress.values()][-1:]
        return self.space.encode([latest[0].design])[0] if latest else None  # type: ignore[attr-defined]

    def _region(self, fixed: Values, previous: Array | None) -> Region:
        moved_from: Settings = ()
        if self.space.constrains_moves and previous is not None:
            moved_from = _settings(dict(zip(self.space.names, previous, strict=True)))
        return region(self.experiment, _settings(self.given), _settings(fixed), moved_from)

    def _options(self) -> Region | Array:
        request, experiment = self.request, self.experiment
        fixed = experiment.check_design(request.fixed, partial=True) if request.fixed else {}
        if not request.candidates:
            return self._region({name: encode(v) for name, v in fixed.items()}, self.previous)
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
            return choice.design, choice.nats, False
        design = self.plan(1)[0] if repeat is None else repeat
        nats = self.objective.nats(self.objective.measure(design[None], FINE))[0]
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
        return row[0] if allowed and on_offer and not reserved else None

    def plan(self, count: int) -> list[Array]:
        """Return `count` designs that add the most to each other and to those in progress."""
        options = self._options()
        best = best_design(self.objective, options)
        repeat = self._repeat()
        planned = (
            [repeat] if repeat is not None else [] if self.record.in_progress else [best.design]
        )
        if len(planned) == count:
            return planned
        planner = self._planner(options, best)
        while len(planned) < count:
            if planned:
                planner.imagine(planned[-1], self.given)
            planned.append(planner.choose(planned[-1] if planned else self.previous))
        return planned

    def _planner(self, options: Region | Array, best: Choice) -> Planner:
        experiment = self.experiment
        listed = options.listed if isinstance(options, Region) else options
        favourites = np.vstack([best.design, best.runners_up])
        rng = np.random.default_rng([self.seed, len(self.belief.data)])
        objective = Objective(self.objective.predictive, best.goal, self.previous)
        planner = Planner(objective, listed, favourites, rng)
        grouping = {name for p in self.belief.posteriors for name in p.predictive.grouping}
        for reserved in self.record.in_progress.values():
            given = self.stated_given | {
                n: v for n, v in reserved.given.items() if n in experiment.given
            }
            # Another group's readings say little about this one's.
            if all(given.get(name) == self.stated_given.get(name) for name in grouping):
                planner.imagine(
                    self.space.encode([reserved.design])[0], experiment.encode_given(given)
                )
        return planner

    def models_are_indistinguishable(self, remaining: int) -> bool:
        log_prob, everywhere = self.belief.log_prob, self._region({}, None)
        models = stopping.contenders(log_prob, self.experiment.file.stop.probability)
        screened = self.objective.screened(everywhere.listed, keep=True).model
        if np.fmax.reduce(screened) > stopping.most_information_if_alike(log_prob, models):
            return False
        predictive = self.belief.predictive(self.given, models)
        return stopping.are_indistinguishable(predictive, everywhere, remaining)
