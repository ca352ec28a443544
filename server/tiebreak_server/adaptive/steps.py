"""Put a belief, a record and a suggestion into the terms of a step."""

import math

from tiebreak.results import HeldPoint, Reason, Step
from tiebreak_server.adaptive.advice import Adviser
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Standing, Suggestion
from tiebreak_server.design.restrictions import NoDesign
from tiebreak_server.modeling import work
from tiebreak_server.modeling.experiment import Experiment

_NARROWED = (
    "The test covers all that the file allows, so among fixed values or candidates it may never "
    "end. Leave them out, amend the ranges to what you will measure, or set stop.confirm = false."
)


def standing(belief: Belief, record: Record) -> Standing:
    marked = (record.numbers("held"), record.numbers("flagged")) if record.exceptions else ((), ())
    now = Standing({}, {}, {}, {}, {}, record.count, *marked)
    for posterior, log_prob in zip(belief.posteriors, belief.log_prob, strict=True):
        name = posterior.model.name
        now.probabilities[name], now.undefined[name] = math.exp(log_prob), posterior.undefined
        now.log_evidence[name] = posterior.cloud.log_evidence
        now.log_evidence_error[name] = posterior.error
        if posterior.unreliable:
            now.unreliable[name] = posterior.unreliable
    return now


def is_unsafe(experiment: Experiment, record: Record) -> bool:
    """Constraints on predictions rest on the models, so a reading that defies them stops all."""
    return bool(record.streak and experiment.space.events)


def suggestion(adviser: Adviser) -> Suggestion:
    space, testing = adviser.space, adviser.belief.fit.confirming
    if is_unsafe(adviser.experiment, adviser.record):
        return Suggestion({}, adviser.stated_given)
    work.report("Choosing the next design")
    try:
        design, nats, repeat = adviser.suggest()
    except NoDesign as error:
        return Suggestion({}, adviser.stated_given, remark=str(error))
    nats = float(adviser.information(design[None])[0]) if testing else nats
    cost = space.cost(design[None], adviser.given, adviser.previous)[0] if space.has_cost else 1
    chosen = space.decode(design), adviser.stated_given
    narrowed = testing and (adviser.request.fixed or adviser.request.candidates)
    return Suggestion(
        *chosen, nats, float(cost), repeat, testing and not repeat, _NARROWED * bool(narrowed)
    )


def step(
    now: Standing, record: Record, chosen: Suggestion, reason: Reason | None, message: str
) -> Step:
    """Nothing in it is shared with the engine's caches, so its caller may change it."""
    return Step(
        design={n: [*x] if isinstance(x, list) else x for n, x in chosen.design.items()},
        information=chosen.information,
        cost=chosen.cost,
        probabilities=now.probabilities,
        log_evidence=now.log_evidence,
        log_evidence_error=now.log_evidence_error,
        undefined=now.undefined,
        observations=now.observations,
        done=reason is not None,
        reason=reason,
        message=message,
        repeat=chosen.repeat,
        held=list(now.held),
        flagged=list(now.flagged),
        recorded=len(record.observations),
        given=dict(chosen.given),
        unreliable=now.unreliable,
        confirming=chosen.confirming,
        held_points=[HeldPoint(n, p + 1) for n, own in record.held_points.items() for p in own],
    )
