"""A Methods paragraph for a paper. It states only what the session shows, the bad with the good."""

import math
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from tiebreak.results import in_full
from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.variables import DesignVariable
from tiebreak_server.reports.layout import Section, counted, probability
from tiebreak_server.reports.scene import Scene

# Beyond these, a paragraph refers to the file instead of listing priors, or names fewer models.
_MOST_PRIORS, _MOST_MODELS = 24, 8
_GOALS = {
    "discriminate": "the model's identity",
    "estimate": "{}",
    "both": "the model's identity and {}",
}
_ENDINGS = {
    "decided": "The stopping rule was met.",
    "budget_spent": "The budget of observations was spent before the stopping rule was met.",
    "indistinguishable": "No allowed design could separate the leading models.",
    "no_model_fits": "No model fitted the data, so their probabilities are only relative.",
    "needs_review": "Some observations were still awaiting review, so the result is provisional.",
    None: "The stopping rule had not been met, so the result is provisional.",
}


def methods_section(scene: Scene, amended: bool = False) -> Section | None:
    if not scene.counted:
        return None
    parts = (_models, _designs, _data, _computation, _rule, _result, _checks)
    sentences = [part(scene) for part in parts]
    if amended:
        sentences.insert(1, "The experiment file was amended during the study.")
    caption = (
        "A paragraph to paste into a paper, with the experiment file as a supplement. Tiebreak "
        "cannot tell whether you measured at the designs that it proposed, so check that sentence."
    )
    return Section("methods", "Methods", caption, prose=[" ".join(filter(None, sentences))])


def _listed(items: Iterable[str], between: str = ", ") -> str:
    *others, last = items
    return f"{between.join(others)} and {last}" if others else last


def _models(scene: Scene) -> str:
    experiment = scene.experiment
    models, responses = experiment.models, _listed(experiment.responses)
    if len(models) == 1:
        text = f"We fitted one model ({models[0].name}) of {responses} by Bayesian inference."
    else:
        priors = [f"{math.exp(log_p):.3g}" for log_p in experiment.log_prior]
        odds = "equal prior probabilities"
        if len(set(priors)) > 1:
            odds = f"prior probabilities {_listed(priors)}"
        names = _listed(model.name for model in models)
        text = f"We compared {len(models)} models of {responses} ({names}), with {odds}."
    families = sorted({family.name for model in models for family in model.families.values()})
    text += f" The likelihood was {_listed(families).replace(' and ', ' or ')}."
    if groups := dict.fromkeys(name for model in models for name in model.section.groups):
        text += f" Random effects for each {_listed(groups)} were integrated out."
    return f"{text} {_priors(models)}".rstrip()


def _priors(models: Sequence[Model]) -> str:
    """List each prior once, with the models that have it."""
    users: dict[str, list[str]] = {}
    for model in models:
        for name in model.prior.names:
            users.setdefault(f"{name} ~ {model.section.parameters[name]}", []).append(model.name)
    if len(users) > _MOST_PRIORS:
        return "The priors are given in the experiment file."
    shared: dict[str, list[str]] = {}
    for prior, names in users.items():
        where = "every model" if len(names) == len(models) else _listed(names)
        shared.setdefault(f" in {where}" * (len(models) > 1), []).append(prior)
    parts = [_listed(priors) + where for where, priors in shared.items()]
    return f"The priors were {'; '.join(parts)}." if parts else ""


def _range(variable: DesignVariable) -> str:
    if variable.labels:
        return f"{variable.name} ({', '.join(variable.labels)})"
    ends = " to ".join(dict.fromkeys(map(in_full, (variable.low, variable.high))))
    kinds = {"sweep": "swept in {} points", "samples": "{} samples", "pieces": "{} pieces"}
    how = f", {kinds[variable.kind].format(variable.count)}" if variable.count else ""
    return f"{variable.name} ({ends}{how})"


