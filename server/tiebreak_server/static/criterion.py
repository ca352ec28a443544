"""What the search needs of a static criterion.

A criterion is the least of many linear functions of a design's weights w on points x:

    I(w) = min over duals of  sum_k w_k s(x_k; dual)

For BKL_r the dual holds the rivals' parameters, and for estimation a matrix. So I is concave, s at
the minimum is its gradient, and for any dual whatever, max s bounds the criterion of every design.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tiebreak.results import Comparison, StandardError
from tiebreak_server.design.region import Region
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import RUN, Model, Prediction
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import refusals
from tiebreak_server.static.comparisons import Atoms
from tiebreak_server.static.limits import Clock
from tiebreak_server.static.rows import Rows, is_undefined
from tiebreak_server.static.weights import Quadratic

# Only its own criterion looks inside a dual.
Dual: TypeAlias = Any
# Elements of work in one call of the models: more would only leave the CPU's cache.
BLOCK = 1_000_000
# Enough points to show the sizes in a problem, and where its models are undefined.
_SAMPLE = 96


def psi(sensitivity: Array, value: float) -> Array:
    """Return psi(x) = s(x) - I, the derivative of the criterion towards the one-point design x.

    By the equivalence theorem, a design is optimal if and only if psi <= 0 everywhere.
    """
    return sensitivity - value


def efficiency_bound(value: float, highest: float) -> float:
    """Return I / max s = I / (I + max psi), a lower bound on I over the optimal design's I."""
    return float(np.clip(value / highest, 0, 1)) if highest > 0 else 1.0


@immutable(eq=True)
class DesignPoints:
    designs: Array
    # What the criterion has worked out about them in advance.
    views: list[Any]
    # False where a truth is undefined. Such a design is left out of the region.
    defined: Array


class Bundle:
    """Duals from failed steps, which mark a criterion's kinks. A smooth criterion keeps none."""

    def __init__(self, criterion: "Criterion") -> None:
        self._criterion = criterion

    def value(self, dual: Dual) -> float:
        """Return the criterion for the mixture in `dual`, in place of its best members."""
        return self._criterion.value(dual)

    def add(self, points: DesignPoints, weights: Array, old: Dual, new: Dual) -> None:
        """Learn from a step to this design, in which the dual went from `old` to `new`."""

    def bounded(self, model: Quadratic, points: DesignPoints) -> Quadratic:
        """Return `model` with a cut for each dual that is kept."""
        return model

    def starts(self, dual: Dual, shares: Array) -> Dual:
        """Take the `shares` of the model's cuts, and return the dual to refit from."""
        return dual

    def mixed(self, dual: Dual) -> Dual:
        """Return `dual` mixed with those kept, in the shares that the last step gave them."""
        return dual


