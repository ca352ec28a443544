"""A model's responses, and the prediction that they make for some parameters and designs."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling import precise
from tiebreak_server.modeling.arrays import Array, Values, quiet
from tiebreak_server.modeling.composite import Mixture
from tiebreak_server.modeling.continuous import Normal
from tiebreak_server.modeling.distribution import Distribution, normal_rule, scalar
from tiebreak_server.modeling.formula import Formula
from tiebreak_server.modeling.model_schema import ReadingsSection
from tiebreak_server.modeling.prior import check_constants, split_distribution
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Program, Scope, in_dependency_order

# Before its parents are measured, a response is a mixture over about this many of their outcomes.
_OUTCOMES = 16
# Each parent multiplies that number by at least two.
_MOST_PARENTS = 6
Change = Callable[[Array], Array]
# A named tuple's own constructor would take a tenth of the time of a small prediction.
_new = tuple.__new__


class Source(NamedTuple):
    """What a prediction was made from, for the few readings that need another look at it."""

    responses: "Responses"
    values: Values
    changes: tuple[Change, ...] = ()

    def inputs(self) -> dict[str, Array]:
        found = {n: self.values[n] for n in self.responses.program.inputs if n in self.values}
        for change in self.changes:
            found = {name: change(x) if np.ndim(x) else x for name, x in found.items()}
        return found

    def precise(self, response: str, where: Array) -> Callable[[int], precise.Number]:
        """Return a function that gives an argument of `response`, at `where`, with its tails."""
        values = {name: picked(x, where) for name, x in self.inputs().items()}
        program, first = self.responses.program, self.responses.spans[response].start
        return lambda argument: precise.evaluate(program, values, program.outputs[first + argument])


def picked(x: Array, where: Array) -> Array:
    return np.broadcast_to(x, where.shape)[where] if np.ndim(x) else x


class Prediction(NamedTuple):
    """The distribution of each response, and the correlation of some pairs of normal ones."""

    responses: dict[str, Distribution]
    correlations: dict[tuple[str, str], Array]
    source: Source | None = None

    def map(self, change: Change) -> "Prediction":
        """Return this prediction with each of its arrays indexed or reshaped by `change`."""
        return Prediction(
            {name: distribution.map(change) for name, distribution in self.responses.items()},
            {pair: change(r) if r.ndim else r for pair, r in self.correlations.items()},
            self.source and self.source._replace(changes=(*self.source.changes, change)),
        )

    @property
    def awaited(self) -> list[str]:
        """The responses that others depend on and that are not yet given, each after its own."""
        if not self.source:
            return []
        return [name for name in self.source.responses.read if name not in self.source.values]

    def given(self, readings: Values) -> "Prediction":
        """Return the prediction once some responses, on which others depend, have been read."""
        known = {name: readings[name] for name in self.awaited if name in readings}
        if not (known and self.source):
            return self
        return self.source.responses.predict(self.source.inputs() | known)


class Responses:
    def __init__(
        self,
        formulas: Mapping[str, Formula],
        correlations: Mapping[tuple[str, str], Formula],
        scope: Scope,
        readable: Collection[str],
        instruments: Mapping[str, ReadingsSection],
    ) -> None:
        """`readable` are the responses whose names, in `scope`, stand for their readings."""
        self.families: dict[str, type[Distribution]] = {}
        self.spans: dict[str, slice] = {}
        outputs: list[Formula] = []
        for name, formula in formulas.items():
            self.families[name], arguments = split_distribution(formula, scope)
            self.spans[name] = slice(len(outputs), len(outputs) + len(arguments))
            outputs += arguments
        self.correlated, self._instruments = tuple(correlations), instruments
        self.program = Program([*outputs, *correlations.values()], scope)
        constants = [self.program.slots[slot] for slot in self.program.outputs]
        # Each response's greatest count, where the file alone fixes it; otherwise infinite.
        self.greatest: dict[str, float] = {}
        for name, span in self.spans.items():
            check_constants(self.families[name], constants[span], formulas[name].place)
            self.greatest[name] = _greatest(self.families[name], constants[span])
        self._find_parents(formulas, readable)
        for pair, formula in correlations.items():
            self._check_correlation(pair, formula.place)

    def _find_parents(self, formulas: Mapping[str, Formula], readable: Collection[str]) -> None:
        read = [name for name in readable if name in self.program.inputs]
        # The responses that each response's arguments name, for those that name any.
        self.parents: dict[str, tuple[str, ...]] = {}
        for name, span in self.spans.items() if read else ():
            if named := tuple(n for n in read if n in self.program.inputs_of(span)):
                self.parents[name] = named
            if name in named:
                cause = f"{name} depends on itself. Give its expected value another name."
                raise problem(formulas[name].place, cause)
        place = next(iter(formulas.values())).place.rpartition(".")[0]
        if len(read) > _MOST_PARENTS:
            raise problem(place, f"at most {_MOST_PARENTS} responses can be named by others.")
        self.read = in_dependency_order({n: self.parents.get(n, ()) for n in read}, place)

    def _check_correlation(self, pair: tuple[str, str], place: str) -> None:
        for name in pair:
            if name not in self.families:
                raise unknown(place, "response", name, self.families)
            if self.families[name] is not Normal:
                raise problem(place, f"{name} must be normal to be correlated.")
            if name in self._instruments and self._instruments[name].resolution:
                raise problem(
                    place,
                    f"{name} has a resolution, so it cannot be correlated. Let one response's "
                    "mean name the other instead.",
                )
        own = self.program.inputs_of(slice(-len(self.correlated), None))
        if self.parents.keys() & pair or own.intersection(self.read):
            raise problem(place, "correlated responses cannot also depend on other responses.")

    def predict(self, values: Values) -> Prediction:
        awaited = self.read and [name for name in self.read if name not in values]
        responses, correlations = self._conditional(values, awaited)
        if awaited:
            responses |= self._marginal(values, awaited)
        for name in self._instruments:
            responses[name].instrument = self._instruments[name]
        return _new(Prediction, (responses, correlations, _new(Source, (self, values, ()))))

    def _conditional(
        self, values: Values, awaited: Collection[str] = ()
    ) -> tuple[dict[str, Distribution], dict[tuple[str, str], Array]]:
        if awaited:
            values = {**dict.fromkeys(awaited, scalar(0)), **values}
        results = self.program.run(values)
        responses = {name: self.families[name](*results[span]) for name, span in self.spans.items()}
        if not self.correlated:
            return responses, {}
        return responses, dict(zip(self.correlated, results[-len(self.correlated) :], strict=True))

    def _marginal(self, values: Values, awaited: list[str]) -> dict[str, Distribution]:
        """Average each dependent response over the outcomes of the `awaited` ones."""
        count = max(round(_OUTCOMES ** (1 / len(awaited))), 2)
        cases: list[tuple[Array, Values]] = [(scalar(1), values)]
        for name in awaited:
            cases = [
                (chance * share, {**case, name: y})
                for chance, case in cases
                for share, y in self._outcomes(name, self._conditional(case, awaited)[0], count)
            ]
        found = [(chance, self._conditional(case)[0]) for chance, case in cases]
        dependent = [name for name, named in self.parents.items() if set(named) & set(awaited)]
        return {name: Mixture.of([(w, own[name]) for w, own in found]) for name in dependent}

    def _outcomes(
        self, name: str, responses: Mapping[str, Distribution], count: int
    ) -> list[tuple[Array, Array]]:
        """Return chances and outcomes: all that there are if they are few, else a quadrature."""
        distribution = responses[name]
        if self.greatest[name] < count:
            outcomes = map(scalar, range(int(self.greatest[name]) + 1))
            return [(np.exp(distribution.log_density(k)), k) for k in outcomes]
        return [(weight, distribution.from_normal(z)) for z, weight in normal_rule(count)]


@quiet
def _greatest(family: type[Distribution], constants: list[Array]) -> float:
    if not family.discrete:
        return np.inf
    unknown_as_nan = [scalar(np.nan) if value is None else value for value in constants]
    most = float(family(*unknown_as_nan).support()[1])
    return np.inf if np.isnan(most) else most
