"""The BKL_r criterion of one experiment file, and the divergences that it is made of."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.continuous import LogNormal, Normal
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.static import comparisons, limits
from tiebreak_server.static.comparisons import Pair
from tiebreak_server.static.contest import INFINITE, ODE_WORK, Contest, View, reshaped
from tiebreak_server.static.divergence import has_closed_form
from tiebreak_server.static.fitting import Fits, descend
from tiebreak_server.static.joint import log_determinant
from tiebreak_server.static.multistart import distinct, explore
from tiebreak_server.static.region import Region

# The fits of every contest, in order.
Rivals = list[Fits]


def pooled(first: Rivals, second: Rivals) -> Rivals:
    """Return the fits of both, with the mixtures of the first."""
    pairs = zip(first, second, strict=True)
    return [
        Fits.joined([a, b._replace(share=0 * b.share)]) if len(b.atoms) else a for a, b in pairs
    ]


@dataclass(frozen=True)
class Sites:
    """A list of designs, with the truths' predictions there prepared for each contest."""

    designs: Array
    views: list[View]
    # False where a truth is undefined. Such a design is left out of the region.
    defined: Array


class Criterion:
    def __init__(
        self,
        experiment: Experiment,
        draws: int | None,
        rng: np.random.Generator,
        clock: limits.Clock,
    ) -> None:
        self.rng, self.clock = rng, clock
        # What the user should know about how the problem was read.
        self.notes: list[str] = []
        if labels := sorted({model.group.given for model in experiment.models if model.group}):
            experiment = Experiment(experiment.text, experiment.plugins, one_group=True)
            self.notes.append(f"The design is for one {' and '.join(labels)}: repeat it for each.")
        self.pairs = comparisons.pairs(experiment)
        self.region = Region(experiment.space, _defaults(experiment))
        self.space = experiment.space
        draws = _checked_draws(self.pairs, draws)
        truths = dict.fromkeys(pair.truth for pair in self.pairs)
        self.atoms = {truth: comparisons.atoms_of(truth, draws, rng) for truth in truths}
        self.sample = self._sample()
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.rival, *pair.truth.families.items(), pair.truth.correlated].append(pair)
        self.contests = [
            Contest(group, [self.atoms[pair.truth] for pair in group], clock)
            for group in groups.values()
        ]
        self._measure(self.space.from_unit(self.sample[:: math.ceil(len(self.sample) / 32)]))

    def _values(self, designs: Array) -> Values:
        return {**self.region.given, **self.space.columns(designs)}

    def _predict(self, truth: Model, values: Values) -> Prediction:
        self.clock.tick()
        atoms = self.atoms[truth]
        return reshaped(truth.predict({**values, **atoms.columns}), (1, len(atoms.weights)))

    def _sample(self) -> Array:
        """Return points spread over the region, and drop drawn atoms that are undefined there."""
        unit = self.region.scatter(96, self.rng)
        if not len(unit):
            unit = self.region.needles()
        if not len(unit):
            raise problem(
                "search.constraints",
                "no design meets them all. Widen the ranges or the constraints. In place of an "
                "equality between continuous variables, define one from the others in each model.",
            )
        for truth, atoms in self.atoms.items():
            undefined = _undefined(self._predict(truth, self._values(self.space.from_unit(unit))))
            undefined = np.broadcast_to(undefined, (len(unit), 1, len(atoms.weights)))[:, 0]
            usable = undefined.mean(axis=1) <= (0 if atoms.batches is None else 0.5)
            keep = ~undefined[usable].any(axis=0)
            if not usable.any() or not keep.any():
                raise problem(
                    truth.place,
                    "is undefined at nearly every design. Check that its atoms or priors keep "
                    "each argument of its responses in range, such as an sd above 0.",
                )
            if not keep.all():
                self.atoms[truth] = atoms.where(keep)
                self.notes.append(
                    f"{1 - keep.mean():.1%} of the prior of {truth.name} was left out, because "
                    "the model is undefined there."
                )
            unit = unit[usable]
        return unit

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
        for contest in self.contests:
            contest.floor = np.concatenate(
                [_rough(pair) * floors[pair.truth] for pair in contest.pairs]
            )
            contest.check_support(values)

    def at(self, designs: Array) -> Sites:
        values = self._values(designs)
        predictions = {truth: self._predict(truth, values) for truth in self.atoms}
        defined = np.ones(len(designs), dtype=bool)
        for prediction in predictions.values():
            if (undefined := _undefined(prediction)).any():
                defined &= ~undefined.any(axis=(1, 2))
        views = [
            contest.view(values, len(designs), [predictions[pair.truth] for pair in contest.pairs])
            for contest in self.contests
        ]
        return Sites(designs, views, defined)

    def among(self, sites: Sites, chosen: Array) -> Sites:
        """Return the sites with these indices."""
        designs = sites.designs[chosen]
        values = self._values(designs)
        views = [View(values, view.target.designs(chosen), len(chosen)) for view in sites.views]
        return Sites(designs, views, sites.defined[chosen])

    @property
    def width(self) -> int:
        """Roughly the elements of work, and of memory, for one design."""
        return sum(len(c.weights) * _pair_width(c.pairs[0]) for c in self.contests)

    def sensitivity(self, sites: Sites, rivals: Rivals) -> Array:
        """Return s(x), the weighted sum of divergences at each site, or -inf if it is undefined.

        Whatever the rivals' parameters and mixtures, no design's criterion is above its maximum.
        """
        total = np.zeros(len(sites.designs))
        for contest, view, fits in zip(self.contests, sites.views, rivals, strict=True):
            if not fits.share.all():
                fits = fits.take(fits.share > 0)
            weights = contest.weights[fits.atoms] * fits.share
            total += contest.divergences(view, fits.atoms, fits.theta) @ weights
        return np.where(sites.defined, total, -np.inf)

    def sensitivity_at(self, unit: Array, rivals: Rivals) -> Array:
        designs = self.space.from_unit(unit)
        parts = blocks(len(unit), self.width, 1_000_000)
        return np.concatenate([self.sensitivity(self.at(designs[part]), rivals) for part in parts])

    def value(self, rivals: Rivals) -> float:
        """Return the criterion of the design that `rivals` were last fitted to."""
        pairs = zip(self.contests, rivals, strict=True)
        return float(sum(c.weights @ fits.least(len(c.weights)) for c, fits in pairs))

    def mixed_value(self, rivals: Rivals) -> float:
        """Return `value` for each atom's mixture of fits, in place of its best."""
        pairs = zip(self.contests, rivals, strict=True)
        return float(sum(c.weights[fits.atoms] @ (fits.share * fits.loss) for c, fits in pairs))

    @property
    def floor(self) -> float:
        """The criterion that cannot be told from 0."""
        return float(sum(contest.weights @ contest.floor for contest in self.contests))

    def refit(
        self, sites: Sites, weights: Array, rivals: Rivals, tolerance: float, iterations: int = 20
    ) -> Rivals:
        """Follow each fit to its minimum for a new design."""
        refitted = []
        typical = self.value(rivals) / sum(pair.weight for pair in self.pairs)
        for contest, view, fits in zip(self.contests, sites.views, rivals, strict=True):
            fits = descend(
                contest, view, weights, fits, tolerance, iterations, typical=typical, patience=3
            )
            refitted.append(distinct(contest, view, fits, 1e2 * tolerance**0.5))
        return refitted

    def explore(self, sites: Sites, weights: Array, rivals: Rivals | None, passes: int) -> Rivals:
        """Add fits from fresh starts to `rivals`, which are already fitted to this design."""
        known: Sequence[Fits | None] = rivals or [None] * len(self.contests)
        explored = []
        for contest, view, fits in zip(self.contests, sites.views, known, strict=True):
            fits = explore(contest, view, weights, fits, self.hints, self.rng, passes)
            if fits.least(len(contest.weights)).max() >= INFINITE:
                raise self._infinite(contest, view, fits, sites.designs)
            explored.append(fits)
        return explored

    def _infinite(self, contest: Contest, view: View, fits: Fits, designs: Array) -> Exception:
        atom = fits.atoms[fits.loss.argmax()]
        spans = zip(contest.pairs, contest.spans, strict=True)
        truth, rival, _ = next(pair for pair, span in spans if atom < span.stop)
        atoms = np.full(256, atom)
        theta = contest.box.starts(contest.namesakes[:, atoms], self.hints, self.rng)
        failures = (contest.divergences(view, atoms, theta) >= INFINITE).sum(axis=1)
        design = brief(self.space.decode(designs[failures.argmax()]))
        return InvalidArgument(
            f"The divergence from {truth.name} to {rival.name} is infinite, so designs cannot be "
            f"ranked. At {design}, whatever its parameters, {rival.name} is undefined or cannot "
            f"give the outcomes (or the heavy tails) that {truth.name} can. Let it give them, "
            "leave such designs out of the ranges, or list the other comparisons under [static]."
        )


def _defaults(experiment: Experiment) -> Values:
    given = experiment.check_given({})
    for name in experiment.given.keys() - given.keys():
        if name in experiment.space.inputs or any(name in m.inputs for m in experiment.models):
            raise problem(f"given.{name}", "a static design needs its value. Add a default.")
    return experiment.encode_given(given)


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
        draws = 2 ** int(np.clip(math.log2(16_384 / cost), 5, 8))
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


def _undefined(prediction: Prediction) -> Array:
    total = np.zeros((1, 1, 1))
    for response in prediction.responses.values():
        total = sum(response.arguments, total)
    if prediction.correlations:
        total = total + log_determinant(prediction.correlations)
    return ~np.isfinite(total)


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
