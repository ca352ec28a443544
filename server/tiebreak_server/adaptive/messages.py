"""A session's verdict in words."""

from tiebreak.errors import Error
from tiebreak.results import Reason
from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Standing, Suggestion
from tiebreak_server.checking.findings import chance_in_words, ruled_out
from tiebreak_server.design.goals import GOALS

# A message names at most this many observations, and any larger share that was undefined.
_MOST_NAMED, _NOTABLE_SHARE = 10, 0.01
_LONGEST_CAUSE = 700


def message(
    belief: Belief,
    record: Record,
    standing: Standing,
    reason: Reason | None,
    suggestion: Suggestion,
) -> str:
    sentences = []
    if record.streak and reason != "needs_review":
        remedy = "Measure that design again, or" if suggestion.repeat else "Retract or"
        sentences.append(
            f"Observation {record.streak[-1]} is very improbable under every model, so it is "
            f"stored but held out. {remedy} accept it."
        )
    if points := record.held_points.get(latest := len(record.observations)):
        sentences.append(
            f"Observation {latest} counts without its very improbable point(s) "
            f"{', '.join(str(p + 1) for p in points[:_MOST_NAMED])}. Accept it to count them all."
        )
    if reason == "budget_spent":
        sentences.append("The budget is spent.")
    review = reason == "needs_review"
    sentences.append(
        _review(belief, record, standing) if review else _verdict(belief, standing, reason)
    )
    if review and belief.fit.misfit and len(standing.flagged) >= stopping.MOST_HELD:
        sentences.append(f"The models may be at fault, since none fits. {belief.fit.misfit}")
    for name, why in standing.unreliable.items():
        sentences.append(f"The evidence of {name} is unreliable, so there is no verdict. {why}")
    for name, share in standing.undefined.items():
        if share > _NOTABLE_SHARE and not review:
            sentences.append(
                f"{name} was undefined for {share:.0%} of its weight, which was dropped."
            )
    return " ".join([*sentences, suggestion.remark]).rstrip()


def _verdict(belief: Belief, standing: Standing, reason: Reason | None) -> str:
    experiment, count, fit = belief.experiment, standing.observations, belief.fit
    leader = experiment.models[belief.leader].name
    probability = standing.probabilities[leader]
    odds = chance_in_words(probability)
    so_far = f"after {count} observation{'s' * (count != 1)}"
    if reason == "no_model_fits":
        return (
            f"No model fits the data {so_far}, so their probabilities mean little. {fit.misfit} "
            "Check the readings and the noise, or add a rival."
        )
    if reason == "indistinguishable":
        models = stopping.contenders(belief.log_prob, experiment.file.stop.probability)
        names = " and ".join(experiment.models[m].name for m in sorted(models))
        return (
            f"No allowed design can tell {names} apart. Widen the ranges, or measure more things."
        )
    if not count:
        return "No observation counts yet."
    if not GOALS[experiment.goal].about_model:
        done = "The parameters have reached their target precision"
        sentence = f"{done if reason == 'decided' else 'Estimating the parameters'} {so_far}."
    else:
        sentence = f"{leader} {'wins' if reason == 'decided' else 'leads'} with {odds} {so_far}."
    if reason == "decided" and fit.room:
        sentence += f" {ruled_out(fit.room)}"
    if fit.doubt:
        sentence += f" The fit of {leader} is doubtful: {fit.doubt}."
    if fit.confirming:
        sentence += " Before it wins, it must survive a test at the designs that could expose it."
    return f"{sentence} {fit.vagueness}".rstrip()


def cause(error: Exception) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__} {error}"
    return text.strip()[:_LONGEST_CAUSE].encode(errors="replace").decode()


def uncomputed(record: Record) -> str:
    numbers, why = list(record.uncomputed), [*record.uncomputed.values()][-1]
    return (
        f"Stored, but held out because computing failed: {_named(record, numbers)}. "
        f"{why.rstrip('.')}. Do not send them again: mend the cause, then accept them."
    )


def unsafe(record: Record) -> str:
    return (
        f"Observation {record.streak[-1]} is very improbable under every model, so no design can "
        "be trusted to meet the constraints on predictions. Check it, then accept or retract it."
    )


def _review(belief: Belief, record: Record, standing: Standing) -> str:
    if record.uncomputed:
        return uncomputed(record)
    if standing.flagged:
        return (
            f"Very improbable, given the other rows: {_named(record, list(standing.flagged))}. "
            "They count for now; accept or retract each one."
        )
    if belief.experiment.space.events:
        return unsafe(record)
    return (
        f"Observations {', '.join(map(str, record.streak[-_MOST_NAMED:]))} are all very "
        "improbable, and disagree. Check the instrument, then accept or retract them."
    )


def _named(record: Record, numbers: list[int]) -> str:
    places = [
        f"line {line} (observation {n})"
        if (line := record.observations[n - 1].line)
        else f"observation {n}"
        for n in numbers[:_MOST_NAMED]
    ]
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return ", ".join(places) + more
