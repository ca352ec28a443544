"""One observation as users state it, and the check that puts it in its stored form."""

from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.variables import Value, finite_number

# A number, or text such as "<0.05" or ">100" for a reading strictly beyond a detection limit.
Reading = float | str
BELOW, EXACT, ABOVE = -1, 0, 1


@immutable(eq=True, slots=True)
class Observation:
    design: Mapping[str, Value]
    # A response that was not measured is left out.
    # In a run of several points, each is a list with a reading or None for each point.
    responses: Mapping[str, Any]
    given: Mapping[str, Value] = field(default_factory=dict)
    note: str = ""
    # The line of the file that it came from; 0 if it came from none.
    line: int = 0
    # What tells this run of several points from the others of its session.
    run: int = 0

    def points(self) -> Iterator[Mapping[str, Reading]]:
        """Yield the responses that were measured at each point; at the only one, if no run."""
        if not isinstance(next(iter(self.responses.values()), None), list):
            yield self.responses
            return
        for readings in zip(*self.responses.values(), strict=True):
            yield {n: y for n, y in zip(self.responses, readings, strict=True) if y is not None}


def split(reading: Reading) -> tuple[int, float]:
    """Return a reading's side (BELOW, EXACT or ABOVE) and its value or limit."""
    if isinstance(reading, str):
        return BELOW if reading[0] == "<" else ABOVE, float(reading[1:])
    return EXACT, reading


def _check_reading(reading: object, place: str) -> Reading:
    if not isinstance(reading, str):
        return finite_number(reading, place)
    text = reading.strip()
    if text.startswith(("<", ">")):
        try:
            return f"{text[0]}{finite_number(float(text[1:]), place)!r}"
        except ValueError:
            pass
    cause = f"must be a number, or a detection limit such as '<0.05', not {brief(reading)}."
    raise problem(place, cause)


def _check_response(experiment: Experiment, name: str, value: Any) -> Any:
    space, place = experiment.space, f"Response {name}"
    if not space.series:
        return _check_reading(value, place)
    listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    if not listed or len(value) != space.points:
        raise problem(
            place,
            f"must be a list of {space.points} readings, one for each {space.series}, not "
            f"{len(value) if listed else brief(value)}. Write None (NA in a table or on the "
            "page) for a point that is missing.",
        )
    return [
        None if reading is None else _check_reading(reading, f"{place}, point {i + 1}")
        for i, reading in enumerate(value)
    ]


def check_parents(experiment: Experiment, responses: Mapping[str, Reading]) -> None:
    """Refuse one point's readings if a formula needs the value of one that has none."""
    for model in experiment.models:
        for name in model.reads:
            users = [child for child in responses if name in model.parents.get(child, ())]
            if not isinstance(responses.get(name, ""), str):
                continue
            if model.state and name in model.state.update.inputs:
                cause = (
                    f"must be given as a number, because the state of model {model.name} uses it."
                )
                raise problem(f"Response {name}", cause)
            if users:
                raise problem(
                    f"Response {name}",
                    f"must be given as a number, because {users[0]} depends on it in model "
                    f"{model.name}. Send it, or leave out {users[0]} as well.",
                )


def check_observation(experiment: Experiment, observation: Observation) -> Observation:
    """Check names and types. Whether the models allow the values is the engine's to judge."""
    design = experiment.check_design(observation.design)
    for name in observation.responses:
        if name not in experiment.responses:
            raise unknown("The observation", "response", name, experiment.responses)
    responses = {n: _check_response(experiment, n, y) for n, y in observation.responses.items()}
    points = [*Observation(design, responses).points()] if experiment.space.series else [responses]
    if not any(points):
        wanted = " or ".join(experiment.responses)
        raise problem("The observation", f"has no response. Give a value for {wanted}.")
    for point in points if experiment.reads_responses else ():
        check_parents(experiment, point)
    given = experiment.check_given(observation.given)
    if len(given) < len(experiment.given):
        absent = next(name for name in experiment.given if name not in given)
        cause = "is missing. Give it a value, or a default under [given]."
        raise problem(f"Given value {absent}", cause)
    limits.NOTE.check(len(observation.note), "The note")
    return Observation(
        design, responses, given, observation.note, observation.line, observation.run
    )
