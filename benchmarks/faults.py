"""Kill servers at random moments under 8 clients, then check that nothing was lost or doubled.

Six clients run sessions of their own, which must equal uninterrupted twins. Two share one,
and often give up on a call and send it again.
With --postgres there are two replicas, and the database is also crashed and restarted.

Run: python -m benchmarks.faults [--kills 200] [--postgres] [--quick]
"""

import argparse
import itertools
import logging
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.forked import ForkedServer
from tests.servers import Postgres
from threadpoolctl import threadpool_limits

import tiebreak
import tiebreak_server
from tiebreak_server import examples

SPEC = examples.text("retention")
# A sweep with an effect of each run, a rounded reading and a target.
SWEEPS = """
particles = 256
goal = "both"
targets = ["half_life"]
readings.level.resolution = 0.01
design = { lag = { min = 0, max = 9, step = 3, sweep = true }, gain = { values = [1, 2] } }

[shared]
parameters.rate = "lognormal(-1, 0.5)"
groups.run.offset = "normal(0, 0.05)"
responses.level = "normal(gain * decay + offset, 0.2)"

[models]
power.define = { decay = "(lag + 1)^-rate", half_life = "2^(1 / rate) - 1" }
hyperbola.define = { decay = "1 / (1 + rate * lag)", half_life = "1 / rate" }
"""
OWNERS, SHARERS, STEPS = 6, 2, 150
STUCK_SECONDS, HASTY_SECONDS = 120, 0.01


def act(session, step, noise, index):
    """Make the next call of a scripted experiment: mostly readings, and now and then another.
    Return the step, and the answer to any question that was asked."""
    if index % 40 == 39:
        return session.retract(step.recorded), None
    design, answer = step.design, None
    if index % 40 == 19:
        design, unwanted = session.reserve(2)
        session.abandon(unwanted)
    elif index % 10 == 4:
        questions = [session.fit, session.posterior, session.sensitivity]
        answer = repr(questions[index // 10 % 3]())
    return session.observe(design, measured(design, noise), note=str(index)), answer


def measured(design, noise):
    if "gain" not in design:
        return {"recalled": recalled(design, noise)}
    means = [design["gain"] * (lag + 1) ** -0.4 for lag in design["lag"]]
    return {"level": [round(noise.gauss(mean, 0.2), 2) for mean in means]}


def recalled(design, noise):
    return int(noise.random() < 0.9 * (design["lag"] + 1) ** -0.4)


def experiment(lab, number, seed, go_on):
    """Yield the steps of one session, for as long as `go_on` allows."""
    spec, steps = (SWEEPS, STEPS // 3) if number % OWNERS == 0 else (SPEC, STEPS)
    session, noise = lab.open(f"own-{number}", spec, seed=seed), random.Random(seed)
    step = session.suggest()
    for index in itertools.takewhile(go_on, range(steps)):
        step, answer = act(session, step, noise, index)
        yield step, answer


class Clients:
    def __init__(self, addresses, seed):
        self.addresses, self.seed = addresses, seed
        self.stop = threading.Event()
        self.calls = [0] * (OWNERS + SHARERS)
        # What was acknowledged: the steps of each own session, and the shared session's notes.
        self.own, self.shared = {}, []

    def run(self, client):
        # Each client starts at another replica, so that the sharers race through the database.
        turn = client % len(self.addresses)
        with tiebreak.connect(self.addresses[turn:] + self.addresses[:turn]) as lab:
            for _ in (self._own if client < OWNERS else self._share)(lab, client):
                self.calls[client] += 1

    def _own(self, lab, client):
        for number in itertools.takewhile(self._going, itertools.count(client, OWNERS)):
            self.own[number] = []
            for step in experiment(lab, number, self.seed + number, self._going):
                yield self.own[number].append(step)

    def _share(self, lab, client):
        session, noise = lab.open("shared", SPEC, seed=self.seed), random.Random(client)
        step = session.suggest()
        with tiebreak.connect(self.addresses, timeout=HASTY_SECONDS) as hasty:
            for index in itertools.takewhile(self._going, itertools.count()):
                note = f"{client}-{index}"
                design = step.design or session.suggest().design
                reading = design, measured(design, noise)
                if index % 3 == 0:
                    with suppress(tiebreak.DeadlineExceeded, tiebreak.Unavailable):
                        hasty.open("shared").observe(*reading, note=note, id=note)
                step = session.observe(*reading, note=note, id=note)
                yield self.shared.append(note)

    def _going(self, _):
        return not self.stop.is_set()

    def await_progress(self, futures):
        """Return once every client has had another answer."""
        before, deadline = list(self.calls), time.monotonic() + STUCK_SECONDS
        while any(now == then for now, then in zip(self.calls, before, strict=True)):
            for future in futures:
                if future.done():
                    future.result()
            assert time.monotonic() < deadline, f"a client is stuck: {before} -> {self.calls}"
            time.sleep(0.01)


def strike(servers, database, chance, count):
    """Kill a server, sometimes again while it starts; and every fourth time, crash the database."""
    server = chance.choice(servers)
    server.kill()
    if database and count % 4 == 0:
        database.crash_and_restart()
    if chance.random() < 0.1:
        server.start(wait=False)
        time.sleep(chance.uniform(0, 0.05))
        server.kill()
    server.start()


def verify(lab, clients):
    notes = [recorded.note for recorded in lab.open("shared").history()]
    assert sorted(notes) == sorted(clients.shared), "the shared session lost or doubled a reading"
    with tiebreak_server.embedded(":memory:") as calm:
        for number, steps in clients.own.items():
            twin = experiment(calm, number, clients.seed + number, len(steps).__gt__)
            assert steps == list(twin), f"own-{number} differs from its twin"
            stored, expected = (
                [
                    (r.design, r.responses, r.note, r.status)
                    for r in source.open(f"own-{number}").history()
                ]
                for source in (lab, calm)
            )
            assert stored == expected, f"own-{number} lost or doubled a reading"


def run(kills, postgres, seed):
    chance = random.Random(seed)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(Postgres()) if postgres else None
        locations = [database.url] * 2 if database else [folder / "lab.db"]
        servers = [stack.enter_context(ForkedServer(location)) for location in locations]
        clients = Clients([server.address for server in servers], seed)
        with ThreadPoolExecutor(OWNERS + SHARERS) as pool:
            futures = [pool.submit(clients.run, client) for client in range(OWNERS + SHARERS)]
            try:
                for count in range(kills):
                    clients.await_progress(futures)
                    time.sleep(chance.uniform(0, 0.1))
                    strike(servers, database, chance, count)
                    if (count + 1) % 50 == 0:
                        print(f"{count + 1} kills so far.", flush=True)
                clients.await_progress(futures)
            except tiebreak.Error:
                logs = [line for server in servers for line in server.log().splitlines()]
                print(*(line for line in logs if "Traceback" in line), sep="\n")
                raise
            finally:
                clients.stop.set()
        for future in futures:
            future.result()
        with servers[0].connect() as lab:
            verify(lab, clients)
        assert not any("internal error" in server.log() for server in servers)
    crashes = f" and {-(-kills // 4)} crashes of PostgreSQL" if postgres else " on SQLite"
    print(
        f"{kills} kills{crashes}: {sum(clients.calls):,} acknowledged calls, none lost, doubled or "
        f"stuck; {len(clients.own)} sessions equal their twins."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="5 kills")
    options = parser.parse_args()
    logging.getLogger("tiebreak").setLevel(logging.ERROR)
    threadpool_limits(1)
    run(5 if options.quick else options.kills, options.postgres, options.seed)
