"""Bayesian D, Ds and c optimality, for designs that estimate the targets precisely."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tiebreak.results import StandardError
from tiebreak_server.design.optimiser import Scan
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import comparisons, limits
from tiebreak_server.static.cells import CELLS
from tiebreak_server.static.comparisons import Atoms
from tiebreak_server.static.criterion import Criterion, DesignPoints
from tiebreak_server.static.families import has_closed_form
from tiebreak_server.static.information import Factor, Information
from tiebreak_server.static.inner import ODE_WORK
from tiebreak_server.static.rows import Rows
from tiebreak_server.static.sensitivities import Sensitivities
from tiebreak_server.static.targets import chosen_targets, unknowns
from tiebreak_server.static.weights import Quadratic

# The lattice that joins the sample, so that it sees what happens next to the start of a range.
_LATTICE = 64
# If that cannot see some parameter, a lattice of this size may, at no more than this much work.
_FINE_LATTICE, _FINE_WORK = 8192, 4_000_000
# Elements of tangents in one call of a model, few enough to stay in the CPU's cache.
_BLOCK = 100_000
# The elements of information matrices to spend on finding one exchange of whole runs.
_EXCHANGE_WORK = 200_000
# An atom learns nothing from a design if the ridge gives this share of its information.
_STARVED = 0.3
# Past this share of a model's prior, atoms that learn nothing make the whole design worthless.
_MOST_LOST = 0.5
_REMEDY = "Give each unknown a prior, or its best guess under atoms, as in atoms.k = [2.5]."


def log_determinant_criterion(weights: Sequence[Array], log_determinants: Sequence[Array]) -> float:
    """Return Phi = sum_m pi_m E_theta log det (K' M^-1 K)^-1, given each model's weighted atoms.

    M = sum_k w_k M_m(x_k, theta) is the Fisher information of a run, and K the gradient of the
    targets. That is D optimality for all the parameters, Ds for some, and c for a single target.
    """
    return float(sum(w @ found for w, found in zip(weights, log_determinants, strict=True)))


class Precision(NamedTuple):
    value: float
    factors: list[Factor]
    # For each model, s(x) is the sum over its atoms of trace(matrix M(x)).
    matrices: list[Array]


class Estimation(Criterion):
    """The search maximises exp(Phi / s), for s targets on average. That grows in proportion to the
    number of runs, so a ratio of two values is the usual D-efficiency."""

    goal = "estimate"
    purpose, shortcoming = "estimate the targets", "it has too few distinct points for that"
    floor = 1e-30
    # A scan keeps the information at its points, so repeating it costs almost nothing.
    whole_scan = 20_000

    def __init__(
        self,
        experiment: Experiment,
        draws: int | None,
        rng: np.random.Generator,
        clock: limits.Clock,
        group_size: int | None = None,
    ) -> None:
        comparisons.check(experiment)
        super().__init__(experiment, draws, rng, clock, group_size)
        if self.label and not group_size:
            raise problem(
                "static.group_size",
                f"the best design depends on the number of runs for each {self.label}. State it.",
            )
        each = zip(experiment.models, comparisons.model_weights(experiment), strict=True)
        shares = {model: share for model, share in each if model.targets and share}
        if not shares:
            raise problem("models", f"there is no parameter to estimate. {_REMEDY}")
        draws = self._checked_draws(list(shares), draws, bool(experiment.readings))
        self._adopt({model: self._atoms(model, draws) for model in shares})
        even = self._even(_LATTICE)
        self.models = [self._information(m, even, experiment.has_targets) for m in shares]
        self._traces: tuple[Precision | None, list[Callable[[Rows], Array]]] = None, []
        total = sum(shares.values())
        self._shares = [share / total for share in shares.values()]
        self._weights = [
            p * m.atoms.weights for p, m in zip(self._shares, self.models, strict=True)
        ]
        self._targets = float(np.dot(self._shares, [m.rank for m in self.models]))
        self._offset = log_determinant_criterion(self._weights, [m.offset for m in self.models])
        self.exchanges = int(
            np.clip(_EXCHANGE_WORK // sum(m.offset.size * m.size**2 for m in self.models), 12, 144)
        )
        self.parameters = max(m.size for m in self.models)
        self.width = sum(max(len(m.atoms.weights) * m.size**2, m.work // 16) for m in self.models)

    def _checked_draws(self, models: list[Model], draws: int | None, limited: bool) -> int:
        sizes = np.array([len(model.parameters) + len(model.effects) + 1 for model in models])
        work = [
            ODE_WORK * bool(model.dynamics)
            + sum(
                1 if has_closed_form(f, f) and not limited else CELLS
                for f in model.families.values()
            )
            for model in models
        ]
        draws = comparisons.checked_draws(
            draws, sizes**2 @ work * self.space.points, self.space.has_lists
        )
        counts = [
            max(draws * comparisons.is_drawn(model, effects=False), comparisons.listed_count(model))
            for model in models
        ]
        limits.ATOM_VALUES.check(sizes**2 @ counts, "models")
        return draws

    def _even(self, budget: int) -> Rows:
        unit = np.vstack([self.sample, Scan(self.region, budget, self.rng, self.sample[:0]).unit])
        return self._rows(self.region.designs(np.unique(unit, axis=0)))

    def _atoms(self, model: Model, draws: int) -> Atoms:
        """Return the atoms, with the effects of a typical group."""
        comparisons.check_truth(model)
        atoms = comparisons.atoms_of(model, draws, self.rng, effects=False)
        if model.population:
            scores = np.zeros((len(model.effects), len(atoms.weights)))
            atoms.columns.update(model.population.from_normal(scores, atoms.columns))
        return atoms

    def _information(
        self, model: Model, even: Rows, stated: bool, refined: bool = False
    ) -> Information:
        """Prepare a model, without the few drawn atoms at which no design could do."""
        if not (names := unknowns(model)):
            raise problem(model.place, f"there is no parameter to estimate. {_REMEDY}")
        sensitivities = Sensitivities(model, self.atoms[model], names, even)
        targets, note = chosen_targets(sensitivities, even, stated)
        self.notes += [note] if note and note not in self.notes else []
        size = (
            self.group_size if model.population and model.population.given == self.label else None
        )
        found = Information(sensitivities, targets, even, size)
        finer = min(_FINE_LATTICE, _FINE_WORK // found.work, self.space.size)
        if (
            (found.lost.any() if model.population else found.deficient)
            and not refined
            and finer > 2 * even.designs
        ):
            return self._information(model, self._even(int(finer)), stated, refined=True)
        lost, atoms = found.lost.sum(axis=1) > 0, found.atoms
        if not lost.any():
            return found
        if (share := atoms.weights @ lost) > (0 if atoms.batches is None else _MOST_LOST):
            names = [name for name, each in zip(targets, found.lost.T, strict=True) if each.any()]
            raise problem(
                model.place,
                f"no design in these ranges can estimate {', '.join(names)}: some change of the "
                "parameters that moves them leaves every response as it was, or all but. Fix one "
                "with a number, name what can be estimated under targets, or widen the ranges.",
            )
        self.notes.append(
            f"{share:.1%} of the prior of {model.name} was left out, because no design can "
            "estimate the targets there."
        )
        return Information(sensitivities.where(~lost), targets, even, size)

    def at(self, designs: Array) -> DesignPoints:
        views, defined = [], np.ones(len(designs), dtype=bool)
        for model in self.models:
            views.append(np.empty((len(designs), len(model.atoms.weights), model.size, model.size)))
            for some in blocks(len(designs), model.work, _BLOCK):
                self.clock.tick()
                views[-1][some], fine = model.at(self._rows(designs[some]))
                defined[some] &= fine
        return DesignPoints(designs, views, defined)

    def among(self, points: DesignPoints, chosen: Array) -> DesignPoints:
        views = [view[chosen] for view in points.views]
        return DesignPoints(points.designs[chosen], views, points.defined[chosen])

    def sensitivity(self, points: DesignPoints, dual: Precision) -> Array:
        pairs = zip(points.views, dual.matrices, strict=True)
        total = sum(np.tensordot(view, matrices, 3) for view, matrices in pairs)
        return np.where(points.defined, total, -np.inf)

    def sensitivity_at(self, unit: Array, dual: Precision) -> Array:
        if self._traces[0] is not dual:
            pairs = zip(self.models, dual.matrices, strict=True)
            self._traces = dual, [model.traces(matrices) for model, matrices in pairs]
        designs, total = self.region.designs(unit), np.zeros(len(unit))
        for model, traces in zip(self.models, self._traces[1], strict=True):
            for some in blocks(len(designs), model.work, _BLOCK):
                self.clock.tick()
                total[some] += traces(self._rows(designs[some]))
        return total

    def explore(
        self, points: DesignPoints, weights: Array, known: object, passes: int
    ) -> Precision:
        pairs = zip(self.models, points.views, strict=True)
        factors = [model.factor(np.tensordot(weights, view, 1)) for model, view in pairs]
        phi = log_determinant_criterion(self._weights, [f.log_determinant for f in factors])
        value = math.exp(phi / self._targets)
        matrices = [
            model.dual(factor) * (value / self._targets * own)[:, None, None]
            for model, factor, own in zip(self.models, factors, self._weights, strict=True)
        ]
        return Precision(value, factors, matrices)

    def refit(
        self,
        points: DesignPoints,
        weights: Array,
        dual: object,
        tolerance: float,
        steps: int = 20,
        gap: float = 0.0,
    ) -> Precision:
        return self.explore(points, weights, None, 1)

    def value(self, dual: Precision) -> float:
        return dual.value

    def _starved(self, dual: Precision) -> list[float]:
        """Return the share of each model's prior for which the design cannot do its job."""
        pairs = zip(self.models, dual.factors, strict=True)
        return [float(m.atoms.weights @ (factor.starved > _STARVED)) for m, factor in pairs]

    def worth(self, dual: Precision) -> float:
        return dual.value if max(self._starved(dual)) <= _MOST_LOST else 0.0

    def reported(self, value: float) -> tuple[float, float]:
        if value <= 0:
            return -math.inf, 1.0
        return self._targets * math.log(value) + self._offset, self._targets / value

    def quadratic(
        self, points: DesignPoints, weights: Array, dual: Precision, scale: float
    ) -> Quadratic:
        slopes = self.sensitivity(points, dual)
        each = zip(self._shares, self.models, dual.factors, points.views, strict=True)
        bend = sum(share * model.curvature(factor, view) for share, model, factor, view in each)
        curvature = dual.value / self._targets * bend - np.outer(slopes, slopes) / dual.value
        return Quadratic(
            weights, scale, slopes[:, None] / scale, np.zeros(1, int), curvature / scale
        )

    def blend(self, duals: Sequence[Precision], shares: Array) -> Precision:
        each = zip(*(dual.matrices for dual in duals), strict=True)
        return duals[-1]._replace(matrices=[np.tensordot(shares, own, 1) for own in each])

    def sampling_error(self, dual: Precision) -> float:
        each = zip(self._shares, self.models, dual.factors, strict=True)
        return math.sqrt(
            sum(m.atoms.variance_of_mean(p * (f.log_determinant + m.offset)) for p, m, f in each)
        )

    def standard_errors(self, dual: Precision, runs: int) -> list[StandardError]:
        pairs = zip(self.models, dual.factors, strict=True)
        found = [error for model, factor in pairs for error in model.standard_errors(factor, runs)]
        return found if self.worth(dual) else []

    def remarks(self, dual: Precision) -> list[str]:
        said = []
        for model, factor, share in zip(
            self.models, dual.factors, self._starved(dual), strict=True
        ):
            if 0 < share <= _MOST_LOST:
                said.append(
                    f"For {share:.1%} of the prior of {model.model.name}, this design tells next "
                    "to nothing about the targets, and the criterion may be lower than is shown."
                )
            elif not share and model.is_singular(factor):
                said.append(
                    f"This design cannot fit all the parameters of {model.model.name}, and it "
                    "serves the targets only if the atoms are right. Priors give a safer one."
                )
        return said

    def why_zero(self) -> str:
        return "none that was found can estimate the targets. Narrow the priors."