class Criterion(ABC):
    """A subclass sets the attributes below, and is registered in `solver.CRITERIA`."""

    goal: str
    # What a design is for, as in "this design cannot ...", and why one may be worth nothing.
    purpose: str
    shortcoming: str
    # Roughly the elements of work, and of memory, for one design.
    width: int
    # The most parameters that a design must identify at once.
    parameters: int
    # The criterion that cannot be told from 0.
    floor: float
    # True if the dual is costly to fit and likely to have many local minima.
    rugged = False
    # The groups that each design is predicted in.
    groups = 1
    # A region of at most so many designs is scanned whole in every round.
    whole_scan = 512
    # How many exchanges of a run to score even though the quadratic model has no hope for them.
    exchanges = 0

    def __init__(
        self,
        experiment: Experiment,
        draws: int | None,
        rng: np.random.Generator,
        clock: Clock,
        group_size: int | None = None,
    ) -> None:
        refusals.check_features(experiment)
        self.rng, self.clock = rng, clock
        # The variable that tells the groups of a population apart, and the runs in each.
        self.label = grouping(experiment)
        self.group_size = group_size if self.label else None
        self.space, self.region = experiment.space, Region(experiment.space, _defaults(experiment))
        # What the user should know about how the problem was read.
        self.notes: list[str] = []

    @abstractmethod
    def at(self, designs: Array) -> DesignPoints:
        """Prepare these designs, (points, variables)."""

    @abstractmethod
    def among(self, points: DesignPoints, chosen: Array) -> DesignPoints:
        """Return the points with these indices."""

    @abstractmethod
    def sensitivity(self, points: DesignPoints, dual: Dual) -> Array:
        """Return s(x; dual) at each point, or -inf where it is undefined."""

    @abstractmethod
    def explore(self, points: DesignPoints, weights: Array, known: Dual, passes: int) -> Dual:
        """Return the dual that minimises globally. `known`, unless None, does so locally."""

    @abstractmethod
    def refit(
        self,
        points: DesignPoints,
        weights: Array,
        dual: Dual,
        tolerance: float,
        steps: int = 20,
        gap: float = 0.0,
    ) -> Dual:
        """Follow `dual` to its local minimum for a new design.

        A search that is still a `gap` from its bound needs s only to a small part of that.
        """

    @abstractmethod
    def value(self, dual: Dual) -> float:
        """Return the criterion of the design that `dual` was last fitted to."""

    @abstractmethod
    def quadratic(
        self, points: DesignPoints, weights: Array, dual: Dual, scale: float
    ) -> Quadratic:
        """Return the criterion's second-order expansion in the weights."""

    @abstractmethod
    def blend(self, duals: Sequence[Dual], shares: Array) -> Dual:
        """Return a dual whose s is the mean of these duals' s, weighted by `shares`."""

    @abstractmethod
    def sampling_error(self, dual: Dual) -> float:
        """Return the standard error of the `reported` criterion that comes from drawing atoms."""

    @abstractmethod
    def why_zero(self) -> str:
        """Tell the user why every design has a criterion of 0."""

    def comparisons(self, dual: Dual, best: float) -> list[Comparison]:
        """Return each comparison's part in a design. `best` is the criterion of the best one."""
        return []

    def standard_errors(self, dual: Dual, runs: int) -> list[StandardError]:
        return []

    def remarks(self, dual: Dual) -> list[str]:
        """Return what the user should know about the design that `dual` was fitted to."""
        return []

    def worth(self, dual: Dual) -> float:
        """Return `value`, or 0 if that is only what keeps the arithmetic defined."""
        return self.value(dual)

    def reported(self, value: float) -> tuple[float, float]:
        """Return the criterion as users know it, and its derivative with respect to `value`."""
        return max(value, 0.0), 1.0

    def pooled(self, first: Dual, second: Dual) -> Dual:
        """Return a dual from which `refit` follows both of these."""
        return first

    def bundle(self) -> Bundle:
        return Bundle(self)

    def sensitivity_at(self, unit: Array, dual: Dual) -> Array:
        designs = self.region.designs(unit)
        parts = blocks(len(unit), self.width, BLOCK)
        return np.concatenate([self.sensitivity(self.at(designs[part]), dual) for part in parts])

    def _rows(self, designs: Array) -> Rows:
        values = {**self.region.given, **self.space.columns(designs)}
        return Rows(values, len(designs), self.space.points, self.groups)

    def _predict(self, truth: Model, rows: Rows) -> Prediction:
        self.clock.tick()
        atoms = self.atoms[truth]
        return rows.predict(truth, atoms.columns, (1, len(atoms.weights)))

    def _adopt(self, atoms: dict[Model, Atoms]) -> None:
        """Spread a `sample` over the region, and drop drawn atoms that are undefined there."""
        self.atoms = atoms
        unit = self.region.sample(_SAMPLE, self.rng)
        for truth, own in atoms.items():
            rows = self._rows(self.region.designs(unit))
            undefined = is_undefined(self._predict(truth, rows))
            undefined = rows.total(undefined, 1, len(own.weights))[:, 0] > 0
            usable = undefined.mean(axis=1) <= (0 if own.batches is None else 0.5)
            keep = ~undefined[usable].any(axis=0)
            if not usable.any() or not keep.any():
                raise problem(
                    truth.place,
                    "is undefined at nearly every design. Check that its atoms or priors keep "
                    "each argument of its responses in range, such as an sd above 0.",
                )
            if not keep.all():
                self.atoms[truth] = own.where(keep)
                self.notes.append(
                    f"{1 - keep.mean():.1%} of the prior of {truth.name} was left out, because "
                    "the model is undefined there."
                )
            unit = unit[usable]
        self.sample = unit


def grouping(experiment: Experiment) -> str | None:
    """Return the given variable whose labels are the groups of a population, if there is one."""
    labels = {model.population.given for model in experiment.models if model.population}
    if experiment.space.series:
        labels.discard(RUN)
    if len(labels) > 1:
        cause = f"a static design needs one kind of group, and not {' and '.join(sorted(labels))}."
        raise problem("models", cause)
    return min(labels, default=None)


def _defaults(experiment: Experiment) -> Values:
    given = experiment.check_given({})
    for name in experiment.given.keys() - given.keys():
        if name in experiment.space.inputs or any(name in m.inputs for m in experiment.models):
            raise problem(f"given.{name}", "a static design needs its value. Add a default.")
    return experiment.encode_given(given)
