"""Paths and helpers that the tests share."""

import csv
import json
from pathlib import Path

import pytest

from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"


def case_text(name, kind="adaptive"):
    return (CASES / kind / f"{name}.toml").read_text()


def real_data(name):
    """Return the path of a published table that cannot be shipped, or skip the test."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} has its own licence and is not beside this checkout")
    return path


def experiment_of(models, design="x = { min = 0, max = 1, points = 11 }", top="", plugins=None):
    """Build an experiment from the TOML of each model's table, by name."""
    tables = "".join(f"\n[models.{name}]\n{body}" for name, body in models.items())
    return Experiment(f"{top}\n[design]\n{design}\n{tables}", plugins)


def model_of(response, **parameters):
    """Return the TOML of a model with one response, y, or with a dict of them."""
    responses = response if isinstance(response, dict) else {"y": response}
    lines = [f'parameters.{name} = "{prior}"' for name, prior in parameters.items()]
    return "\n".join(lines + [f'responses.{name} = "{text}"' for name, text in responses.items()])


def reference_cases():
    """Return the reference evidence and information of tests/cases/adaptive."""
    return json.loads((CASES / "adaptive" / "expected.json").read_text())


def reference_observations(case, experiment):
    name = Path(case["data"]).name
    path = real_data(name) if case["data"].startswith("data/") else CASES / "adaptive" / name
    return table_rows(path, experiment)[: case["rows"]]


def table_rows(path, experiment):
    """Read a plain CSV file of numbers."""
    return [
        Observation(
            {name: float(row[name]) for name in experiment.space.names},
            {name: float(row[name]) for name in experiment.responses},
            line=line,
        )
        for line, row in enumerate(csv.DictReader(path.read_text().splitlines()), 2)
    ]


def fitted(experiment, observations, seed=0, table=True):
    """Return the engine's state after the observations, as one table or one at a time."""
    state = State.start(experiment, seed)
    if table:
        return state.observe_table(observations)[0] if observations else state
    for observation in observations:
        state, _ = state.observe([observation])
    return state


def closed_loop(state, instrument, steps, stop=False):
    """Yield the state and log entry after each suggested design has been measured."""
    for _ in range(steps):
        step = state.step()
        if stop and step.reason:
            return
        state, entry = state.observe([Observation(step.design, instrument.measure(step.design))])
        yield state, entry
