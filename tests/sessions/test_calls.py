"""Each call, through the SDK and real gRPC, on both stores."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import tiebreak
from labs import LINES, RETENTION, recall, served
from tiebreak_server import embedded
from tiebreak_server.sessions import limits

ROWS = [({"x": x}, {"y": y}) for x, y in [(0, 0.1), (2, 1.2), (4, 1.9)]]


def test_evidence_over_the_wire_matches_the_closed_form(lab):
    step = lab.open("run", LINES).observe_many(ROWS)

    x, y = np.array([0, 2, 4]), [0.1, 1.2, 1.9]
    flat = 1 + 0.25 * np.eye(3)
    for model, covariance in {"flat": flat, "sloped": flat + np.outer(x, x)}.items():
        exact = stats.multivariate_normal(cov=covariance).logpdf(y)
        assert step.log_evidence[model] == pytest.approx(exact, abs=0.1)
    assert (step.observations, step.done, step.reason) == (3, False, None)


def test_grpc_and_embedded_give_the_same_answers(lab):
    def answers(source):
        session, designs = source.open("run", RETENTION), [{"lag": 1}, {"lag": 50}]
        return [
            recall(session, 0, 5),
            session.reserve(3),
            session.in_progress(),
            session.suggest(candidates=designs),
            session.information(designs),
            session.predict(designs),
            session.posterior(),
            session.draws("power", 5),
        ]

    with embedded(":memory:") as local:
        assert answers(lab) == answers(local)


def test_a_file_resumes_only_if_it_means_the_same(lab):
    lab.open("run", LINES).observe(*ROWS[0])

    reworded = "# Again.\n" + LINES.replace("a + b * x", "a+(b*x)")
    assert lab.open("run", reworded).suggest().observations == 1
    with pytest.raises(tiebreak.FailedPrecondition, match="amend"):
        lab.open("run", LINES.replace("0.5", "0.6"))
    with pytest.raises(tiebreak.FailedPrecondition, match="seed 1"):
        lab.open("run", seed=2)
    with pytest.raises(tiebreak.NotFound, match="'other'"):
        lab.open("other")


def test_after_an_amendment_the_latest_file_is_the_one_that_resumes(lab):
    narrower = LINES.replace("max = 4", "max = 2")
    assert lab.open("run", LINES).amend(narrower).design["x"] <= 2

    assert lab.open("run", narrower).info().spec == narrower
    with pytest.raises(tiebreak.FailedPrecondition):
        lab.open("run", LINES)


def test_a_refused_call_leaves_no_trace(lab):
    with pytest.raises(tiebreak.InvalidArgument, match="Did you mean 'normal'"):
        lab.open("run", LINES.replace("normal(a, ", "normel(a, "))
    session = lab.open("run", RETENTION)
    before = session.export()

    for reading in [2, 0.5, math.nan, None, "yes", "", [], {}]:
        with pytest.raises(tiebreak.InvalidArgument, match=r"recalled|responses"):
            session.observe({"lag": 1}, {"recalled": reading}, id="a")
    with pytest.raises(tiebreak.InvalidArgument, match=r"[Rr]ow 2"):
        session.observe_many([({"lag": 1}, {"recalled": 1}), ({"lag": 1}, {"recalled": 7})])

    assert session.export() == before
    assert session.observe({"lag": 1}, {"recalled": 1}, id="a").observations == 1


@pytest.mark.parametrize(
    ("call", "first", "other"),
    [
        ("observe", ({"x": 1}, {"y": 0.5}), ({"x": 1}, {"y": 0.6})),
        ("observe_many", (ROWS,), (ROWS[:2],)),
        ("retract", (1,), (2,)),
        ("accept", (3,), (1,)),
        ("amend", (LINES.replace("max = 4", "max = 3"),), (LINES,)),
        ("reserve", (2,), (3,)),
        ("abandon", (1,), (2,)),
    ],
)
def test_a_repeated_id_counts_once_across_a_restart(database, call, first, other):
    with embedded(database) as lab:
        session = lab.open("run", LINES)
        session.observe_many(ROWS)
        session.retract(3)
        session.reserve(2, fixed={"x": 3})
        reply = getattr(session, call)(*first, id="once")
        session.observe(*ROWS[0])
        before = session.export()

    with embedded(database) as lab:
        session = lab.open("run")
        assert getattr(session, call)(*first, id="once") == reply
        with pytest.raises(tiebreak.AlreadyExists, match="other content"):
            getattr(session, call)(*other, id="once")
        assert session.export() == before


def test_a_table_whose_rows_moved_to_other_lines_is_still_a_repeat(lab):
    session, row = lab.open("run", LINES), {"design": {"x": 1}, "responses": {"y": 0}}

    assert not session.observe_many([{**row, "line": 2}], id="table").duplicate
    assert session.observe_many([{**row, "line": 9}], id="table").duplicate
    assert len(session.history()) == 1


def test_the_history_has_each_status_and_the_probabilities_of_its_time(lab, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_PAGE", 2)
    session = lab.open("run", LINES)
    table = session.observe_many(ROWS)
    session.reserve(1)
    held = session.observe({"x": 2}, {"y": 500}, note="spill", id="a")
    session.retract(2)
    last = session.observe({"x": 1}, {"y": [0.6, "<0.7"]})

    history = session.history()

    assert [r.number for r in history] == [1, 2, 3, 4, 5, 6]
    assert [r.responses["y"] for r in history] == [0.1, 1.2, 1.9, 500, 0.6, "<0.7"]
    assert [r.status for r in history[:5]] == ["counted", "retracted", "counted", "held", "counted"]
    steps = [table, table, table, held, last, last]
    assert [r.probabilities for r in history] == [step.probabilities for step in steps]
    assert (history[3].note, history[3].request_id, held.held) == ("spill", "a", [4])
    assert [(entry.kind, entry.numbers) for entry in session.log()] == [
        ("observed", [1, 2, 3]),
        ("reserved", []),
        ("observed", [4]),
        ("retracted", [2]),
        ("observed", [5, 6]),
    ]


def test_sessions_are_listed_whole_across_pages(lab, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_PAGE", 2)
    names = ["'; drop table sessions; --", "<b>", "B", "a/b ?%s", "é"]
    steps = [lab.open(name, LINES).observe({"x": 4}, {"y": y}) for y, name in enumerate(names)]

    listed = lab.sessions()

    assert [info.name for info in listed] == names
    assert [info.probabilities for info in listed] == [step.probabilities for step in steps]


@pytest.mark.parametrize("name", ["", " ", "a\0b", "a\nb", "x" * 201])
def test_an_unusable_name_is_refused(name):
    with embedded(":memory:") as lab, pytest.raises(tiebreak.InvalidArgument, match="name"):
        lab.open(name, LINES)


def test_deleting_takes_the_name_twice_and_frees_it(lab):
    session = lab.open("run", LINES)
    session.observe(*ROWS[0], id="a")
    with pytest.raises(tiebreak.InvalidArgument, match="confirm"):
        lab.delete("run")

    lab.delete("run", confirm="run")

    with pytest.raises(tiebreak.NotFound):
        session.observe(*ROWS[0])
    with pytest.raises(tiebreak.NotFound):
        lab.delete("run", confirm="run")
    assert lab.open("run", LINES).observe(*ROWS[1], id="a").recorded == 1


def test_designs_in_progress_are_completed_in_any_order_or_abandoned(lab):
    session = lab.open("run", RETENTION)
    designs = session.reserve(3)

    session.observe(designs[2], {"recalled": 0})
    session.abandon(designs[0])

    assert [r.design for r in session.in_progress()] == [designs[1]]
    with pytest.raises(tiebreak.InvalidArgument, match="lag = 1000"):
        session.abandon({"lag": 1000})


def test_a_session_whose_given_values_are_yet_to_come_opens_and_can_be_amended(lab):
    spec = LINES.replace("b * x", "b * x * w") + "[given]\nw = {}\n"
    session = lab.open("run", spec)

    assert session.amend(spec.replace("max = 4", "max = 3")).design == {}
    with pytest.raises(tiebreak.InvalidArgument, match="Given value w"):
        session.suggest()
    assert session.suggest(given={"w": 2}).design == {"x": 3}


def test_the_last_reading_of_a_ramp_is_kept_though_no_design_can_follow(lab):
    session = lab.open("run", LINES + '[search]\nconstraints = ["x + 1 > 2 * previous(x)"]\n')

    step = session.observe({"x": 4}, {"y": 1})

    assert (step.observations, step.design, step.reason) == (1, {}, "needs_review")
    with pytest.raises(tiebreak.InvalidArgument, match="constraint"):
        session.suggest()


def test_a_model_that_is_ruled_out_keeps_its_log_evidence_of_minus_infinity(lab):
    session = lab.open("run", LINES.replace("normal(a, 0.5)", "uniform(-1, 1)"))

    steps = [session.observe({"x": 2}, {"y": 1.5}, id="a") for _ in range(2)]

    assert [step.log_evidence["flat"] for step in steps] == [-math.inf] * 2
    json.loads(session.export(), parse_constant=pytest.fail)


def test_a_waiting_reader_hears_of_a_change(lab):
    session = lab.open("run", LINES)
    assert session.wait(0, seconds=0.01).revision == 0

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.wait, 0, 60)
        session.observe(*ROWS[0])

    assert waiting.result().revision == 1


def test_two_servers_share_a_session_with_no_sticky_routing(database):
    with served(database) as first, served(database) as second, embedded(":memory:") as alone:
        sessions = [lab.open("run", RETENTION) for lab in (first, second)]
        steps = [recall(sessions[index % 2], index, index + 1)[0] for index in range(10)]
        assert steps == recall(alone.open("run", RETENTION), 0, 10)

        # Each of these reaches a server whose cached state is out of date.
        assert sessions[0].retract(10).observations == 9
        first.delete("run", confirm="run")
        first.open("run", LINES)
        assert sessions[1].observe(*ROWS[0]).recorded == 1


def test_writers_racing_through_two_servers_lose_and_double_nothing(database):
    with served(database) as first, served(database) as second, ThreadPoolExecutor(8) as pool:
        sessions = [lab.open("run", RETENTION) for lab in (first, second)]

        def send(call):
            # Each reading goes to both servers.
            index = call // 2
            reading = {"recalled": index % 2}
            return sessions[call % 2].observe({"lag": 5}, reading, note=str(index), id=index)

        steps = list(pool.map(send, range(60)))

        assert steps[::2] == steps[1::2]
        assert sorted(int(r.note) for r in sessions[0].history()) == list(range(30))
        assert sessions[0].suggest() == sessions[1].suggest()
