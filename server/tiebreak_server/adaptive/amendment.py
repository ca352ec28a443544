"""Check a new experiment file against a session, and carry over what it leaves unchanged."""

from collections.abc import Sequence
from dataclasses import replace

from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.intake import numbers_by_row
from tiebreak_server.adaptive.record import Record
from tiebreak_server.modeling.experiment import Experiment, meaning
from tiebreak_server.modeling.observation import check_parents
from tiebreak_server.modeling.problems import problem
from tiebreak_server.predictive import admission
from tiebreak_server.predictive.data import Data


def check(old: Experiment, new: Experiment, seed: int, record: Record) -> None:
    """Refuse a file under which the stored observations or designs would lose their meaning."""
    place = "The amendment"
    if new.file.seed not in (None, seed, old.file.seed):
        raise problem(place, f"the session's seed is {seed} and cannot change. Leave it out.")
    if not (record.observations or record.in_progress):
        return
    if _kinds(old) != _kinds(new):
        raise problem(
            place,
            "the design variables must keep their names, kinds and lengths, since the record "
            f"uses them: {', '.join(old.space.names)}. To stop varying one, give it one value.",
        )
    if _piece_ends(old) != _piece_ends(new):
        raise problem(
            place,
            "the pieces of recorded designs divide the range of ode.time, so its max cannot "
            "change. To stop sampling late, add a constraint under [search].",
        )
    if absent := [name for name in old.responses if name not in new.responses]:
        raise problem(place, f"the response {absent[0]} cannot be removed. Start a new session.")
    for name, given in new.given.items():
        if name in old.given and old.given[name].labelled != given.labelled:
            raise problem(place, f"given.{name} cannot change between numbers and labels.")
        if given.default is None and any(name not in o.given for o in record.observations):
            raise problem(place, f"give given.{name} a default, for the earlier observations.")
    numbers = [n for n in range(1, len(record.observations) + 1) if record.status(n) != "retracted"]
    if numbers:
        check_stored(new, record, numbers, f"{place} does not suit observation {{}}. ")


def check_stored(
    experiment: Experiment, record: Record, numbers: Sequence[int], place: str
) -> None:
    """Refuse stored observations that this file could not take. `place` has {} for the number."""
    for number in numbers:
        try:
            for point in record.observations[number - 1].points():
                check_parents(experiment, point)
        except InvalidArgument as error:
            raise InvalidArgument(f"{place.format(number)}{error}") from None
    data = Data.of(experiment, [record.observations[n - 1] for n in numbers])
    by_row = numbers_by_row(data, numbers)
    for refuse in (admission.check_censoring, admission.check):
        refuse(experiment, data, lambda row: place.format(by_row[row]))


def _kinds(experiment: Experiment) -> dict[str, tuple[bool, str, int]]:
    return {v.name: (bool(v.labels), v.kind, v.count) for v in experiment.space.variables}


def _piece_ends(experiment: Experiment) -> dict[str, float]:
    """Return the end of each time that a variable's pieces divide."""
    variables = experiment.space.variables
    times = {model.ode.time for model in experiment.file.models.values() if model.ode}
    pieced = any(variable.kind == "pieces" for variable in variables)
    return {v.name: v.high for v in variables if pieced and v.name in times}


def amended(belief: Belief, new: Experiment, seed: int, record: Record) -> Belief:
    """Return the belief under `new`. A model that is unchanged keeps its particles."""
    data = Data.of(new, record.counted())
    before, after = meaning(belief.experiment.text), meaning(new.text)
    for model in (*before["models"].values(), *after["models"].values()):
        del model["probability"]
    same_ground = all(before[key] == after[key] for key in ("particles", "given", "readings"))
    known = [
        replace(posterior, model=new.model(name), data=data)
        for posterior in belief.posteriors
        if same_ground
        and before["models"][name := posterior.model.name] == after["models"].get(name)
        and posterior.model.prior.names == new.model(name).prior.names
    ]
    return Belief.from_data(new, seed, data, known)
