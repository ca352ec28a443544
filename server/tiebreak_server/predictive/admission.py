"""Refuse designs at which a model is undefined, and readings that no model could ever give.

Both are judged on draws from the priors, so the answer does not depend on the data so far. A
model with a `state` cannot be judged so, and refuses only what its families never give.
"""

from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np

from tiebreak.errors import InvalidArgument
from tiebreak.results import describe
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array, Values, blocks
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.modeling.observation import EXACT
from tiebreak_server.predictive import predictive_model
from tiebreak_server.predictive.data import MISSING, Data
from tiebreak_server.predictive.readings import log_probability

# Most designs and readings pass on a few draws. Only the rest are tried on more.
_DRAWS = (4, 64, 1024)


def _prior_draws(model: Model, count: int) -> Values:
    if (key := ("prior draws", count)) not in model.derived:
        model.derived[key] = predictive_model(model).prior_draws(count)
    return model.derived[key]


def _ever(model: Model, rows: int, holds: Callable[[Values, Array], Array]) -> Array:
    """Return, for each row, whether `holds(draws, rows)` is true for any draw from the prior."""
    passed = np.zeros(rows, dtype=bool)
    for count in _DRAWS:
        (waiting,) = np.nonzero(~passed)
        for block in blocks(len(waiting), count):
            result = holds(_prior_draws(model, count), waiting[block])
            passed[waiting[block]] = np.atleast_2d(result).any(axis=1)
    return passed


def _is_defined(prediction: Prediction, noisy: bool) -> Array:
    responses = prediction.responses.values()
    found = np.isfinite(sum(argument for d in responses for argument in d.arguments))
    for distribution in responses if noisy else ():
        found = found & np.logical_not(distribution.is_point())
    return found


def _defined(
    model: Model, experiment: Experiment, points: Array, given: Values, noisy: bool = True
) -> Array:
    """A point without noise is never suggested, though a censored reading there can count."""
    if model.state:
        return np.ones(len(points), dtype=bool)

    def holds(draws: Values, rows: Array) -> Array:
        own = {name: v[rows] if v.ndim else v for name, v in given.items()}
        settings = _columns(experiment, points[rows])
        return _is_defined(model.predict({**draws, **own, **settings}, rough=True), noisy)

    return _ever(model, len(points), holds)


def _columns(experiment: Experiment, points: Array) -> Values:
    return {name: points[:, i, None] for i, name in enumerate(experiment.space.settings)}


def _all_defined(experiment: Experiment, points: Array, given: Values, noisy: bool = True) -> Array:
    return np.all([_defined(m, experiment, points, given, noisy) for m in experiment.models], 0)


def defined(experiment: Experiment, designs: Array, given: Values) -> Array:
    """Return whether every model is defined at all the points of each design."""
    found = _all_defined(experiment, experiment.space.point_rows(designs), given)
    return found.reshape(len(designs), experiment.space.points).min(axis=1)


def refuse_undefined(experiment: Experiment, design: Array, given: Values) -> NoReturn:
    points = experiment.space.point_rows(design[None])
    _refuse(experiment, points[_all_defined(experiment, points, given).argmin()], given, "")


