"""Mirror modes: exchanges and changes of sign of the parameters that the likelihood cannot see."""

import numpy as np

from tiebreak_server.inference import tuning
from tiebreak_server.inference.cloud import Cloud
from tiebreak_server.inference.density import OUTSIDE, Density
from tiebreak_server.modeling.arrays import Array

# To test a cloud, this many particles are mirrored, each by this many random generators.
_TESTED, _SHUFFLES = 128, 64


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
        for element in self.group:
            for step in self._generators:
                product = tuple(_apply(np.array(step), np.array(element)).tolist())
                if product not in known and len(known) < tuning.MOST_OPTIMA:
                    known.add(product)
                    self.group.append(product)

    def images(self, optima: Array) -> Array:
        """Return the mirror images of `optima` that the priors allow, in the same order."""
        if len(self.group) == 1:
            return optima[:0]
        group = np.array(self.group[1:])
        values = np.concatenate([_apply(group, row) for row in self.density.value_rows(optima)])
        scores = self.density.scores(values)
        return scores[(abs(scores) < max(OUTSIDE, abs(optima).max())).all(axis=1)]

    def hold_in(self, cloud: Cloud, rng: np.random.Generator) -> bool:
        """Return whether the mirror images of particles lie as near to the cloud as they do."""
        if not self._generators:
            return True
        from scipy.spatial.distance import cdist

        chosen = rng.permutation(np.unique(cloud.resample(4096)))
        if len(chosen) < 2:
            return False
        own, rest = np.split(cloud.points.scores.T[chosen], [min(_TESTED, len(chosen) // 2)])
        values, steps = self.density.value_rows(own), np.array([self.group[0], *self._generators])
        for _ in range(_SHUFFLES):
            step = steps[rng.integers(len(steps), size=len(own))]
            values = np.sign(step) * np.take_along_axis(values, abs(step) - 1, axis=1)
        images = self.density.scores(values)
        # An image counts only if the prior likes it nearly as much.
        likely = (images * images - own * own).sum(axis=1) < 2
        near, far = (cdist(z, rest).min(axis=1) for z in (own, images))
        return bool(np.sum(likely & (far > 3 * near.max(initial=0.0))) <= 0.1 * len(own))


def _apply(symmetries: Array, values: Array) -> Array:
    return np.sign(symmetries) * values[abs(symmetries) - 1]
