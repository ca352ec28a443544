"""Who is compared with whom, with what weight, and at which parameters of the truth."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.static.rows import twin_effects

# Drawn atoms are split into this many runs, whose spread gives the sampling error.
_BATCHES = 8
# By default, draws x the work for one atom is about this, which solves in under a second.
_DRAW_BUDGET = 16_384


class Pair(NamedTuple):
    truth: Model
    rival: Model
    weight: float


@immutable()
class Atoms:
    """A discrete prior: a column of values for each parameter, and weights that sum to 1."""

    columns: dict[str, Array]
    weights: Array
    # For atoms drawn from a prior, each one's place in its quasi-random sequence, from 0 to 1.
    batches: Array | None

    def where(self, keep: Array) -> "Atoms":
        columns = {name: column[keep] for name, column in self.columns.items()}
        batches = None if self.batches is None else self.batches[keep]
        return Atoms(columns, self.weights[keep] / self.weights[keep].sum(), batches)

    def variance_of_mean(self, values: Any) -> float:
        """Return the sampling variance of the mean of `values`, by the method of batch means.

        A whole Sobol sequence is more even than independent batches, so this errs on the high side.
        """
        if self.batches is None:
            return 0.0
        batch = np.unique(np.floor(self.batches * _BATCHES), return_inverse=True)[1]
        means = np.bincount(batch, self.weights * values) / np.bincount(batch, self.weights)
        return float(means.var(ddof=1) / len(means) if len(means) > 1 else np.var(values))


def check(experiment: Experiment) -> None:
    """Refuse `atoms`, `atom_weights`, `bounds` and `[static]` keys that cannot be right.

    A file that uses none of them always passes, even if it could not give a static design.
    """
    for model in experiment.models:
        _check_atoms(model)
        _check_bounds(model)
    static = experiment.file.static
    if static.poisson_mean and static.comparisons:
        raise problem("static", "give either comparisons or poisson_mean, not both.")
    if static.poisson_mean and experiment.models[0].section.probability:
        raise problem("static.poisson_mean", "give either this or each model's probability.")
    for pair in _listed(experiment) if static.comparisons else _weighted(experiment):
        if pair.weight:
            check_truth(pair.truth)


def _check_atoms(model: Model) -> None:
    atoms, weights = model.section.atoms, model.section.atom_weights
    first = next(iter(atoms), "")
    for name, column in atoms.items():
        _check_used(model, "atoms", name)
        if len(column) != len(atoms[first]):
            raise problem(
                f"{model.place}.atoms.{name}",
                f"has {len(column)} value(s) and {first} has {len(atoms[first])}. "
                "Each atom needs one value in every column.",
            )
    if weights is None:
        return
    place = f"{model.place}.atom_weights"
    if not atoms:
        raise problem(place, "there are no atoms to weight. Add atoms, or remove this key.")
    if len(weights) != len(atoms[first]):
        cause = f"has {len(weights)} weight(s) for {len(atoms[first])} atom(s). Give one for each."
        raise problem(place, cause)
    if not 0 < sum(weights) < math.inf:
        raise problem(place, "the weights must have a finite sum above 0.")


def _check_bounds(model: Model) -> None:
    for name, (low, high) in model.section.bounds.items():
        _check_used(model, "bounds", name)
        if not (low <= high and low < math.inf and high > -math.inf):
            raise problem(
                f"{model.place}.bounds.{name}",
                f"must be [low, high], with low not above high; got [{low:g}, {high:g}]. "
                "Write -inf or inf for an open end.",
            )


def _check_used(model: Model, key: str, name: str) -> None:
    stated = model.section.parameters
    if name not in model.inputs and name not in stated and not model.population:
        known = [other for other in model.parameters if other in model.inputs or other in stated]
        raise unknown(f"{model.place}.{key}", "parameter (no response uses it)", name, known)


def check_truth(model: Model) -> None:
    section = model.section
    for name in model.parameters:
        known = name in section.atoms or name in model.prior.names
        if not known and name in model.inputs and stated_value(model, name) is None:
            raise problem(
                model.place,
                f"{name} has bounds but no value, so {model.name} cannot be a truth. Give {name} "
                "atoms or a prior, or list comparisons under [static] that use "
                f"{model.name} only as a rival.",
            )


def _listed(experiment: Experiment) -> list[Pair]:
    models = {model.name: model for model in experiment.models}
    weights: dict[tuple[str, str], float] = {}
    for index, listed in enumerate(experiment.file.static.comparisons or ()):
        place, key = f"static.comparisons[{index}]", (listed.truth, listed.rival)
        for name in key:
            if name not in models:
                raise unknown(place, "model", name, models)
        if listed.truth == listed.rival:
            raise problem(place, f"{listed.truth} cannot be its own rival. Name two models.")
        weights[key] = weights.get(key, 0.0) + listed.weight
    if not 0 < sum(weights.values()) < math.inf:
        raise problem("static.comparisons", "the weights must have a finite sum above 0.")
    return [Pair(models[truth], models[rival], w) for (truth, rival), w in weights.items()]


def model_weights(experiment: Experiment) -> Array:
    """Return the file's probabilities, or Poisson weights with the tail on the last model."""
    mean = experiment.file.static.poisson_mean
    if mean is None:
        return np.exp(experiment.log_prior)
    order = np.arange(len(experiment.models) - 1)
    masses = np.exp(order * np.log(mean) - mean - special.gammaln(order + 1))
    return np.append(masses, special.gammainc(len(order), mean))


