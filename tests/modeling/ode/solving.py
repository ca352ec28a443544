"""Small ODE models for the tests."""

import json

import numpy as np
import pytest

from tiebreak_server.modeling.experiment import Experiment


def solver(initial, rates, read=None, events=(), define=None, plugins=None, time="t", **keys):
    """Return a function from t, x, a and b to the formulas in `read`, or else to the states."""
    model = {
        "parameters": {"a": "normal(0, 1)", "b": "normal(0, 1)"},
        "define": define or {},
        "ode": {"time": time, "initial": initial, "rates": rates, "events": list(events), **keys},
        "responses": {f"r{i}": f"normal({mean}, 1)" for i, mean in enumerate(read or rates)},
    }
    design = {name: {"min": 0, "max": 1} for name in "tx"}
    model = Experiment(json.dumps({"design": design, "models": {"m": model}}), plugins).models[0]

    def solve(rough=False, **values):
        values = {name: np.asarray(value, dtype=float) for name, value in values.items()}
        means = [r.arguments[0] for r in model.predict(values, rough).responses.values()]
        return means[0] if len(means) == 1 else np.array(means)

    return solve


def close(expected, rel=2e-5, abs=0):
    return pytest.approx(np.asarray(expected), rel=rel, abs=abs, nan_ok=True)
