"""The parameters of a rival: their bounds, and places to start a fit from."""

from collections.abc import Mapping

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Model
from tiebreak_server.static.comparisons import stated_value
from tiebreak_server.static.rows import twin, twin_effects

# An open end is closed here, so that squares of parameters stay finite.
FAR = 1e100
_SPAN = 1e4
# The share of starts for differential equations in which two parameters change places.
_SWAPPED = 0.35


def _swapped(values: Array, informed: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Exchange two parameters in some columns. Rates that swap roles, as in flip-flop kinetics,
    give another family of fits, which is far from any prior."""
    (columns,) = np.nonzero(rng.random(len(values[0])) < _SWAPPED)
    one, other = rng.random((len(values), len(columns))).argsort(axis=0)[:2]
    values[one, columns], values[other, columns] = values[other, columns], values[one, columns]
    informed[:, columns] = True
    return values, informed


class Box:
    """Parameters are rows: bounds have shape (parameters, 1), and values (parameters, fits)."""

    def __init__(self, model: Model, groups: int) -> None:
        self.model = model
        used = model.inputs
        effects = [name for name in model.effects if name in used]
        self.names = [name for name in model.parameters if name in used]
        self.names += [*effects, *map(twin, effects)] if groups > 1 else effects
        stated = model.section.bounds
        limits = model.prior.supports() | {name: (a, b) for name, (a, b) in stated.items()}
        if model.population:
            ranges = model.population.supports(
                dict.fromkeys(model.parameters, (-FAR, FAR)) | limits
            )
            limits |= ranges | {twin(name): ends for name, ends in ranges.items()}
        ends = np.array([limits.get(name, (-FAR, FAR)) for name in self.names], dtype=float)
        self.low, self.high = np.clip(ends.reshape(-1, 2).T[:, :, None], -FAR, FAR)
        if model.dynamics:
            self._close_ends(np.array([name not in stated for name in self.names], dtype=bool))
        # A parameter with a discrete prior keeps its starting value, which is drawn from the prior.
        whole = {n for n, m in model.prior.marginals.items() if m.family.discrete} - stated.keys()
        if effects:
            own = zip(self.names, self.own_values(64, np.random.default_rng(0)), strict=True)
            whole |= {n for n, x in own if n not in model.parameters and (x == np.rint(x)).all()}
        self.whole = np.array([name in whole for name in self.names], dtype=bool)[:, None]
        self.held = self.whole | (self.low == self.high)
        # A rate or a scale, which may lie in any of many decades.
        self.positive = (self.low >= 0) & (self.high > 100 * self.low)
        self.any_positive = bool(self.positive.any())

    def _close_ends(self, chosen: Array) -> None:
        """Keep the `chosen` parameters within `_SPAN` of the sizes of their own values.

        Far beyond them, a fit would exploit the errors in solving the model's equations.
        """
        sizes = abs(self.own_values(256, np.random.default_rng(0)))
        self.sizes = np.median(sizes, axis=1, keepdims=True)
        least, most = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
        chosen = chosen[:, None] & (most > 0)
        low = np.where(self.low == 0, least / _SPAN, np.maximum(self.low, -_SPAN * most))
        self.low = np.where(chosen, low, self.low)
        self.high = np.where(chosen, np.minimum(self.high, _SPAN * most), self.high)

    def own_values(self, count: int, rng: np.random.Generator, spread: float = 1.0) -> Array:
        """Draw from the model's atoms or its prior; NaN for a parameter that has neither."""
        model, atoms = self.model, self.model.section.atoms
        columns: dict[str, Array] = {}
        if model.prior.names:
            scores = spread * rng.standard_normal((len(model.prior.names), count))
            columns = model.prior.from_normal(scores)
        if atoms:
            rows = rng.integers(len(next(iter(atoms.values()))), size=count)
            columns |= {name: np.array(column)[rows] for name, column in atoms.items()}
        for name in set(model.parameters) - columns.keys():
            stated = stated_value(model, name)
            columns[name] = np.full(count, np.nan if stated is None else stated)
        if model.population:
            scores = spread * rng.standard_normal((len(model.effects), count))
            columns |= twin_effects(model, scores, columns)
        return np.array([columns[name] for name in self.names]).reshape(len(self.names), count)

    def namesakes(self, columns: Mapping[str, Array], count: int) -> Array:
        """Return a truth's values of the parameters that share a name with these; else NaN."""
        rows = [columns.get(name, np.full(count, np.nan)) for name in self.names]
        return np.array(rows).reshape(len(rows), count)

    def starts(self, namesakes: Array, hints: Array, rng: np.random.Generator) -> Array:
        """Return a random start for each column of `namesakes`.

        Nothing says where a fit lies, so each value comes from one of several guesses: the model's
        own values, the truth's namesake, one of the `hints` (sizes that occur in the problem), or
        anywhere within the bounds on a linear or a log scale.
        """
        shape = namesakes.shape
        own = self.own_values(shape[1], rng, spread=1.5)
        uniform, kind, trust, sign = rng.random((4, *shape))
        sign, blur = np.where(sign < 0.4, -1.0, 1.0), np.exp(rng.standard_normal(shape))
        hint = hints[rng.integers(len(hints), size=shape)]
        # Some starts trust the informed guesses for every parameter, and others for none.
        informed = trust < 1.5 * trust[:1].take(rng.permutation(shape[1]), axis=1) - 0.25
        known = np.where(np.isnan(own) | ((kind < 0.3) & ~np.isnan(namesakes)), namesakes, own)
        # Wild rates make differential equations slow to solve, so fewer are tried.
        informed |= bool(self.model.dynamics) & (trust < 0.8)
        near = np.where(uniform < 0.5, known * np.sqrt(blur), known)
        scattered = np.where(uniform < 0.3, hint, sign * hint * blur**2)
        anywhere = self._anywhere(uniform, sign, hints, rng.random(shape) < 0.5)
        guess = np.where(kind < 0.5, scattered, anywhere)
        if self.model.dynamics and len(near) > 1:
            near, informed = _swapped(near, informed, rng)
        values = np.where(informed & self._inside(near), near, guess)
        values = np.where(self._inside(values), values, -values)
        values = np.where(self._inside(values), values, anywhere)
        return np.where(self.whole, own, values).clip(self.low, self.high)

    def _inside(self, values: Array) -> Array:
        return (self.low <= values) & (values <= self.high)

    def _anywhere(self, uniform: Array, sign: Array, hints: Array, linear: Array) -> Array:
        low, high = self.low, self.high
        nearest = np.clip(0.0, low, high)
        sign = np.where(low >= 0, 1.0, np.where(high <= 0, -1.0, sign))
        room = np.where(sign > 0, high - nearest, nearest - low)
        most = np.where(room < FAR / 2, room, 1e3 * np.maximum(abs(hints).max(), abs(nearest)))
        least = np.minimum(np.where(nearest, abs(nearest), 1e-3 * abs(hints).min()), most / 1e3)
        decades = nearest + sign * least * (most / np.maximum(least, 1e-300)) ** uniform
        return np.where(linear & (high - low < FAR / 2), low + (high - low) * uniform, decades)