def _designs(scene: Scene) -> str:
    experiment = scene.experiment
    targets = _listed(experiment.targets) if experiment.has_targets else "the parameters"
    text = (
        f"Designs over {_listed(map(_range, scene.space.variables))} were proposed sequentially by "
        f"Tiebreak {version('tiebreak')}, following Drovandi, McGree and Pettitt (2014), to "
        "maximise the mutual information between the next observation and "
        f"{_GOALS[experiment.goal].format(targets)}"
    )
    text += ", per unit cost" * scene.space.has_cost
    constraints = experiment.file.search.constraints
    return text + (f", subject to {_listed(constraints)}." if constraints else ".")


def _data(scene: Scene) -> str:
    record = scene.state.record
    unit = "run" if scene.space.series else "observation"
    text = f"The analysis used {counted(len(scene.counted), unit)}"
    if imported := sum(bool(scene.observations[n - 1].line) for n in scene.counted):
        text += f", {'all' if imported == len(scene.counted) else imported} imported from tables"
    points = sum(len(record.held_points.get(n, ())) for n in scene.counted)
    left_out = {
        "retracted by the experimenter": len(record.numbers("retracted")),
        "held out as improbable under every model": len(record.numbers("held"))
        - len(record.uncomputed),
        "held out because computing failed": len(record.uncomputed),
        "single points of runs held out as improbable": points,
    }
    reasons = [f"{count:,} {reason}" for reason, count in left_out.items() if count]
    return text + (f". It left out {_listed(reasons)}." if reasons else "; none was left out.")


def _computation(scene: Scene) -> str:
    return (
        "Posteriors and marginal likelihoods were computed by adaptive quasi-Monte Carlo "
        "importance sampling with tempering and resample-move steps "
        f"({scene.experiment.file.particles:,} particles a model, seed {scene.state.seed})."
    )


def _rule(scene: Scene) -> str:
    stop, conditions = scene.experiment.file.stop, []
    if scene.experiment.goal != "estimate":
        tested = ", and then survive a test for misfit at designs chosen to expose it"
        conditions.append(
            f"a model to reach probability {stop.probability:g}{tested * stop.confirm}"
        )
    conditions += [
        f"the posterior standard deviation of {name} to fall to {sd:g}"
        for name, sd in stop.precision.items()
    ]
    rule = f"The stopping rule required {_listed(conditions, '; ')}. " if conditions else ""
    reason = scene.state.verdict()
    return rule + _ENDINGS[reason] if rule or reason else ""


def _result(scene: Scene) -> str:
    standing = scene.standing
    odds, errors = standing.probabilities, standing.log_evidence_error
    ranked = sorted(odds, key=standing.log_evidence.__getitem__, reverse=True)
    ranked.sort(key=odds.__getitem__, reverse=True)

    def entry(name: str) -> str:
        if not math.isfinite(evidence := standing.log_evidence[name]):
            return f"0 for {name} (which cannot give the data)"
        error = max(errors[name], 0.01)
        return f"{probability(odds[name])} for {name} ({evidence:.2f} ± {error:.2f})"

    text = ""
    if len(ranked) > 1:
        which = "posterior" if len(ranked) <= _MOST_MODELS else f"{_MOST_MODELS} highest posterior"
        text = (
            f"The {which} probabilities (with log marginal likelihoods ± Monte Carlo standard "
            f"errors) were {_listed(map(entry, ranked[:_MOST_MODELS]))}."
        )
    if standing.unreliable:
        text += (
            f" The marginal likelihood of {_listed(standing.unreliable)} could not be verified, "
            "so these figures may be wrong."
        )
    return text.strip()


def _checks(scene: Scene) -> str:
    sentences = []
    if (fit := scene.fits.get(scene.leader)) and fit.check != "unreliable":
        sentences.append(
            f"The fit of {scene.leader} was checked against the same model with a Gaussian-process "
            f"discrepancy, a drift or more noise. {fit.message}"
        )
    if found := scene.sensitivity:
        factors = [variation.factor for variation in found.variations]
        lowest = min(variation.probabilities[scene.leader] for variation in found.variations)
        sentences.append(
            f"With each prior in turn made {min(factors):g} to {max(factors):g} times as wide "
            f"(within any bounds), the lowest probability of {scene.leader} was "
            f"{probability(lowest)}."
        )
    return " ".join(sentences)
