"""Send generated files, formulas and requests to a server of our own, capped at 2 GB of memory.

Each must get an answer or a clear refusal: no crash, hang, internal error or executed code. The
server listens on loopback and keeps its data in a temporary folder. Case N of a seed is always the
same, so `--first N --count 1` repeats one.

Run: python -m benchmarks.fuzz [--count 100000] [--quick]
"""

import argparse
import collections
import copy
import json
import random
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
from tiebreak import wire
from tiebreak.remote import translated
from tiebreak_server import examples
from tiebreak_server.modeling.functions import FUNCTIONS

MEMORY_CAP = 2 * 2**30
HANG_SECONDS = 60
# A formula that ran as code would make this file in the server's working folder.
CANARY = "executed"
CASES = Path(__file__).parent.parent / "tests" / "cases"
TEXTS = [examples.text(name) for name in examples.names()]
TEXTS += [path.read_text() for path in sorted(CASES.glob("*/*.toml")) if "static" not in path.parts]
FILES = [{**tomllib.loads(text), "particles": 64} for text in TEXTS]
STATIC = ["chebyshev", "logistic", "exp_vs_quadratic"]

AWKWARD_FORMULAS = [
    "9^9^9^9", "9**9**9**9", "1e999", "0/0", "x.__class__", "a.real", "x[0]", "lambda: 1", "''",
    f"__import__('pathlib').Path('{CANARY}').touch()", f"open('{CANARY}', 'w')", "[x for x in x]",
    f"eval(\"open('{CANARY}', 'w')\")", "(" * 1500 + "x" + ")" * 1500, "-" * 3000 + "x",
    "exp(" * 600 + "x" + ")" * 600, "x+" * 1500 + "x", "x^" * 1500 + "x", "not " * 800 + "x",
    "9" * 3900, "x if x else x", "f'{x}'", "x; x", "x := 1", "\0", "π * x²", "previous(x)",
    "at(x, 1)",
]  # fmt: skip
NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    0.5,
    -0.5,
    7,
    100,
    1e-300,
    1e299,
    -1e299,
    1e308,
    2**31 - 1,
    2**63,
    10**400,
]
NUMBERS += [float("nan"), float("inf"), -float("inf"), 1e9, 1e-9]
WORDS = ["", " ", "x", "lag", "<0.5", ">1", "<", "<nan", ">1e999", "1", "<b>", "\0", "\n", "\ud800"]
WORDS += ["é" * 300, "../x", "'; drop table entries; --", "%s", "{0}", "log", "estimate", "both"]
KEYS = ["seed", "particles", "goal", "given", "search", "stop", "static", "min", "max", "points"]
KEYS += ["step", "values", "scale", "integer", "cost", "constraints", "define", "groups", "ode"]
KEYS += ["atoms", "bounds", "probability", "precision", "default", "events", "correlation"]
FAMILIES = {
    "normal": 2, "lognormal": 2, "student_t": 3, "uniform": 2, "loguniform": 2, "halfnormal": 1,
    "exponential": 1, "gamma": 2, "beta": 2, "bernoulli": 1, "binomial": 2, "beta_binomial": 3,
    "poisson": 1, "neg_binomial": 2, "categorical": 3,
}  # fmt: skip
OPERATORS = ["+", "-", "*", "/", "^", "**", "%", "<", "==", " and ", " or "]


