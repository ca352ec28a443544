"""Group effects: parameters that take their own values in each group.

An effect has three forms. Formulas read its *value*. Its *score* is standard normal and
independent of the others', whatever the shared parameters are. Its *coordinate* is its value on
the axis where its family is smooth, and so means the same under all shared parameters; a count is
spread evenly over the unit above it, so that every coordinate has a density.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import special

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.distribution import LOG_SQRT_2PI, Distribution, scalar
from tiebreak_server.modeling.exponentials import log
from tiebreak_server.modeling.formula import Formula
from tiebreak_server.modeling.prior import Marginal
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope, in_dependency_order

# Importance sampling within each group grows dear with the dimension.
EFFECTS = limits.Limit("effects for each group", 6)


class Population:
    """The distribution of one group's effects, given the shared parameters.

    Correlations are between the effects' normal scores (a Gaussian copula), which for normal and
    lognormal effects is the usual multivariate normal.
    """

    def __init__(
        self,
        given: str,
        formulas: Mapping[str, Formula],
        correlations: Mapping[tuple[str, str], Formula],
        scope: Scope,
        shared: Collection[str],
    ) -> None:
        place = next(iter(formulas.values())).place.rpartition(".")[0]
        EFFECTS.check(len(formulas), place)
        marginals = {name: Marginal(formula, scope) for name, formula in formulas.items()}
        for name, marginal in marginals.items():
            if outside := marginal.needs - {*shared, *marginals}:
                raise problem(
                    formulas[name].place,
                    f"may depend only on shared parameters and other effects, and not on "
                    f"{min(outside)}. Bring that in under define.",
                )
        order = in_dependency_order({name: m.needs for name, m in marginals.items()}, place)
        # The [given] variable whose labels are the groups.
        self.given, self.names = given, tuple(order)
        self._marginals = [marginals[name] for name in order]
        self.families = [marginal.family for marginal in self._marginals]
        self._correlations = Program(list(correlations.values()), scope)
        self._pairs = [self._pair(names, f, scope, shared) for names, f in correlations.items()]
        if self._pairs and not self._correlations.inputs and np.isnan(self._factor({})[-1][-1]):
            cause = "these correlations cannot all hold: their matrix is not positive definite."
            raise problem(next(iter(correlations.values())).place, cause)

    def _pair(
        self, names: tuple[str, str], formula: Formula, scope: Scope, shared: Collection[str]
    ) -> tuple[int, int]:
        for name in names:
            if name not in self.names:
                raise unknown(formula.place, "group effect", name, self.names)
        if outside := Program([formula], scope).inputs.keys() - set(shared):
            cause = f"may depend only on shared parameters, and not on {min(outside)}."
            raise problem(formula.place, cause)
        first, second = sorted(map(self.names.index, names))
        return second, first

    @quiet
    def _factor(self, values: Values) -> list[list[Array]]:
        """Return the rows of the correlation matrix's Cholesky factor; NaN if there is none."""
        stated = dict(zip(self._pairs, self._correlations.run(values), strict=True))
        rows: list[list[Array]] = []
        for i in range(len(self.names)):
            row: list[Array] = []
            for j, above in enumerate(rows):
                explained = sum(a * b for a, b in zip(row, above, strict=False))
                row.append((stated.get((i, j), scalar(0)) - explained) / above[j])
            left = 1 - sum((entry * entry for entry in row), scalar(0))
            rows.append([*row, np.sqrt(np.where(left > 0, left, np.nan))])
        return rows

    def _correlated(self, scores: Sequence[Array] | Array, values: Values) -> list[Array]:
        if not self._pairs:
            return list(scores)
        rows = self._factor(values)
        return [sum((a * z for a, z in zip(r, scores, strict=False)), scalar(0)) for r in rows]

    @quiet
    def from_normal(self, scores: Sequence[Array] | Array, values: Values) -> dict[str, Array]:
        """Map scores, (effects, ...), to each effect's values, given the shared parameters."""
        known = dict(values)
        for name, marginal, z in zip(
            self.names, self._marginals, self._correlated(scores, values), strict=True
        ):
            known[name] = marginal.from_normal(z, known)
        return {name: known[name] for name in self.names}

    def coordinates(self, scores: Sequence[Array] | Array, values: Values) -> list[Array]:
        known, found = dict(values), []
        for name, marginal, z in zip(
            self.names, self._marginals, self._correlated(scores, values), strict=True
        ):
            known[name] = value = marginal.from_normal(z, known)
            if marginal.family.discrete:
                below, mass = _step(marginal.given(known), value)
                value = value + np.clip((special.ndtr(z) - below) / mass, 0, 1 - 1e-9)
            found.append(marginal.family.axis.forward(value))
        return found

    def effects(self, coordinates: Sequence[Array] | Array) -> dict[str, Array]:
        return {
            name: np.floor(x) if marginal.family.discrete else marginal.family.axis.inverse(x)
            for name, marginal, x in zip(self.names, self._marginals, coordinates, strict=True)
        }

    def log_density(self, coordinates: Sequence[Array] | Array, values: Values) -> Array:
        """Return the log density of coordinates, given the shared parameters."""
        return self._located(coordinates, values, bool(self._pairs))[0]

    def scores(self, coordinates: Sequence[Array] | Array, values: Values) -> list[Array]:
        return self._located(coordinates, values, True)[1]

    def _located(
        self, coordinates: Sequence[Array] | Array, values: Values, scored: bool
    ) -> tuple[Array, list[Array]]:
        known = {**values, **self.effects(coordinates)}
        total, scores = scalar(0), list[Array]()
        factor = self._factor(values) if self._pairs else None
        for i, (name, x) in enumerate(zip(self.names, coordinates, strict=True)):
            term, z = _on_axis(self._marginals[i].given(known), x, known[name], scored)
            if factor and any(i == later for later, _ in self._pairs):
                *row, sd = factor[i]
                own = (z - sum(a * earlier for a, earlier in zip(row, scores, strict=True))) / sd
                term, z = term + 0.5 * (z * z - own * own) - log(sd), own
            total = total + term if i else term
            scores.append(z)
        return total, scores

    @quiet
    def supports(self, shared: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        """Return each effect's least and greatest value, given those of the shared parameters."""
        known = dict.fromkeys((n for m in self._marginals for n in m.needs), (-np.inf, np.inf))
        known |= shared
        for name, marginal in zip(self.names, self._marginals, strict=True):
            known[name] = marginal.support(known)
        return {name: known[name] for name in self.names}


def _step(counts: Distribution, k: Array) -> tuple[Array, Array]:
    return counts.cdf(k - 1), np.exp(counts.log_density(k))


def _on_axis(own: Distribution, x: Array, value: Array, scored: bool) -> tuple[Array, Array]:
    """Return the log density of one coordinate, and if `scored` its normal score."""
    if own.gaussian:
        centre, sd = own.arguments
        z = (x - centre) * (1 / sd)
        term = z * z
        term *= -0.5
        term -= log(sd) + LOG_SQRT_2PI
        return term, z
    term = own.log_density(value) + own.axis.log_stretch(value)
    if scored and own.discrete:
        below, mass = _step(own, value)
        return term, special.ndtri(below + (x - value) * mass)
    return term, own.to_normal(value) if scored else x
