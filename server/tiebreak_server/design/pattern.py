"""Climb from several designs at once, by a pattern search that stays inside the region."""

from collections.abc import Callable

import numpy as np

from tiebreak_server.design.region import Region
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array


class Moves:
    """A pattern search in a region's unit cube, from several starts at once."""

    def __init__(self, region: Region, previous: Array | None) -> None:
        self.region, self.previous = region, previous
        # Where the instrument is, if moving has a cost: staying put is then often the best move.
        self.home = None
        if previous is not None and region.space.has_cost:
            pairs = zip(region.space.variables, previous, strict=True)
            self.home = np.array([variable.to_unit(value) for variable, value in pairs])

    def designs(self, unit: Array) -> Array:
        designs = self.region.designs(unit)
        if self.home is None or self.previous is None:
            return designs
        # Mapping there and back must not make a move of 1e-16.
        stays = (unit == self.home) & np.isclose(designs, self.previous, rtol=1e-12, atol=0)
        exact = np.where(stays, self.previous, designs)
        allowed = self.region.space.allows(exact, self.region.given, self.previous)
        return np.where(allowed[:, None], exact, designs)

    def with_home(self, unit: Array) -> Array:
        return unit if self.home is None else self.region.repair(np.vstack([unit, self.home]))

    def climb(
        self, starts: Array, score: Callable[[Array], Array], step: float, rounds: int
    ) -> tuple[Array, Array]:
        """Return where each start ends up, and its score there."""
        each = np.arange(len(starts))
        points, steps, hunch = starts, np.full(len(starts), step), np.zeros_like(starts)
        for turn in range(rounds):
            probes = self._probes(points, steps, hunch, turn)
            flat = self.region.repair(probes.reshape(-1, points.shape[1]))
            probes, scores = flat.reshape(probes.shape), score(self.designs(flat))
            scores = scores.reshape(probes.shape[:2])
            best = scores.argmax(axis=1)
            # Next time, also try all the other moves that helped, together.
            helped = scores > scores[:, :1]
            helped[:, 1 + 2 * len(self.region.free) :] = False
            together = points + (helped[:, :, None] * (probes - points[:, None])).sum(axis=1)
            points, heights = probes[each, best], scores[each, best]
            hunch = together - points
            steps = steps * np.where(helped.sum(axis=1) > 1, 0.9, np.where(best > 0, 0.7, 0.4))
        return points, heights

    def _probes(self, points: Array, steps: Array, hunch: Array, turn: int) -> Array:
        """Return (starts, probes, variables): the point, a step either way on each axis, others."""
        free, sizes = self.region.free, self.region.sizes
        axes = np.eye(points.shape[1])[free]
        reach = np.maximum(steps[:, None], 1 / sizes)[:, None]
        offsets = [np.zeros_like(hunch[:, None]), axes * reach, -axes * reach]
        if len(free) > 1:
            offsets.append(hunch[:, None])
        if len(free) > 2 or self.region.space.constraints:
            # Slanting steps follow ridges and boundaries; long ones try other labels and far ends.
            noise = sobol.uniform(points.shape[1], 1024).T[turn * 17 :][: len(free) + 1]
            offsets.append((2 * noise[1:] - 1) * axes.sum(axis=0) * reach)
            offsets.append(axes * (noise[0] * 1.6 - 0.3 - points[:, None]))
        probes = points[:, None] + np.concatenate(offsets, axis=1)
        if self.home is None:
            return probes
        return np.concatenate([probes, np.where(axes > 0, self.home, points[:, None])], axis=1)
