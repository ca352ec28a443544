"""The BKL_r criterion of Labbaf and Talebi, for designs that tell rival models apart."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import Comparison, describe
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.continuous import LogNormal, Normal
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static import comparisons, containment, limits, refusals
from tiebreak_server.static.bundle import RivalBundle, Rivals, expansion, pooled
from tiebreak_server.static.cells import CELLS
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.criterion import Criterion, DesignPoints
from tiebreak_server.static.families import has_closed_form
from tiebreak_server.static.fitting import Fits, descend
from tiebreak_server.static.inner import INFINITE, ODE_WORK, InnerProblem, View
from tiebreak_server.static.multistart import distinct, explore
from tiebreak_server.static.stopping import Stopping
from tiebreak_server.static.weights import Quadratic

# A comparison with less than this share of the criterion contributes nothing.
_IDLE = 1e-7
# The user is warned if the sampling error is above this share of the criterion.
_NOISY = 0.1
# During the search, a costly fit ends once it changes s by less than this share of the gap.
_SETTLED = 0.02
# Costly fits are never made more exact than this gap needs.
_LEAST_GAP = 1e-4
# A fit that is well behind its atom's best takes this many steps for each new design.
_PATIENCE = 3


def bkl_r(inner_problems: Sequence[InnerProblem], rivals: Rivals) -> float:
    """Return the BKL_r criterion, in nats a run, of the design that `rivals` were fitted to.

        I = sum_i sum_{j != i} pi_i / (r - 1) E_{theta_i} min_{theta_j} sum_k w_k KL_ij(x_k)

    KL_ij(x) = KL(f_i(. | x, theta_i) || f_j(. | x, theta_j)). A fit's loss is the sum over k, and
    an atom's weight is pi_i / (r - 1) times its prior probability.
    """
    pairs = zip(inner_problems, rivals, strict=True)
    return float(sum(inner.weights @ fits.least(len(inner.weights)) for inner, fits in pairs))


class Discrimination(Criterion):
    """Its dual is `Rivals`, and s(x) is the weighted sum of their divergences at x."""

    goal = "discriminate"
    purpose, shortcoming = "separate the models", "each rival can match its truth on it"

    def __init__(
        self,
        experiment: Experiment,
        draws: int | None,
        rng: np.random.Generator,
        clock: limits.Clock,
        group_size: int | None = None,
    ) -> None:
        self.pairs = comparisons.pairs(experiment)
        super().__init__(experiment, draws, rng, clock, group_size)
        for model in experiment.models:
            if model.population and model.population.given != self.label:
                raise problem(
                    f"{model.place}.groups.run",
                    "a static design cannot separate models whose effects change with every run. "
                    'Make each effect a parameter, set goal = "estimate", or use a session.',
                )
        if self.label:
            # A rival with nothing but effects fits each group alone, so one group will do.
            self.groups = 1 + any(p.rival.inputs & set(p.rival.parameters) for p in self.pairs)
            self.notes.append(
                f"Give every {self.label} this design. The criterion counts the evidence within "
                "groups, and not that from how their effects are distributed."
            )
        self._readings = experiment.readings
        draws = self._checked_draws(draws)
        truths = dict.fromkeys(pair.truth for pair in self.pairs)
        self._adopt({truth: comparisons.atoms_of(truth, draws, rng) for truth in truths})
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.rival, *pair.truth.families.items(), pair.truth.correlated].append(pair)
        self.inner_problems = [
            InnerProblem(group, [self.atoms[pair.truth] for pair in group], self.groups, clock)
            for group in groups.values()
        ]
        self._measure(self.region.designs(self.sample[:: math.ceil(len(self.sample) / 32)]))
        self.width = sum(len(p.weights) * self._pair_width(p.pairs[0]) for p in self.inner_problems)
        self.parameters = max(len(inner.box.names) for inner in self.inner_problems)
        self.rugged = any(inner.costly for inner in self.inner_problems)
        self.floor = float(sum(inner.weights @ inner.floor for inner in self.inner_problems))

    def _measure(self, designs: Array) -> None:
        """Note the sizes that occur in the problem, and the divergence that counts as 0."""
        rows = self._rows(designs)
        floors, sizes = {}, [np.ones(1)]
        for truth, atoms in self.atoms.items():
            prediction = self._predict(truth, rows)
            floors[truth] = self.space.points * _floor(prediction, len(rows), len(atoms.weights))
            sizes += atoms.columns.values()
            sizes += [a for response in prediction.responses.values() for a in response.arguments]
        for variable, columns in zip(self.space.variables, self.space.columns_of, strict=True):
            column = designs[:, columns]
            sizes += [] if variable.labels else [column, column, 1 / column]
        hints = np.concatenate([np.resize(self.rng.permutation(s.ravel()), 16) for s in sizes])
        self.hints = hints[np.isfinite(hints) & (hints != 0)]
        for inner in self.inner_problems:
            inner.floor = np.concatenate(
                [_rough(pair) * floors[pair.truth] for pair in inner.pairs]
            )
            remedy = f", or make {inner.rival.name} only a truth"
            refusals.check_support(inner.rival, inner.example(rows), remedy)

    def at(self, designs: Array) -> DesignPoints:
        rows = self._rows(designs)
        predictions = {truth: self._predict(truth, rows) for truth in self.atoms}
        defined = np.logical_and.reduce([rows.defined(each) for each in predictions.values()])
        views = [
            inner.view(rows, [predictions[pair.truth] for pair in inner.pairs])
            for inner in self.inner_problems
        ]
        return DesignPoints(designs, views, defined)

    def among(self, points: DesignPoints, chosen: Array) -> DesignPoints:
        designs = points.designs[chosen]
        rows = self._rows(designs)
        views = [View(rows, view.divergence.rows(rows.indices(chosen))) for view in points.views]
        return DesignPoints(designs, views, points.defined[chosen])

    def sensitivity(self, points: DesignPoints, dual: Rivals) -> Array:
        total = np.zeros(len(points.designs))
        for inner, view, fits in zip(self.inner_problems, points.views, dual, strict=True):
            if not fits.share.all():
                fits = fits.take(fits.share > 0)
            weights = inner.weights[fits.atoms] * fits.share
            total += inner.divergences(view, fits.atoms, fits.theta) @ weights
        return np.where(points.defined, total, -np.inf)

    def value(self, dual: Rivals) -> float:
        return bkl_r(self.inner_problems, dual)

    def quadratic(
        self, points: DesignPoints, weights: Array, dual: Rivals, scale: float
    ) -> Quadratic:
        return expansion(self.inner_problems, points, weights, dual, scale)

    def pooled(self, first: Rivals, second: Rivals) -> Rivals:
        return pooled(first, second)

    def blend(self, duals: Sequence[Rivals], shares: Array) -> Rivals:
        def part(fits: Fits, share: float) -> Fits:
            return fits._replace(share=share * fits.share).take(share * fits.share > 0)

        return [Fits.joined(list(map(part, each, shares))) for each in zip(*duals, strict=True)]

    def bundle(self) -> RivalBundle:
        return RivalBundle(self.inner_problems)

    def refit(
        self,
        points: DesignPoints,
        weights: Array,
        dual: Rivals,
        tolerance: float,
        steps: int = 20,
        gap: float = 0.0,
    ) -> Rivals:
        refitted = []
        typical = self.value(dual) / sum(pair.weight for pair in self.pairs)
        for inner, view, fits in zip(self.inner_problems, points.views, dual, strict=True):
            finest, settled = max(tolerance, inner.finest), _SETTLED * max(gap, _LEAST_GAP)
            stop = Stopping(finest, steps, typical, _PATIENCE, inner.costly, settled * inner.costly)
            fits = descend(inner, view, weights, fits, stop)
            refitted.append(distinct(inner, view, fits, 1e2 * finest**0.5))
        return refitted

    def explore(
        self, points: DesignPoints, weights: Array, known: Rivals | None, passes: int
    ) -> Rivals:
        old: Sequence[Fits | None] = known or (None,) * len(points.views)
        explored = []
        for inner, view, fits in zip(self.inner_problems, points.views, old, strict=True):
            fits = explore(inner, view, weights, fits, self.hints, self.rng, passes)
            if fits.least(len(inner.weights)).max() >= INFINITE:
                raise self._infinite(inner, view, fits, points.designs)
            explored.append(fits)
        return explored

    def _infinite(self, inner: InnerProblem, view: View, fits: Fits, designs: Array) -> Exception:
        atom = fits.atoms[fits.loss.argmax()]
        spans = zip(inner.pairs, inner.spans, strict=True)
        truth, rival, _ = next(pair for pair, span in spans if atom < span.stop)
        atoms = np.full(256, atom)
        theta = inner.box.starts(inner.namesakes[:, atoms], self.hints, self.rng)
        failures = (inner.divergences(view, atoms, theta) >= INFINITE).sum(axis=1)
        design = describe(self.space.decode(designs[failures.argmax()]))
        return InvalidArgument(
            f"The divergence from {truth.name} to {rival.name} is infinite, so designs cannot be "
            f"ranked. At {design}, whatever its parameters, {rival.name} is undefined or cannot "
            f"give the outcomes (or the heavy tails) that {truth.name} can. Let it give them, "
            "leave such designs out of the ranges, or list the other comparisons under [static]."
        )

    def _losses(self, rivals: Rivals) -> dict[Pair, Array]:
        """Return, for each comparison, each atom's divergence from its best fit."""
        losses: dict[Pair, Array] = {}
        for inner, fits in zip(self.inner_problems, rivals, strict=True):
            least = fits.least(len(inner.weights))
            least = np.where(least > inner.floor, least, 0.0)
            losses |= {p: least[span] for p, span in zip(inner.pairs, inner.spans, strict=True)}
        return losses

    def comparisons(self, dual: Rivals, best: float) -> list[Comparison]:
        losses = self._losses(dual)
        means = {p: float(self.atoms[p.truth].weights @ losses[p]) for p in self.pairs}
        parts = {pair: pair.weight * mean for pair, mean in means.items()}
        total = sum(parts.values()) or 1.0
        idle = [pair for pair, part in parts.items() if part <= _IDLE * best]
        notes = containment.explain(self, idle, _IDLE * best)
        return [
            Comparison(p.truth.name, p.rival.name, p.weight, m, parts[p] / total, notes.get(p, ""))
            for p, m in means.items()
        ]

    def sampling_error(self, dual: Rivals) -> float:
        losses = self._losses(dual)
        variances = (
            atoms.variance_of_mean(
                sum(p.weight * losses[p] for p in self.pairs if p.truth is truth)
            )
            for truth, atoms in self.atoms.items()
        )
        return math.sqrt(sum(variances))

    def remarks(self, dual: Rivals) -> list[str]:
        if self.sampling_error(dual) > _NOISY * self.value(dual):
            return ["A few atoms dominate the criterion: draw more, or narrow the priors."]
        return []

    def why_zero(self) -> str:
        notes = containment.explain(self, self.pairs[:4], math.inf)
        within = f" within every {self.label}" if self.label else ""
        return " ".join([f"each rival can match its truth exactly{within}.", *notes.values()])

    def _pair_width(self, pair: Pair) -> int:
        """Return roughly the elements of work for one fit at one design."""
        width = 0
        for name, family in pair.rival.families.items():
            rounded = name in self._readings and self._readings[name].resolution
            width += (
                CELLS if rounded or not has_closed_form(pair.truth.families[name], family) else 1
            )
        return width * self.space.points * self.groups

    def _checked_draws(self, draws: int | None) -> int:
        pairs, rows = self.pairs, self.space.points * self.groups
        sizes = np.array([len(p.rival.parameters) + 2 * len(p.rival.effects) + 1 for p in pairs])
        work = [self._pair_width(p) + ODE_WORK * rows * bool(p.rival.dynamics) for p in pairs]
        draws = comparisons.checked_draws(draws, sizes @ work, self.space.has_lists)
        counts = [
            max(draws * comparisons.is_drawn(pair.truth), comparisons.listed_count(pair.truth))
            for pair in pairs
        ]
        limits.FITS.check(sum(counts), "models")
        limits.FIT_VALUES.check(sizes**2 @ counts * len(pairs[0].rival.families), "models")
        return draws


def _rough(pair: Pair) -> float:
    """Return how much the error of solving differential equations raises the floor."""
    return 100.0 if pair.truth.dynamics or pair.rival.dynamics else 1.0


def _floor(prediction: Prediction, designs: int, atoms: int) -> Array:
    """Return, for each atom, the divergence that rounding and a fit's tolerance can explain."""
    floor = np.zeros(atoms)
    for response in prediction.responses.values():
        plain = type(response) in (Normal, LogNormal) and not response.instrument
        if not plain or not response.arguments[0].any():
            floor += 1e-10
            continue
        # The T criterion is often stated with an sd of 1, in whatever units the mean has.
        mean, sd = (np.broadcast_to(a, (designs, 1, atoms))[:, 0] for a in response.arguments)
        noise = (sd**2).mean(axis=0)
        floor += np.fmin(1e-10 * mean.var(axis=0) / noise, 1e-7)
        floor += np.fmin(1e-22 * (mean**2).mean(axis=0) / noise, 1e-3)
    return np.maximum(floor, 1e-100)
