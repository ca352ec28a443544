"""Send generated files, formulas and requests to a server of our own, capped at 2 GB of memory.

Each must get an answer or a clear refusal: no crash, hang, internal error or executed code. The
server listens on loopback and keeps its data in a temporary folder. Case N of a seed is always the
same, so `--first N --count 1` repeats one.

Run: python -m benchmarks.fuzz [--count 100000] [--quick]
"""

import argparse
import collections
import json
import re
import resource
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import grpc
from tests.servers import Server

import tiebreak
from benchmarks.fuzz_inputs import CANARY, CASES, FILES, STATIC, TEXTS, Maker, small_file
from tiebreak import wire
from tiebreak.remote import translated

MEMORY_CAP = 2 * 2**30
HANG_SECONDS = 60
# In proportion to how often each is tried.
KINDS = [*["file", "formula", "request", "request"] * 3, "combination"]


class Trial:
    """One generated case, against the lab."""

    def __init__(self, lab, channel, maker):
        self.lab, self.channel, self.maker, self.sent = lab, channel, maker, None

    def file(self):
        maker = self.maker
        if maker.random() < 0.3:
            change = maker.choice([maker.garbled, maker.renumbered])
            self._use("particles = 64\n" + change(maker.choice(TEXTS)))
        else:
            self._use(json.dumps(maker.damaged(maker.choice(FILES))) + "\n")

    def formula(self):
        maker = self.maker
        places = [
            lambda: small_file(f"normal({maker.formula()}, 1)"),
            lambda: small_file(maker.distribution()),
            lambda: small_file(prior=maker.distribution(1)),
            lambda: small_file(search={"cost": maker.formula(2)}),
            lambda: small_file(search={"constraints": [f"x < {maker.formula(1)}"]}),
        ]
        self._use(json.dumps(maker.choice(places)()) + "\n")

    def combination(self):
        """Features together, sometimes damaged, through every call that a user would make."""
        content = self.maker.combined()
        if self.maker.random() < 0.3:
            content = self.maker.damaged(content)
        self._use(json.dumps(content) + "\n", self._go_on)

    def _use(self, text, go_on=None):
        self.sent = text
        session = self.lab.open("file", text, seed=1)
        try:
            step = self._observe(session, session.suggest().design, [0, 1, 1, 0.5, 3, "<1", 1e6])
            if go_on:
                go_on(session, step)
        finally:
            self.lab.delete("file", confirm="file")

    def _observe(self, session, design, readings, **options):
        bands = next(iter(session.predict([design]).values()))
        responses = {}
        for name, band in bands.items():
            points = [self.maker.choice(readings) for _ in band.mean]
            responses[name] = points if len(points) > 1 else points[0]
        step = session.observe(design, responses, **options)
        assert abs(sum(step.probabilities.values()) - 1) < 1e-6, step
        assert step.information == step.information, step
        # The service keeps a reading whatever fails, which must not hide a fault.
        assert not re.search(r"[a-z]Error\b", step.message), step.message
        return step

    def _go_on(self, session, step):
        given = {name: "p2" for name in step.given if name == "subject"}
        first, second = session.reserve(2)
        session.abandon(second)
        self._observe(session, first, [1], given=given)
        for call in self.maker.sample(
            [
                session.fit,
                session.sensitivity,
                lambda: session.posterior(given=given),
                lambda: session.draws("m", 5, given=given),
                lambda: session.information([first, second]),
                lambda: session.retract(1),
                lambda: session.amend(self.sent),
                lambda: self.lab.static_design(self.sent, target=0.5, runs=6, draws=4),
            ],
            3,
        ):
            with suppress(tiebreak.InvalidArgument):
                call()
        step = session.suggest()
        try:
            twin = self.lab.import_session(session.export(), "twin").suggest()
        except tiebreak.InvalidArgument as error:
            raise AssertionError(f"its own export is refused: {error}") from None
        self.lab.delete("twin", confirm="twin")
        assert twin == step, f"its export goes on differently: {twin} against {step}"

    def request(self):
        """A damaged request as JSON or a script would give it, or as damaged bytes."""
        maker, examples = self.maker, self._requests()
        method = maker.choice(list(examples))
        call, request = wire.CALLS[method], examples[method]
        if method == "import_session":
            request["archive"] = json.dumps(maker.damaged(json.loads(request["archive"]())))
        if method == "solve_static" and maker.random() < 0.7:
            request["spec"] = json.dumps(maker.damaged(tomllib.loads(request["spec"])))
        elif method != "import_session" and maker.random() < 0.6:
            request = maker.damaged(request)
        self.sent = method, request
        data = bytearray(call.write_request(call.check(request)))
        if data and method != "get_session" and maker.random() < 0.25:
            data[maker.randrange(len(data))] = maker.randrange(256)
        self.sent = method, bytes(data)
        stub = self.channel.unary_stream(call.path)
        try:
            for reply in stub(bytes(data), timeout=HANG_SECONDS):
                call.read_reply(reply)
        except grpc.RpcError as failure:
            raise translated(failure, "the server") from None

    def _requests(self):
        maker, named = self.maker, {"name": "target"}
        design, given = {"x": maker.randrange(5)}, {"w": 2}
        row = {"design": design, "responses": {"y": maker.gauss(1, 1)}, "given": given, "note": "n"}
        change = {**named, "request_id": str(maker.randrange(200))}
        numbered = {**change, "numbers": [maker.randrange(1, 8)]}
        choice = {"given": given, "fixed": design, "candidates": [design]}
        page = {"page_size": 2, "page_token": "1"}
        requests = {
            "open_session": {**named, "spec": json.dumps(TARGET), "seed": 1},
            "get_session": {**named, "known_revision": -1, "wait_seconds": 0},
            "list_sessions": page,
            "delete_session": {"name": "copy", "confirm": "copy"},
            "export_session": named,
            "import_session": {"name": "copy", "archive": lambda: self.lab.open("target").export()},
            "suggest": {**named, **choice},
            "observe": {**change, **row, "replicates": [{"y": 1}]},
            "observe_many": {**change, "observations": [{**row, "line": 2}, row]},
            "retract": numbered,
            "accept": numbered,
            "amend": {**change, "spec": json.dumps(maker.damaged(TARGET))},
            "reserve": {**change, "count": 2, **(choice if maker.random() < 0.5 else {})},
            "abandon": {**numbered, "designs": [design][: maker.randrange(2)]},
            "list_activities": named,
            "check_fit": named,
            "check_sensitivity": named,
            "list_reservations": named,
            "list_observations": {**named, **page},
            "list_entries": {**named, **page, "after_revision": 0},
            "score_designs": {**named, "designs": [design], "given": given},
            "predict": {**named, "designs": [design], "given": given, "level": 0.9},
            "get_posterior": {**named, "given": given},
            "draw_posterior": {**named, "model": "m", "count": 5, "given": given},
        }
        assert {*requests, "solve_static"} == set(wire.CALLS), "a call has no example here"
        if maker.random() < 0.2:
            spec = (CASES / "static" / f"{maker.choice(STATIC)}.toml").read_text()
            points = [{"design": design, "weight": 1}][: maker.randrange(2)]
            requests["solve_static"] = {"spec": spec, "seed": 1, "target": 0.9, "runs": 9}
            requests["solve_static"]["evaluate"] = points
        return requests


