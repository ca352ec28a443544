"""Mirror modes: exchanges and changes of sign of the parameters that the likelihood cannot see."""

import numpy as np

from tiebreak_server.inference import tuning
from tiebreak_server.inference.density import OUTSIDE, Density
from tiebreak_server.modeling.arrays import Array


class Symmetries:
    """The signed permutations of the parameters that are known to leave the likelihood as it is.

    Each is a tuple s, under which parameter i takes sign(s[i]) times parameter |s[i]| - 1.
    """

    def __init__(self, density: Density) -> None:
        self.density = density
        self.group = [tuple(range(1, density.d + 1))]
        self._generators: list[tuple[int, ...]] = []

    def learn(self, optimum: Array, others: Array) -> None:
        """Guess, by matching values, how each of `others` mirrors `optimum`, and test the guess."""
        # Imported here because it is slow to load, and most posteriors never get this far.
        from scipy.optimize import linear_sum_assignment

        density, values = self.density, self.density.value_rows(np.vstack([optimum, others]))
        sizes = np.log(np.nan_to_num(abs(values)) + 1e-300)
        guesses = []
        for other, size in zip(values[1:], sizes[1:], strict=True):
            source = linear_sum_assignment(abs(size[:, None] - sizes[0]) ** 0.5)[1]
            guesses.append(np.where(other * values[0, source] < 0, -1, 1) * (source + 1))
        # Tested away from the optimum too, where two parameters may be equal by chance.
        probe = density.value_rows(optimum[None] + 0.01 * np.sin(np.arange(1, density.d + 1)))[0]
        tested = np.array([self.group[0], *guesses])
        named = dict(zip(density.model.prior.names, _apply(tested, probe).T, strict=True))
        same, *found = density.log_likelihood_of(named, len(tested))
        for guess, level in zip(guesses, found, strict=True):
            known = tuple(guess.tolist()) in self.group
            if not known and abs(level - same) < 1e-9 * (1 + abs(same)):
                self._add(tuple(guess.tolist()))

    def _add(self, generator: tuple[int, ...]) -> None:
        self._generators.append(generator)
        known = set(self.group)
        frontier = self.group
        while frontier and len(self.group) < tuning.MOST_HEAVY_OPTIMA:
            products = _apply(np.array(self._generators), np.array(frontier))
            distinct = dict.fromkeys(map(tuple, products.reshape(-1, self.density.d).tolist()))
            frontier = [product for product in distinct if product not in known]
            known.update(frontier)
            self.group = (self.group + frontier)[: tuning.MOST_HEAVY_OPTIMA]

    def images(self, optima: Array) -> Array:
        """Return the mirror images of `optima` that the priors allow, in the same order."""
        if len(self.group) == 1:
            return optima[:0]
        group = np.array(self.group[1:])
        values = np.concatenate([_apply(group, row) for row in self.density.value_rows(optima)])
        scores = self.density.scores(values)
        return scores[(abs(scores) < max(OUTSIDE, abs(optima).max())).all(axis=1)]


def _apply(symmetries: Array, values: Array) -> Array:
    return np.sign(symmetries) * values[..., abs(symmetries) - 1]