def _weighted(experiment: Experiment) -> list[Pair]:
    models = experiment.models
    return [
        Pair(truth, rival, weight / (len(models) - 1))
        for truth, weight in zip(models, model_weights(experiment).tolist(), strict=True)
        for rival in models
        if rival is not truth
    ]


def pairs(experiment: Experiment) -> list[Pair]:
    """Return the comparisons that count, or refuse a file that can give no static design."""
    check(experiment)
    every = _listed(experiment) if experiment.file.static.comparisons else _weighted(experiment)
    return [pair for pair in every if pair.weight]


def is_drawn(model: Model, effects: bool = True) -> bool:
    """Return whether a response depends on a parameter that has a prior and no atoms."""
    if model.population:
        return effects or any(name not in model.section.atoms for name in model.prior.names)
    return any(n in model.inputs and n not in model.section.atoms for n in model.prior.names)


def checked_draws(draws: int | None, cost: float, whole_runs: bool) -> int:
    """Return how many atoms to draw from each prior: fewer by default where each costs more."""
    if draws is not None and draws < 8:
        raise problem("draws", f"must be 8 or more, not {draws}.")
    # The search among whole runs has many more dimensions, and scores many more designs.
    return draws or 2 ** int(np.clip(math.log2(_DRAW_BUDGET / cost), 3 if whole_runs else 5, 8))


def listed_count(model: Model) -> int:
    return max(map(len, model.section.atoms.values()), default=1)


def stated_value(model: Model, name: str) -> float | None:
    """Return the number that `parameters` gives a name. It holds whenever the model is a truth."""
    source = model.section.parameters.get(name)
    return None if source is None or isinstance(source, str) else float(source)


def atoms_of(model: Model, draws: int, rng: np.random.Generator, effects: bool = True) -> Atoms:
    """Return a truth's atoms. Parameters that `atoms` leaves out are drawn from their priors,
    and so, if `effects`, are those of two groups."""
    section = model.section
    columns = {name: np.array(column, dtype=float) for name, column in section.atoms.items()}
    weights = np.array(section.atom_weights or [1.0] * listed_count(model))
    batches = None
    if is_drawn(model, effects):
        # Each listed atom gets its own run of consecutive draws, which covers the prior evenly.
        each = 2 ** max(1, math.ceil(math.log2(draws / len(weights))))
        columns = {name: column.repeat(each) for name, column in columns.items()}
        batches = np.tile(np.arange(each) / each, len(weights))
        weights = weights.repeat(each)
    for name in model.parameters:
        if name not in columns and (value := stated_value(model, name)) is not None:
            columns[name] = np.full(len(weights), value)
    if batches is not None:
        shared = len(model.prior.names)
        scores = sobol.normal(shared + effects * len(model.effects), len(weights), rng)
        for (name, marginal), z in zip(model.prior.marginals.items(), scores, strict=False):
            if name not in columns:
                columns[name] = marginal.from_normal(z, columns)
        if effects:
            columns |= twin_effects(model, scores[shared:], columns)
    return Atoms(columns, weights, batches).where(weights > 0)