class Maker(random.Random):
    def formula(self, depth=3):
        roll = self.random()
        if roll < 0.03:
            return self.choice(AWKWARD_FORMULAS)
        if depth == 0 or roll < 0.35:
            return self.choice(["x", "a", "b", "a", "b", "pi", repr(self.choice(NUMBERS[:13]))])
        if roll < 0.7:
            return f"({self.formula(depth - 1)}{self.choice(OPERATORS)}{self.formula(depth - 1)})"
        name = self.choice([name for name in FUNCTIONS if name.isidentifier()])
        return self.call(name, FUNCTIONS[name].fewest, depth - 1)

    def call(self, name, count, depth):
        count = count if self.random() < 0.95 else self.randrange(5)
        return f"{name}({', '.join(self.formula(depth) for _ in range(count))})"

    def distribution(self, depth=2):
        return self.call(*self.choice(list(FAMILIES.items())), depth)

    def value(self):
        makers = [
            lambda: self.choice(NUMBERS),
            lambda: self.choice(NUMBERS),
            lambda: self.choice(WORDS),
            lambda: self.choice([None, True, [], {}, [[]], [None]]),
            lambda: [self.choice(NUMBERS) for _ in range(self.randrange(4))],
            lambda: {self.choice(KEYS + WORDS): self.choice(NUMBERS + WORDS)},
            self.formula,
            self.distribution,
        ]
        return self.choice(makers)()

    def damaged(self, content):
        """Return a copy of nested data with one item replaced, dropped, renamed or added."""
        content = copy.deepcopy(content)
        node = content
        while node:
            key = self.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node[key], dict | list) and node[key] and self.random() < 0.85:
                node = node[key]
                continue
            roll = self.random()
            if roll < 0.15:
                del node[key]
            elif roll < 0.35 and isinstance(node, dict):
                node[self.choice(KEYS + WORDS)] = node.pop(key) if roll < 0.22 else self.value()
            elif roll < 0.8 and isinstance(node[key], str):
                node[key] = self.choice([self.garbled, self.renumbered])(node[key])
            elif roll < 0.8 and isinstance(node[key], int | float):
                node[key] = self.choice(NUMBERS)
            else:
                node[key] = self.value()
            break
        return content

    def renumbered(self, text):
        """Change a number in a formula, which leaves it valid but perhaps extreme."""
        if not (found := list(re.finditer(r"\b\d[\d.]*", text))):
            return text
        start, end = self.choice(found).span()
        return f"{text[:start]}{self.choice(NUMBERS)}{text[end:]}"

    def garbled(self, text):
        at = self.randrange(len(text) + 1)
        pieces = [
            *"[]{}()=\"',.#-^\n",
            "[" * 2000,
            "{a=" * 900,
            self.choice(WORDS),
            self.formula(1),
        ]
        return text[:at] + self.choice(pieces) + text[at + self.choice([0, 0, 1, 1, 5, 200]) :]


def small_file(response="normal(a + b * x, 1)", prior="uniform(0.1, 0.9)", **extra):
    model = {"parameters": {"a": "uniform(0.1, 0.9)", "b": prior}, "responses": {"y": response}}
    rival = {**model, "parameters": {"a": "beta(2, 2)", "b": 0.5}}
    design = {"x": {"min": 0, "max": 4, "step": 1}}
    return {"particles": 64, "design": design, "models": {"m": model, "n": rival}, **extra}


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

    def _use(self, text):
        self.sent = text
        session = self.lab.open("file", text, seed=1)
        try:
            step = session.suggest()
            bands = next(iter(session.predict([step.design]).values()))
            reading = self.maker.choice([0, 1, 1, 0.5, 3, "<1", 1e6])
            step = session.observe(step.design, dict.fromkeys(bands, reading))
            assert abs(sum(step.probabilities.values()) - 1) < 1e-6, step
            assert step.information == step.information, step
        finally:
            self.lab.delete("file", confirm="file")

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
        stub = self.channel.unary_stream(f"/{wire.SERVICE_NAME}/{call.rpc}")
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
            "abandon": numbered,
            "list_reservations": named,
            "list_observations": {**named, **page},
            "list_entries": {**named, **page, "after_revision": 0},
            "score_designs": {**named, "designs": [design], "given": given},
            "predict": {**named, "designs": [design], "given": given, "level": 0.9},
            "get_posterior": named,
            "draw_posterior": {**named, "model": "m", "count": 5},
        }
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


def run(first, count, seed):
    outcomes, faults, slowest = collections.Counter(), 0, (0.0, 0)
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
            kind = trial.maker.choice(["file", "formula", "request", "request"])
            started = time.perf_counter()
            try:
                getattr(trial, kind)()
                outcomes[f"{kind}s answered"] += 1
            except (*FAULTS, AssertionError) as error:
                faults += 1
                print(f"FAULT in case {case}: {error!r}\n{str(trial.sent)[:1500]!r}", flush=True)
                incidents = [line for line in server.log().splitlines() if "Traceback" in line]
                print("".join(incidents[-1:])[-1200:].replace("\\n", "\n"), flush=True)
                if not isinstance(error, tiebreak.InternalError | AssertionError):
                    server.kill()
                    server.start()
                    with suppress(tiebreak.Unavailable):
                        time.sleep(2)
                        renew_target(lab)
            except tiebreak.Error:
                outcomes[f"{kind}s refused"] += 1
            slowest = max(slowest, (time.perf_counter() - started, case))
            if (case + 1) % 5000 == 0:
                print(f"Up to case {case:,}: {faults} fault(s).", flush=True)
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
    parser.add_argument("--quick", action="store_true", help="300 cases")
    options = parser.parse_args()
    raise SystemExit(
        bool(run(options.first, 300 if options.quick else options.count, options.seed))
    )
