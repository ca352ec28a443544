"""Information by nested Monte Carlo, for any number of readings, in time linear in them.

Outcomes are simulated from every model, and each model's particles are weighted by each outcome.
Where an outcome leaves too few particles with weight, Laplace's method takes their place.
"""

from typing import NamedTuple

import numpy as np

from tiebreak_server.design.coordinates import target_information
from tiebreak_server.design.information import fitting
from tiebreak_server.design.information.base import Information, Resolution
from tiebreak_server.design.information.joint import monte_carlo_information
from tiebreak_server.design.information.outcomes import Rival, contrasts, rivals
from tiebreak_server.design.posterior_predictive import PosteriorPredictive
from tiebreak_server.modeling import sobol, work
from tiebreak_server.modeling.arrays import Array, blocks, kernel
from tiebreak_server.modeling.compiling import larger
from tiebreak_server.modeling.discrete import Binomial, Poisson
from tiebreak_server.modeling.exponentials import log

# With fewer effective particles than this, a log evidence is biased by over 0.05 nats.
_LEAST_PARTICLES = 10
# The fewest outcomes from each model, and the fewest and most particles of each.
_LEAST_OUTCOMES, _PARTICLES = 32, (256, 4096)
# A search with several readings uses a quarter of the particles. Beyond this many readings, so does
# every estimate: a run either moves the posterior little, or is left to Laplace's method.
_MANY = 16
# Outcomes are spread along the contrasts between this many of the most probable models.
_CONTRASTED = 3
# A log weight below any that an outcome can give, and within the range of single precision.
_NEVER = -1e38


class Plan(NamedTuple):
    """How much work one design gets, and what is wanted of each model."""

    outcomes: int
    fits: int
    # Each model's weight in the information about parameters, and its `target_scores`.
    shares: Array
    targets: list[Array | None]

    def of(self, model: int) -> "Plan":
        return self._replace(shares=self.shares[[model]], targets=[self.targets[model]])


class Update(NamedTuple):
    """One model's posterior after each outcome."""

    log_evidence: Array
    learnt: Array
    # Whether the particles could not resolve the outcome, and the particle that explains it best.
    unresolved: Array
    start: Array


