"""A session's verdict in words."""

from tiebreak_server.adaptive import stopping
from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.results import Reason, Standing


def message(belief: Belief, record: Record, standing: Standing, reason: Reason | None) -> str:
    if reason == "needs_review":
        return _review(record, standing)
    sentence = _verdict(belief, standing, reason)
    if record.streak:
        sentence = (
            f"Observation {record.streak[-1]} is very improbable under every model, so it is "
            f"stored but held out. Measure that design again, or accept it. {sentence}"
        )
    for name, share in standing.undefined.items():
        if share > 0.01:
            sentence += f" {name} was undefined for {share:.0%} of its weight, which was dropped."
    return sentence


def _verdict(belief: Belief, standing: Standing, reason: Reason | None) -> str:
    experiment, count = belief.experiment, standing.observations
    leader = experiment.models[belief.leader].name
    probability = standing.probabilities[leader]
    odds = "probability above 0.9999" if probability > 0.9999 else f"probability {probability:.4g}"
    so_far = f"after {count} observation{'s' * (count != 1)}"
    if reason == "no_model_fits":
        return (
            f"No model fits the data {so_far} (p = {belief.fit.of_best:.1g}), so their "
            "probabilities mean little. Check the readings and the noise, or add a rival."
        )
    if reason == "indistinguishable":
        models = stopping.contenders(belief.log_prob, experiment.file.stop.probability)
        names = " and ".join(experiment.models[m].name for m in sorted(models))
        return (
            f"No allowed design can tell {names} apart. Widen the ranges, or measure more things."
        )
    if not count:
        return "No observation counts yet."
    if experiment.goal == "estimate":
        done = "The parameters have reached their target precision"
        sentence = f"{done if reason == 'decided' else 'Estimating the parameters'} {so_far}."
    else:
        sentence = f"{leader} {'wins' if reason == 'decided' else 'leads'} with {odds} {so_far}."
    if belief.fit.of_leader < stopping.DOUBTFUL:
        sentence += f" Its fit to the data is doubtful (p = {belief.fit.of_leader:.1g})."
    return f"The budget is spent. {sentence}" if reason == "budget_spent" else sentence


def _review(record: Record, standing: Standing) -> str:
    if not standing.flagged:
        return (
            f"Observations {', '.join(map(str, record.streak[-10:]))} are all very improbable, and "
            "disagree. Check the instrument, then accept or retract them."
        )
    places = [
        f"line {line} (observation {n})"
        if (line := record.observations[n - 1].line)
        else f"observation {n}"
        for n in standing.flagged[:10]
    ]
    more = f" and {len(standing.flagged) - 10} more" if len(standing.flagged) > 10 else ""
    return (
        f"Very improbable, given the other rows: {', '.join(places)}{more}. "
        "They count for now; accept or retract each one."
    )
