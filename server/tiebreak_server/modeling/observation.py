"""One observation as users state it, and the check that puts it in its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tiebreak_server.modeling import limits
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.variables import Value, finite_number

# A number, or text such as "<0.05" or ">100" for a reading strictly beyond a detection limit.
Reading = float | str
BELOW, EXACT, ABOVE = -1, 0, 1


@dataclass(frozen=True, slots=True)
class Observation:
    design: Mapping[str, Value]
    # A response that was not measured is left out.
    responses: Mapping[str, Reading]
    given: Mapping[str, Value] = field(default_factory=dict)
    note: str = ""
    # The line of the file that it came from; 0 if it came from none.
    line: int = 0


def split(reading: Reading) -> tuple[int, float]:
    """Return a reading's side (BELOW, EXACT or ABOVE) and its value or limit."""
    if isinstance(reading, str):
        return BELOW if reading[0] == "<" else ABOVE, float(reading[1:])
    return EXACT, reading


def _check_reading(name: str, reading: object) -> Reading:
    place = f"Response {name}"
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


def _check_parents(experiment: Experiment, responses: Mapping[str, Reading]) -> None:
    for model in experiment.models:
        for name in model.reads:
            users = [child for child in responses if name in model.parents.get(child, ())]
            if users and isinstance(responses.get(name, ""), str):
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
    if not observation.responses:
        wanted = " or ".join(experiment.responses)
        raise problem("The observation", f"has no response. Give a value for {wanted}.")
    responses = {name: _check_reading(name, value) for name, value in observation.responses.items()}
    _check_parents(experiment, responses)
    given = experiment.check_given(observation.given)
    if len(given) < len(experiment.given):
        absent = next(name for name in experiment.given if name not in given)
        cause = "is missing. Send it with the reading, or give it a default under [given]."
        raise problem(f"Given value {absent}", cause)
    limits.NOTE.check(len(observation.note), "The note")
    return Observation(design, responses, given, observation.note, observation.line)