def measure(
    predictive: PosteriorPredictive,
    designs: Array,
    resolution: Resolution,
    parameters: bool,
    models: bool,
) -> Information:
    readings, count = predictive.readings, len(predictive.probabilities)
    models = models and count > 1
    particles = resolution.particles or _PARTICLES[1]
    if readings > _MANY or (readings > 1 and resolution.particles):
        particles = max(particles // 4, _PARTICLES[0])
    if readings > _MANY and not _factorises(predictive):
        particles = _PARTICLES[0] // (2 if resolution.particles else 1)
    # One reading's outcomes are stratified, and what outcomes teach about parameters varies little.
    outcomes = resolution.outcomes // (2 if readings > 1 else 4) // (1 if models else 2)
    each = max(sobol.power_of_two(outcomes // count), _LEAST_OUTCOMES)
    targets = predictive.target_scores(particles) if parameters else [None for _ in range(count)]
    plan = Plan(
        each, resolution.fits, predictive.shares if parameters else np.zeros(count), list(targets)
    )
    result = np.zeros((2, len(designs)))
    for d, found in enumerate(rivals(predictive, designs, particles)):
        if not all(rival.defined for rival in found):
            result[:, d] = np.nan
        elif models:
            log_evidence, result[1, d] = _posteriors(found, designs[d], plan)
            result[0, d] = monte_carlo_information(predictive.probabilities, log_evidence[:, None])[
                0
            ]
        else:
            for m in np.flatnonzero(plan.shares).tolist():
                result[1, d] += _posteriors([found[m]], designs[d], plan.of(m))[1]
    return Information(*result)


def _factorises(predictive: PosteriorPredictive) -> bool:
    """Return whether likelihoods are products of matrices. Others cost about 30 times as much."""
    families = [family for p in predictive.posteriors for family in p.model.families.values()]
    return not predictive.dependent and all(
        f.gaussian or issubclass(f, Binomial | Poisson) for f in families
    )


def _posteriors(found: list[Rival], design: Array, plan: Plan) -> tuple[Array, float]:
    """Return each model's log evidence for outcomes of them all, and what is learnt on average."""
    outcomes, updates = _updates(found, plan)
    count = len(found)
    log_evidence = np.array([update.log_evidence for update in updates])
    # Each model is fitted to its own outcomes first, which shows how far behind its rivals are.
    for home in (True, False):
        for m, (rival, update) in enumerate(zip(found, updates, strict=True)):
            (rows,) = np.nonzero(update.unresolved)
            if len(rows := rows[(rows % count == m) == home]):
                best = np.full(len(rows), -np.inf) if home else log_evidence[:, rows].max(axis=0)
                fit = _fitted(rival, design, outcomes[:, rows], update.start[rows], best)
                # The particles' estimates are divergences, so these must be too if they are mixed.
                taught = fit.learnt + fit.luck * (len(rows) * count < outcomes.shape[1])
                fitted = np.isfinite(fit.log_evidence)
                log_evidence[m, rows[fitted]] = fit.log_evidence[fitted]
                update.learnt[rows[fitted]] = taught[fitted]
    return log_evidence, float(
        plan.shares @ [u.learnt[m::count].mean() for m, u in enumerate(updates)]
    )


def _updates(found: list[Rival], plan: Plan) -> tuple[Array, list[Update]]:
    """Return as many outcomes as the `plan` has fits for. The models take turns to give them."""
    count, many = len(found), found[0].predictive.readings > _CONTRASTED
    along = contrasts(found[:_CONTRASTED]) if count > 1 and many else None
    drawn = [rival.simulate(plan.outcomes, m, along) for m, rival in enumerate(found)]
    outcomes = np.stack([each for _, each in drawn], axis=2)
    outcomes = outcomes.reshape(len(outcomes), plan.outcomes * count, -1)
    own = np.full((count, plan.outcomes * count), -1)
    for m, (truths, _) in enumerate(drawn):
        own[m, m::count] = truths

    weighings = [
        _Weighing(rival, outcomes, own[m], plan.targets[m], plan.shares[m] > 0)
        for m, rival in enumerate(found)
    ]
    # A pilot shows how many need a fit. It is not worth its own pass if the rest are as few.
    size = _LEAST_OUTCOMES * count
    first = outcomes.shape[1] if outcomes.shape[1] <= 2 * size else size
    updates = [each.until(first) for each in weighings]
    unresolved = sum(update.unresolved.mean() for update in updates)
    while size < outcomes.shape[1] and 2 * size * unresolved <= plan.fits:
        size *= 2
    return outcomes[:, :size], [each.until(size) for each in weighings]


def _fitted(
    rival: Rival, design: Array, outcomes: Array, particles: Array, best: Array
) -> fitting.Fit:
    predictive = rival.predictive
    coordinates = predictive.coordinates_of(rival.sample)
    starts = coordinates.of(rival.sample)[:, particles]
    parts = [
        fitting.fit(predictive, coordinates, design, outcomes[:, at], starts[:, at], best[at])
        for at in blocks(len(best), predictive.readings * (coordinates.size + 1), 2**16)
    ]
    return fitting.Fit(*np.hstack(parts))


class _Weighing:
    """Weights one model's particles by each outcome. `own` has the particle behind it, or -1."""

    def __init__(
        self, rival: Rival, outcomes: Array, own: Array, targets: Array | None, learn: bool
    ) -> None:
        self._rival, self._own, self._targets, self._learn = rival, own, targets, learn
        self._log_prior = np.where(rival.weights > 0, log(rival.weights + 1e-300), _NEVER)
        self._log_joint = rival.log_joint(outcomes, self._log_prior)
        self._smooth = rival.predictive.coordinates_of(rival.sample).smooth
        self._block = max(2**17 * max(len(outcomes) // 64, 1) // len(rival.weights), 1)
        kinds = float, float, bool, int
        self._update, self._done = Update(*(np.zeros(len(own), kind) for kind in kinds)), 0

    def until(self, count: int) -> Update:
        """Return the updates for the first `count` outcomes."""
        while self._done < count:
            work.checkpoint()
            block = slice(self._done, min(self._done + self._block, count))
            self._take(block)
            self._done = block.stop
        return Update(*(part[:count] for part in self._update))

    def _take(self, block: slice) -> None:
        update, log_weights = self._update, self._log_joint(block)
        (rows,) = np.nonzero(self._own[block] >= 0)
        truths = self._own[block][rows]
        if self._smooth:
            # A particle explains its own outcome too well.
            log_weights[rows, truths] = _NEVER
        start = log_weights.argmax(axis=1)
        top = log_weights[np.arange(len(start)), start]
        weights = np.empty(log_weights.shape, np.float32)
        total, squares, logs = sums = np.empty((3, len(top)))
        _weigh(log_weights, top, weights, sums)
        update.log_evidence[block] = top + np.log(total)
        update.unresolved[block] = self._smooth & (total**2 < _LEAST_PARTICLES * squares)
        start[rows] = truths
        update.start[block] = start
        if self._learn and self._targets is None:
            log_ratio = logs[rows] - weights[rows] @ np.maximum(self._log_prior, -700.0)
            update.learnt[block][rows] = log_ratio / total[rows] - np.log(total[rows])
        elif self._learn and self._targets is not None:
            update.learnt[block][rows] = target_information(
                weights[rows] / total[rows, None], self._targets, self._rival.weights
            )


@kernel
def _weigh(log_weights: Array, tops: Array, weights: Array, sums: Array) -> None:
    """Write w = exp(log weight - top) to five digits, and each row's sums of w, w^2, w log w."""
    single = np.float32
    for i in range(len(tops)):
        row, top, out = log_weights[i], tops[i], weights[i]
        total = squares = logs = single(0)
        for j in range(len(row)):
            x = larger(single(row[j] - top), single(-40))
            # exp(x) is exp(x / 32) squared five times.
            w = single(32**-4 / 24) + x * (single(32**-5 / 120) + x * single(32**-6 / 720))
            w = single(1 / 32) + x * (single(32**-2 / 2) + x * (single(32**-3 / 6) + x * w))
            w = single(1) + x * w
            for _ in range(5):
                w *= w
            out[j] = w
            total, squares, logs = total + w, squares + w * w, logs + w * x
        sums[0, i], sums[1, i], sums[2, i] = total, squares, logs
