"""The BKL_r criterion of Labbaf and Talebi, for designs that tell rival models apart."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import Comparison
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.continuous import LogNormal, Normal
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.static import comparisons, containment, limits
from tiebreak_server.static.bundle import RivalBundle, Rivals, expansion, pooled
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.criterion import Criterion, DesignPoints, is_undefined
from tiebreak_server.static.families import has_closed_form
from tiebreak_server.static.fitting import Fits, descend
from tiebreak_server.static.inner import INFINITE, ODE_WORK, InnerProblem, View
from tiebreak_server.static.multistart import distinct, explore
from tiebreak_server.static.weights import Quadratic

# A comparison with less than this share of the criterion contributes nothing.
_IDLE = 1e-7
# By default, draws x the cost of one atom's fits is about this, which solves in under a second.
_DRAW_BUDGET = 16_384
# During the search, a fit ends once it changes s by less than this share of the gap.
_SETTLED = 0.02
# Costly fits are never made more exact than this gap needs.
_LEAST_GAP = 1e-4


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

    def __init__(
        self,
        experiment: Experiment,
        draws: int | None,
        rng: np.random.Generator,
        clock: limits.Clock,
    ) -> None:
        if labels := sorted({model.group.given for model in experiment.models if model.group}):
            experiment = Experiment(experiment.text, experiment.plugins, one_group=True)
        self.pairs = comparisons.pairs(experiment)
        super().__init__(experiment, draws, rng, clock)
        if labels:
            self.notes.append(f"The design is for one {' and '.join(labels)}: repeat it for each.")
        draws = _checked_draws(self.pairs, draws)
        truths = dict.fromkeys(pair.truth for pair in self.pairs)
        self._adopt({truth: comparisons.atoms_of(truth, draws, rng) for truth in truths})
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.rival, *pair.truth.families.items(), pair.truth.correlated].append(pair)
        self.inner_problems = [
            InnerProblem(group, [self.atoms[pair.truth] for pair in group], clock)
            for group in groups.values()
        ]
        self._measure(self.region.designs(self.sample[:: math.ceil(len(self.sample) / 32)]))
        self.width = sum(len(p.weights) * _pair_width(p.pairs[0]) for p in self.inner_problems)
        self.parameters = max(len(inner.box.names) for inner in self.inner_problems)
        self.rugged = any(inner.costly for inner in self.inner_problems)
        self.floor = float(sum(inner.weights @ inner.floor for inner in self.inner_problems))

    def _measure(self, designs: Array) -> None:
        """Note the sizes that occur in the problem, and the divergence that counts as 0."""
        values = self._values(designs)
        floors, sizes = {}, [np.ones(1)]
        for truth, atoms in self.atoms.items():
            prediction = self._predict(truth, values)
            floors[truth] = _floor(prediction, len(designs), len(atoms.weights))
            sizes += atoms.columns.values()
            sizes += [a for response in prediction.responses.values() for a in response.arguments]
        for variable, column in zip(self.space.variables, designs.T, strict=True):
            sizes += [] if variable.labels else [column, column, 1 / column]
        hints = np.concatenate([np.resize(self.rng.permutation(s.ravel()), 16) for s in sizes])
        self.hints = hints[np.isfinite(hints) & (hints != 0)]
        for inner in self.inner_problems:
            inner.floor = np.concatenate(
                [_rough(pair) * floors[pair.truth] for pair in inner.pairs]
            )
            inner.check_support(values)

    def at(self, designs: Array) -> DesignPoints:
        values = self._values(designs)
        predictions = {truth: self._predict(truth, values) for truth in self.atoms}
        defined = np.ones(len(designs), dtype=bool)
        for prediction in predictions.values():
            if (undefined := is_undefined(prediction)).any():
                defined &= ~undefined.any(axis=(1, 2))
        views = [
            inner.view(values, len(designs), [predictions[pair.truth] for pair in inner.pairs])
            for inner in self.inner_problems
        ]
        return DesignPoints(designs, views, defined)

    def among(self, points: DesignPoints, chosen: Array) -> DesignPoints:
        designs = points.designs[chosen]
        values = self._values(designs)
        views = [
            View(values, view.divergence.designs(chosen), len(chosen)) for view in points.views
        ]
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
            fits = descend(
                inner,
                view,
                weights,
                fits,
                tolerance,
                steps,
                typical=typical,
                patience=3,
                settled=_SETTLED * max(gap, _LEAST_GAP * inner.costly),
                hasty=inner.costly,
            )
            refitted.append(distinct(inner, view, fits, 1e2 * max(tolerance, inner.finest) ** 0.5))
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
        design = brief(self.space.decode(designs[failures.argmax()]))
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

    def why_zero(self) -> str:
        notes = containment.explain(self, self.pairs[:4], math.inf)
        return " ".join(["each rival can match its truth exactly.", *notes.values()])


def _rough(pair: Pair) -> float:
    """Return how much the error of solving differential equations raises the floor."""
    return 100.0 if pair.truth.dynamics or pair.rival.dynamics else 1.0


def _pair_width(pair: Pair) -> int:
    families = pair.rival.families.items()
    return sum(1 if has_closed_form(pair.truth.families[n], f) else 48 for n, f in families)


def _checked_draws(pairs: Sequence[Pair], draws: int | None) -> int:
    """Return how many atoms to draw from each prior: fewer by default where each costs more."""
    if draws is None:
        cost = sum(
            (len(pair.rival.parameters) + 1)
            * (_pair_width(pair) + ODE_WORK * bool(pair.rival.dynamics))
            for pair in pairs
        )
        draws = 2 ** int(np.clip(math.log2(_DRAW_BUDGET / cost), 5, 8))
    if draws < 8:
        raise problem("draws", f"must be 8 or more, not {draws}.")
    counts = [
        max(draws * comparisons.is_drawn(pair.truth), comparisons.listed_count(pair.truth))
        for pair in pairs
    ]
    limits.FITS.check(sum(counts), "models")
    sizes = [(len(pair.rival.parameters) + 1) ** 2 * len(pair.rival.families) for pair in pairs]
    limits.FIT_VALUES.check(np.dot(counts, sizes), "models")
    return draws


def _floor(prediction: Prediction, designs: int, atoms: int) -> Array:
    """Return, for each atom, the divergence that rounding and a fit's tolerance can explain."""
    floor = np.zeros(atoms)
    for response in prediction.responses.values():
        if type(response) not in (Normal, LogNormal) or not response.arguments[0].any():
            floor += 1e-10
            continue
        # The T criterion is often stated with an sd of 1, in whatever units the mean has.
        mean, sd = (np.broadcast_to(a, (designs, 1, atoms))[:, 0] for a in response.arguments)
        noise = (sd**2).mean(axis=0)
        floor += np.fmin(1e-10 * mean.var(axis=0) / noise, 1e-7)
        floor += np.fmin(1e-22 * (mean**2).mean(axis=0) / noise, 1e-3)
    return np.maximum(floor, 1e-100)