def check_without_given(experiment: Experiment) -> None:
    """Refuse a model that is undefined at every design whatever the given values will be."""
    space = experiment.space
    designs = space.from_unit(sobol.uniform(len(space.coordinates), max(256 // space.points, 4)).T)
    # An axis of their own marks the arguments that depend on the given values.
    values = space.columns(designs) | dict.fromkeys(experiment.given, np.ones((1, 1, 1)))
    for model in (model for model in experiment.models if not model.state):
        for count in _DRAWS:
            responses = model.predict({**_prior_draws(model, count), **values}, True).responses
            if not (causes := _causes(responses)):
                break
        else:
            cause = f"is undefined at every design: {causes[0]}. Check the formulas and the priors."
            raise InvalidArgument(f"Model {model.name} {cause}")


def _causes(responses: Mapping[str, Distribution]) -> list[str]:
    """Name the arguments that are valid nowhere, unless they have a third axis."""
    return [
        f"in {name} = {distribution.signature()}, {argument} must be {domain.description}"
        for name, distribution in responses.items()
        for (argument, domain), value in zip(
            distribution.domains.items(), distribution.arguments, strict=False
        )
        if value.ndim < 3
        and not np.any(np.isfinite(value) & np.logical_not(domain.at_limit(value)))
    ]


def _refuse(experiment: Experiment, point: Array, given: Values, place: str) -> NoReturn:
    model = next(m for m in experiment.models if not _defined(m, experiment, point[None], given)[0])
    settings = _columns(experiment, point[None])
    responses = model.predict({**_prior_draws(model, _DRAWS[1]), **given, **settings}).responses
    causes, design = _causes(responses), describe(experiment.space.decode_point(point))
    raise InvalidArgument(
        f"{place}Model {model.name} is undefined at {design}"
        f"{': ' + causes[0] if causes else ''}. Check the design, its units and the formulas."
    )


def check(experiment: Experiment, data: Data, place: Callable[[int], str]) -> None:
    """Raise for the first row that cannot be taken. `place(row)` starts the message."""
    points = data.rows[:, : len(experiment.space.settings)]
    given = {name: data.column(name)[:, None] for name in experiment.given}
    passed = _all_defined(experiment, points, given)
    if not passed.all():
        passed |= _has_no_density(experiment, data) & _all_defined(experiment, points, given, False)
    if not passed.all():
        row = int(passed.argmin())
        own = {name: column[row, 0] for name, column in given.items()}
        _refuse(experiment, points[row], own, place(row))
    (waiting,) = np.nonzero(passed)
    for model in experiment.models:
        waiting = waiting[~_possible(model, data[waiting])]
    if len(waiting):
        raise _impossible(experiment, data[waiting[:1]], place(int(waiting[0])))


def _has_no_density(experiment: Experiment, data: Data) -> Array:
    """Return whether each row is free of exact readings from continuous responses."""
    found = np.ones(len(data), dtype=bool)
    for name, family in experiment.models[0].families.items():
        rounded = name in experiment.readings and experiment.readings[name].resolution
        if not (family.discrete or rounded):
            found &= np.ravel(data.readings[name][0]) != EXACT
    return found


def check_censoring(experiment: Experiment, data: Data, place: Callable[[int], str]) -> None:
    for model in experiment.models:
        names = sorted({name for pair in model.correlated for name in pair})
        censored = np.ravel(sum(abs(data.readings[name][0]) == 1 for name in names))
        if censored.max() > 1:
            raise InvalidArgument(
                f"{place(int(censored.argmax()))}At most one of the correlated responses "
                f"({', '.join(names)}) may be beyond a detection limit. Leave the others out."
            )


def _possible(model: Model, data: Data) -> Array:
    if model.state:
        return _in_family(model, data)

    def holds(draws: Values, rows: Array) -> Array:
        chosen = data[rows]
        prediction = model.predict({**draws, **chosen.inputs(model)}, rough=True)
        possible = np.atleast_2d(log_probability(prediction, chosen) > -np.inf)
        return possible.any(axis=1, keepdims=True) | _between_supports(prediction, chosen)

    return _ever(model, len(data), holds)


def _in_family(model: Model, data: Data) -> Array:
    """Return whether readings are of the kind that their families give under any arguments."""
    found = np.ones(len(data), dtype=bool)
    for name, family in model.families.items():
        side, y = map(np.ravel, data.readings[name])
        if family.discrete:
            inside = (y >= 0) & (y <= model.greatest[name]) & (y == np.floor(y))
        else:
            inside = ~np.isnan(family.axis.forward(y))
        found &= (side != EXACT) | inside
    return found


def _between_supports(prediction: Prediction, data: Data) -> Array:
    """A narrow support that moves with the parameters may fall between the draws."""
    inside, moves = np.array(True), False
    for name, distribution in prediction.responses.items():
        (side, y), (low, high) = data.readings[name], _hull(distribution)
        whole = not distribution.discrete or y == np.floor(y)
        inside = inside & ((side != EXACT) | ((low < y) & (y < high) & whole))
        moves |= np.shape(distribution.support()[1])[-1:] not in ((), (1,))
    return inside & moves


def _hull(distribution: Distribution) -> tuple[Array, Array]:
    low, high = map(np.atleast_2d, distribution.support())
    return np.fmin.reduce(low, axis=1, keepdims=True), np.fmax.reduce(high, axis=1, keepdims=True)


def _impossible(experiment: Experiment, row: Data, place: str) -> InvalidArgument:
    model = experiment.models[0]
    measured = [name for name in row.responses if row.readings[name][0] != MISSING]
    alone = {name: row.with_reading(name, *row.readings[name]) for name in measured}
    name = next((name for name in measured if not _possible(model, alone[name])[0]), measured[0])
    side, y = row.readings[name]
    distribution = model.predict({**_prior_draws(model, _DRAWS[1]), **row.inputs(model)}).responses[
        name
    ]
    low, high = (limit.item() for limit in _hull(distribution))
    if distribution.discrete and not (low <= y <= high and y == int(y)):
        rule = f"it must be a whole number from 0 {f'to {high:g}' if high < np.inf else 'up'}"
    elif not distribution.discrete and not low < y < high:
        rule = f"it must be above {low:g}{f' and below {high:g}' if high < np.inf else ''}"
    else:
        rule = "its probability is 0"
    design = experiment.space.decode_point(row.rows[0, : len(experiment.space.settings)])
    return InvalidArgument(
        f"{place}No model allows {name} {'<=>'[int(side) + 1]} {y:g} at {describe(design)}: "
        f"{rule}. The session is unchanged; check the value and its units."
    )
