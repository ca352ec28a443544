"""The ways of choosing designs that a study can compare."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tiebreak_server.adaptive.advice import Adviser
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.design.box_hill import BoxHill
from tiebreak_server.modeling.arrays import Array, quiet
from tiebreak_server.modeling.observation import Observation
from tiebreak_server.modeling.problems import problem
from tiebreak_server.modeling.space import DesignSpace
from tiebreak_server.modeling.variables import Value
from tiebreak_server.predictive import admission
from tiebreak_server.studies.setting import Setting

# Gives the next design for a state. A strategy makes one for each run.
Chooser: TypeAlias = Callable[[State], Mapping[str, Value]]
Strategy: TypeAlias = Callable[[Setting, np.random.Generator], Chooser]

# How many designs to draw before concluding that the constraints allow none.
_MOST_DRAWS = 2**20


def _previous(space: DesignSpace, observations: Sequence[Observation]) -> Array | None:
    return space.encode([observations[-1].design])[0] if observations else None


class DesignStream:
    """Takes designs in turn from points of the unit cube, passing over any that are not allowed."""

    def __init__(self, setting: Setting, draw: Callable[[int], Array]) -> None:
        self._experiment, self._draw = setting.experiment, draw
        self._space, self._given = setting.experiment.space, setting.encoded_given
        self._waiting = np.empty((0, self._space.width))

    def __call__(self, state: State) -> Mapping[str, Value]:
        return self.after(state.record.observations)

    def after(self, observations: Sequence[Observation]) -> Mapping[str, Value]:
        size = 16
        previous = _previous(self._space, observations) if self._space.constraints else None
        while not (allowed := self._space.allows(self._waiting, self._given, previous)).any():
            if (size := 4 * size) > _MOST_DRAWS:
                raise problem("search.constraints", "no random design meets them. Loosen them.")
            designs = self._space.from_unit(self._draw(size))
            designs = designs[self._space.allows(designs, self._given, previous)][:64]
            if len(designs):
                self._waiting = designs[admission.defined(self._experiment, designs, self._given)]
        first = allowed.argmax()
        design, self._waiting = self._waiting[first], self._waiting[first + 1 :]
        return self._space.decode(design)


def _request(setting: Setting, state: State) -> Request:
    return Request(setting.given_at(len(state.record.observations)))


def information(setting: Setting, rng: np.random.Generator) -> Chooser:
    return lambda state: state.step(_request(setting, state)).design


def random(setting: Setting, rng: np.random.Generator) -> DesignStream:
    dimensions = len(setting.experiment.space.coordinates)
    return DesignStream(setting, lambda count: rng.random((count, dimensions)))


def space_filling(setting: Setting, rng: np.random.Generator) -> Chooser:
    from scipy.stats import qmc

    return DesignStream(
        setting, qmc.Halton(len(setting.experiment.space.coordinates), rng=rng).random
    )


def static(setting: Setting, rng: np.random.Generator) -> Chooser:
    """Keep the runs so far as near as can be to the static design's weights."""
    designs = [point.design for point in setting.static_points]
    weights = np.array([point.weight for point in setting.static_points])
    counts = np.zeros(len(weights))

    def choose(state: State) -> Mapping[str, Value]:
        best = int(np.argmax(weights / (counts + 0.5)))
        counts[best] += 1
        return designs[best]

    return choose


def box_hill(setting: Setting, rng: np.random.Generator) -> Chooser:
    @quiet
    def choose(state: State) -> Mapping[str, Value]:
        adviser = Adviser(state.belief, state.record, state.seed, _request(setting, state), BoxHill)
        return adviser.space.decode(adviser.suggest()[0])

    return choose


STRATEGIES: dict[str, Strategy] = {
    "information": information,
    "random": random,
    "space-filling": space_filling,
    "static": static,
    "box-hill": box_hill,
}