TARGET = small_file("normal(a + b * x * w, 1)", given={"w": {"default": 1}})
FAULTS = (tiebreak.InternalError, tiebreak.Unavailable, tiebreak.DeadlineExceeded)


def renew_target(lab):
    for info in lab.sessions():
        lab.delete(info.name, confirm=info.name)
    lab.open("target", TARGET, seed=1)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def run(first, count, seed, kinds, verbose):
    outcomes, faults, shown, slowest = collections.Counter(), 0, 0, (0.0, 0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(":memory:", cwd=folder, preexec_fn=cap_memory) as server,
        server.connect(timeout=HANG_SECONDS, patience=0) as lab,
        grpc.insecure_channel(server.address) as channel,
    ):
        for case in range(first, first + count):
            if case == first or case % 250 == 0:
                renew_target(lab)
            trial = Trial(lab, channel, Maker(f"{seed}-{case}"))
            kind = trial.maker.choice(kinds)
            started = time.perf_counter()
            try:
                getattr(trial, kind)()
                outcomes[f"{kind}s answered"] += 1
            except (*FAULTS, AssertionError) as error:
                faults += 1
                print(f"FAULT in case {case}: {error!r}\n{str(trial.sent)[:1500]!r}", flush=True)
                incidents = [line for line in server.log().splitlines() if "Traceback" in line]
                print("".join(incidents[shown:][-1:])[-1200:].replace("\\n", "\n"), flush=True)
                shown = len(incidents)
                if not isinstance(error, tiebreak.InternalError | AssertionError):
                    server.kill()
                    server.start()
                    with suppress(tiebreak.Unavailable):
                        time.sleep(2)
                        renew_target(lab)
            except tiebreak.Error as error:
                if verbose:
                    print(f"Case {case} was refused: {str(error)[:300]}")
                outcomes[f"{kind}s refused"] += 1
            slowest = max(slowest, (time.perf_counter() - started, case))
            if (case + 1) % 5000 == 0:
                print(f"Up to case {case:,}: {faults} fault(s).", flush=True)
        # A failure in the background reaches no caller.
        for line in [line for line in server.log().splitlines() if "Traceback" in line][shown:]:
            faults += 1
            print("FAULT in the log:", line[-1200:].replace("\\n", "\n"))
        executed = (Path(folder) / CANARY).exists()
    print(f"{count:,} cases: {dict(sorted(outcomes.items()))}")
    print(f"Faults: {faults}. Code executed: {executed}.")
    print(f"The slowest was case {slowest[1]}, at {slowest[0]:.1f} s.")
    return faults or executed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kind", action="append", choices=sorted(set(KINDS)))
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    parser.add_argument("--quick", action="store_true", help="300 cases")
    options = parser.parse_args()
    count, kinds = 300 if options.quick else options.count, options.kind or KINDS
    raise SystemExit(bool(run(options.first, count, options.seed, kinds, options.verbose)))
