"""Targets and groups in summaries and draws, against conjugate posteriors."""

import numpy as np
import pytest
from scipy import stats

from support import experiment_of, fitted, model_of
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.observation import Observation

READING = [Observation({"x": 0}, {"y": 1.0})]


def test_a_target_is_averaged_over_the_models_that_define_it():
    target = '\ndefine.twice = "2 * a"'
    models = {
        "narrow": model_of("normal(a, 1)", a="normal(0, 1)") + target,
        "wide": model_of("normal(a, 1)", a="normal(3, 2)") + target,
        "other": model_of("normal(1, 1)"),
    }
    state = fitted(experiment_of(models, top='goal = "both"\ntargets = ["twice"]'), READING)
    posterior, draws = state.posterior(), state.draws("averaged", 4000)["twice"]

    evidence = stats.norm([0, 3], np.sqrt([2, 5])).pdf(1)
    shares, means, variances = evidence / evidence.sum(), np.array([1, 2.8]), np.array([2, 3.2])
    sd = np.sqrt(shares @ (variances + means**2) - (shares @ means) ** 2)
    assert posterior["wide"]["twice"].mean == pytest.approx(2.8, abs=0.02)
    assert (
        posterior["averaged"]["twice"].mean,
        posterior["averaged"]["twice"].sd,
    ) == pytest.approx((shares @ means, sd), abs=0.02)
    assert (draws.mean(), draws.std()) == pytest.approx((shares @ means, sd), abs=0.08)


def test_without_targets_the_posterior_has_only_the_models():
    models = {"one": model_of("normal(a, 1)", a="normal(0, 1)"), "two": model_of("normal(0, 1)")}

    assert list(fitted(experiment_of(models), READING).posterior()) == ["one", "two"]


def test_a_group_has_its_own_posterior_when_it_is_named():
    model = model_of("normal(own, 1)", a="normal(0, 1)") + '\ngroups.who.own = "normal(a, 1)"'
    rows = [Observation({"x": 0}, {"y": 3.0}, {"who": "ann"})]
    state = fitted(experiment_of({"m": model}, top="given.who = {}"), rows)
    ann, new = (state.posterior({"who": who})["m"]["own"] for who in ("ann", "bo"))

    assert "own" not in state.posterior()["m"]
    assert (ann.mean, ann.sd) == pytest.approx((2, np.sqrt(2 / 3)), abs=0.05)
    assert (new.mean, new.sd) == pytest.approx((1, np.sqrt(5 / 3)), abs=0.05)
    assert state.draws("m", 2000, {"who": "ann"})["own"].mean() == pytest.approx(2, abs=0.08)


def test_a_precision_is_met_for_the_group_that_is_asked_about():
    model = model_of("normal(own, 0.1)", a="normal(0, 1)") + '\ngroups.who.own = "normal(a, 1)"'
    experiment = experiment_of({"m": model}, top="given.who = {}\nstop.precision.own = 0.2")
    state = fitted(experiment, [Observation({"x": 0}, {"y": 1.0}, {"who": "ann"})])

    assert [state.step(Request({"who": who})).reason for who in ("ann", "bo")] == ["decided", None]


def test_models_that_disagree_about_a_target_have_not_made_it_precise():
    models = {
        name: model_of("normal(a, 0.01)", a="normal(0, 3)") + f'\ndefine.h = "{factor} * a"'
        for name, factor in (("small", 1), ("large", 5))
    }
    top = 'goal = "estimate"\ntargets = ["h"]\nstop.precision.h = {}'

    verdicts = [
        fitted(experiment_of(models, top=top.format(sd)), READING).verdict() for sd in (1.9, 2.1)
    ]
    assert verdicts == [None, "decided"]
