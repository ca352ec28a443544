"""What becomes of readings: in tables, in whole runs, and when computing fails."""

import numpy as np
import pytest

from support import CASES, experiment_of, fitted, model_of, table_rows
from tiebreak.errors import InvalidArgument
from tiebreak_server.adaptive import log
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.observation import Observation

LINE = {"a": "normal(0, 5)", "b": "normal(0, 5)", "sd": "loguniform(0.01, 1000)"}
SWEEP = "x = { min = 0, max = 1, points = 21, sweep = true }"
LEVELS = np.linspace(0, 1, 21).round(2).tolist()


def line(noise="0.1", **options):
    return experiment_of({"m": model_of(f"normal(a + b * x, {noise})", **LINE)}, **options)


def rows_of(x, y):
    return [Observation({"x": a}, {"y": b}) for a, b in zip(x, y, strict=True)]


def replayed(state, entries):
    stored = [log.loads(log.dumps(entry)) for entry in entries]
    return State.resume(state.experiment.text, state.seed, stored, state.experiment.plugins)


@pytest.mark.parametrize("noise", ["0.1", "sd"])
@pytest.mark.parametrize("seed", range(4))
def test_bad_rows_are_flagged_and_cannot_hide_each_other(noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(30)
    y = 1 + x + rng.normal(0, 0.1, 30)
    bad = np.sort(rng.choice(30, seed + 1, replace=False))
    y[bad] += rng.choice([-1, 1], len(bad)) * 10 ** rng.uniform(0.5, 2)

    assert fitted(line(noise), rows_of(x, y), seed).standing().flagged == tuple(bad + 1)


def test_a_long_table_may_hold_what_a_short_one_should_not():
    rng = np.random.default_rng(0)
    x = rng.choice(LEVELS, 10_000)
    y = x + rng.normal(0, 0.1, 10_000).round(1)
    y[0], y[1] = x[0] + 0.48, x[1] + 0.7

    assert fitted(line(), rows_of(x, y)).standing().flagged == (2,)
    assert fitted(line(), rows_of(x[:100], y[:100])).standing().flagged == (1, 2)


def test_overload_codes_are_refused_by_line_in_a_table_and_never_count_live():
    folder = CASES / "faults" / "overload-crash"
    experiment = Experiment((folder / "spec.toml").read_text())
    rows = table_rows(folder / "data.csv", experiment)

    with pytest.raises(InvalidArgument, match=r"Line 6: .* as on line 9"):
        fitted(experiment, rows)
    assert fitted(experiment, [*rows[:5], rows[4]], table=False).standing().held == (5, 6)


def test_holding_can_be_turned_off():
    step = fitted(line(top="stop.hold = false"), rows_of([0, 0, 0], [1, 1, 2]), table=False).step()

    assert (step.observations, step.held, step.repeat) == (3, [], False)


def test_a_reading_completes_only_its_own_participants_reservation():
    state = fitted(line(top='given.who.values = ["ann", "bo"]'), [])
    state, entry = state.reserve(1, Request({"who": "ann"}))

    def after(who):
        return state.observe([Observation(entry.designs[0], {"y": 1.0}, {"who": who})])[0]

    assert list(after("bo").record.in_progress) == [1]
    assert list(after("ann").record.in_progress) == []
    assert list(state.abandon([], entry.designs)[0].record.in_progress) == []


@pytest.mark.parametrize("table", [False, True])
def test_a_reading_is_kept_when_computing_runs_out_of_memory(table):
    short = []

    def ramp(x):
        if short:
            raise MemoryError
        return x

    experiment = experiment_of(
        {"m": model_of("normal(a * ramp(x), 1)", a="normal(0, 1)")}, plugins={"ramp": ramp}
    )
    start = State.start(experiment, 0)
    short.append(True)
    state, entry = (start.observe_table if table else start.observe)(rows_of([1], [0.0]))
    short.clear()

    assert (state.verdict(), state.step().held, state.step().repeat) == ("needs_review", [1], False)
    assert replayed(state, [entry]).step() == state.step()
    accepted = state.accept([1])[0].step()
    assert accepted.reason is None
    assert accepted.log_evidence["m"] == pytest.approx(-np.log(4 * np.pi) / 2, abs=0.003)


def test_a_snapshot_does_not_outlive_a_corrected_plugin():
    def with_slope(slope):
        model = model_of("normal(a + curve(x), 0.1)", a="normal(0, 0.1)")
        return experiment_of({"m": model}, plugins={"curve": lambda x: slope * x})

    state, entry = State.start(with_slope(-1), 0).observe_table(rows_of([0.2, 0.4], [0.2, 0.4]))
    mended = with_slope(1)
    resumed = State.resume(mended.text, 0, [entry], mended.plugins, state.snapshot())

    assert (
        resumed.standing().log_evidence
        == State.resume(mended.text, 0, [entry], mended.plugins).standing().log_evidence
    )
    assert resumed.standing().log_evidence["m"] > state.standing().log_evidence["m"] + 5


def test_a_log_replays_without_the_plugin_that_an_amendment_dropped():
    first = experiment_of(
        {"m": model_of("normal(a * same(x), 1)", a="normal(0, 1)")}, plugins={"same": lambda x: x}
    )
    state, observed = State.start(first, 0).observe(rows_of([1], [0.0]))
    _, amended = state.amend(first.text.replace("same(x)", "x"))

    found = State.resume(first.text, 0, [observed, amended]).standing().log_evidence["m"]
    assert found == pytest.approx(-np.log(4 * np.pi) / 2, abs=0.003)


def sweep(seed, shift=0.0, **changes):
    y = (1 + np.array(LEVELS) + shift + np.random.default_rng(seed).normal(0, 0.1, 21)).tolist()
    return Observation({"x": LEVELS}, {"y": [changes.get(f"p{i}", v) for i, v in enumerate(y)]})


@pytest.mark.parametrize("wild", [9.0, 9.9e37])
def test_a_wild_point_is_held_without_its_run(wild):
    start = State.start(line(design=SWEEP), 0)
    state, entry = start.observe([sweep(0, p2=None, p7=wild)])
    without = start.observe([sweep(0, p2=None, p7=None)])[0].standing()

    assert (state.record.held_points, state.standing().observations) == ({1: (7,)}, 1)
    assert state.standing().log_evidence == without.log_evidence
    assert replayed(state, [entry]).standing() == state.standing()


def test_accepting_a_run_counts_its_held_point_but_restoring_it_does_not():
    state, _ = State.start(line(design=SWEEP), 0).observe([sweep(0, p7=2.2)])

    assert len(state.retract([1])[0].accept([1])[0].belief.data) == 20
    assert len(state.accept([1])[0].belief.data) == 21


def test_a_run_that_is_wild_throughout_is_held_until_a_repeat_agrees():
    state = fitted(line(design=SWEEP), [sweep(0), sweep(1, shift=3)], table=False)

    assert state.standing().held == (2,)
    assert state.observe([sweep(2)])[0].standing().held == (2,)
    assert state.observe([sweep(2, shift=3)])[0].standing().observations == 3


def test_the_time_of_a_steady_state_is_stored_as_plain_json():
    entry = log.Observed((Observation({"t": np.inf, "route": "Infinity"}, {"y": 1.0}),))

    assert '{"t":1e999,"route":"Infinity"}' in log.dumps(entry)
    assert log.loads(log.dumps(entry)) == entry


def test_a_surprise_under_a_safety_constraint_is_not_asked_for_again():
    experiment = line(top='search.constraints = ["probability(y > 20) < 0.05"]')
    state = fitted(experiment, rows_of([1, 1], [1.0, 30.0]), table=False)

    assert (state.step().reason, state.step().design) == ("needs_review", {})
    with pytest.raises(InvalidArgument, match="Observation 2 is very improbable"):
        state.reserve(2)
    assert state.retract([2])[0].step().design


def test_an_amendment_cannot_change_what_recorded_pieces_mean():
    model = 'ode = { time = "t", initial.s = 0, rates.s = "a * u" }\n' + model_of(
        "normal(s, 1)", a="normal(1, 1)"
    )
    experiment = experiment_of(
        {"m": model}, "t = { min = 0, max = 4 }\nu = { min = 0, max = 1, pieces = 2 }"
    )
    state = fitted(experiment, [Observation({"t": 4, "u": [1, 0]}, {"y": 2.0})])

    with pytest.raises(InvalidArgument, match="its max cannot change"):
        state.amend(experiment.text.replace("max = 4", "max = 8"))


def test_an_amendment_cannot_feed_a_state_with_a_limit():
    state = fitted(line(), [Observation({"x": 0}, {"y": "<0.5"})])
    text = (
        state.experiment.text.replace("a + b", "last + b")
        + '\nstate.last = { initial = 0, update = "y" }'
    )

    with pytest.raises(
        InvalidArgument, match=r"observation 1\. Response y: must be given as a number"
    ):
        state.amend(text)
