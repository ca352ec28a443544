"""What the figures of one state have in common: where to slice the design space, and the data."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tiebreak.errors import Error
from tiebreak.results import Fit, Sensitivity, Step, Summary
from tiebreak_server.adaptive.advice import resolve_given
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.caching import cached
from tiebreak_server.modeling.variables import DesignVariable, Value
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import setting

# More lines than this cannot be told apart in one figure.
MOST_MODELS = 7
MOST_FIGURES = 8


class Scene:
    def __init__(self, state: State, request: Request | None = None) -> None:
        self.state, self.experiment = state, state.experiment
        self.request = request or Request()
        self.space = state.experiment.space
        self.standing = state.standing()
        self.styles = plotting.styles(self.standing.probabilities, self.models)
        self.observations = state.record.observations
        self.given = self.given_values(state, self.request)
        # The step, if it has a design; or else why there is none.
        self.step: Step | None = None
        self.obstacle = "No setting can be suggested now. The message above says why."
        try:
            step = state.step(request)
            self.step, self.verdict = step if step.design else None, step.message
        except Error as error:
            self.verdict = f"There is no suggestion yet. {error}"
            if missing := [name for name in self.experiment.needed_given if name not in self.given]:
                self.obstacle = f"Give {' and '.join(missing)} to get a suggestion."
                self.verdict = "There is no suggestion yet."

    @staticmethod
    def given_values(state: State, request: Request) -> dict[str, Value]:
        """Return those that a step would use, even if no step can be made."""
        return resolve_given(state.experiment, state.record, request.given)

    @cached
    def models(self) -> list[str]:
        """The models to draw: the most probable ones, in the order of the file."""
        odds = self.standing.probabilities
        leading = sorted(odds, key=odds.__getitem__, reverse=True)[:MOST_MODELS]
        return [name for name in odds if name in leading]

    @property
    def leader(self) -> str:
        return max(self.standing.probabilities, key=self.standing.probabilities.__getitem__)

    @cached
    def summaries(self) -> dict[str, dict[str, Summary]]:
        return self.state.posterior()

    @cached
    def fits(self) -> dict[str, Fit]:
        return self.state.fit()

    @cached
    def sensitivity(self) -> Sensitivity | None:
        """None if there is no verdict between rivals that a prior could change."""
        found = self.state.sensitivity() if self.counted and len(self.styles) > 1 else None
        return found if found and found.variations else None

    @property
    def omission(self) -> str:
        omitted = len(self.models) < len(self.styles)
        return f" Only the {MOST_MODELS} most probable models are drawn." * omitted

    @cached
    def varying(self) -> list[DesignVariable]:
        """The single values that have a range, numbers before labels; or else the first."""
        single = [variable for variable in self.space.variables if not variable.count]
        found = [variable for variable in single if variable.low < variable.high]
        finite = [v for v in single if v.levels is None or v.levels[0] < np.inf]
        return sorted(found, key=lambda v: bool(v.labels)) or finite[: not self.space.has_lists]

    @cached
    def distinguishing(self) -> list[str]:
        """The design variables that can differ between readings, or do."""
        ranged = [variable.name for variable in self.varying]
        return ranged + [
            v.name
            for v in self.space.variables
            if v.name not in ranged
            and (v.count or any(o.design[v.name] != v.decode(v.low) for o in self.observations))
        ]

    @cached
    def anchor(self) -> dict[str, Value]:
        """The next design or, if there is none yet, the middle of the space."""
        middle = np.full((1, len(self.space.coordinates)), 0.5)
        return self.step.design if self.step else self.space.decode(self.space.from_unit(middle)[0])

    @cached
    def counted(self) -> list[int]:
        """The numbers of the observations that count."""
        return self.state.record.counted_numbers()

    @cached
    def held(self) -> set[int]:
        """The numbers of the held observations, which a reader needs to see in order to judge."""
        return set(self.state.record.numbers("held"))


def frozen(values: Iterable[Value]) -> tuple[Hashable, ...]:
    """Return values as a key."""
    return tuple([tuple(value) if isinstance(value, list) else value for value in values])


def slice_label(subject: str, along: Sequence[DesignVariable], held: Mapping[str, Value]) -> str:
    names = " and ".join(variable.name for variable in along)
    return f"{subject} against {names}" + (f", at {setting(held)}" if held else "")


def on_axis(variable: DesignVariable, value: Value) -> bool:
    """No axis has a place for a steady state, and a log axis has none for a control at 0."""
    if isinstance(value, str | list):
        return True
    return value < np.inf and not (variable.log and value <= 0)


def sweep(variable: DesignVariable, count: int, *also: Value) -> list[Value]:
    """Return about `count` values across a variable's range, in order, with `also` among them."""
    if variable.labels:
        return list(dict.fromkeys([*variable.labels[:count], *also]))
    if variable.levels is not None and len(variable.levels) <= count:
        values = variable.levels
    else:
        values = variable.from_unit(np.linspace(0, 1, count))
    return [
        variable.decode(x)
        for x in np.unique(np.append(values, also)).tolist()
        if on_axis(variable, x)
    ]


def variable_axis(variable: DesignVariable, **more: Any) -> dict[str, Any]:
    kind = "category" if variable.labels else "log" if variable.log else "linear"
    if kind != "category" and variable.levels is not None and len(variable.levels) <= 6:
        more["tickvals"] = [x for x in variable.levels.tolist() if x < np.inf]
    if kind != "category":
        # Enough digits to tell settings apart, however far the range lies from 0.
        offset = max(abs(variable.low), abs(variable.high)) / (variable.high - variable.low or 1)
        more["hoverformat"] = f".{min(15, 4 + int(np.log10(max(offset, 1))))}~g"
    return plotting.axis(variable.name, kind, **more)
