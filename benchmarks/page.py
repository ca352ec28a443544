"""A step over HTTP against one over gRPC, what an open page costs a running loop, and screenshots
of every gallery file on a laptop and a phone.

Run: python -m benchmarks.page [--quick] [http] [page] [files] [gallery] [--only NAME] [--out DIR]
"""

import argparse
import contextlib
import itertools
import json
import shutil
import socket
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from tests.browsers import chromium, watched_tab
from tests.servers import Server, free_port

from tiebreak_server import examples
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive.simulated import Instrument, draw_parameters
from tiebreak_server.tables import read_observations

NAMES = (f"run-{number}" for number in itertools.count())


def recalled(design, rng):
    return {"recalled": int(rng.random() < 0.9 * (design["lag"] + 1) ** -0.4)}


def remaining(design, rng):
    rate = np.exp(-3.5 - 5000 * (1 / design["temperature"] - 1 / 525))
    return {"remaining": rng.normal(1 / (1 + rate * design["time"]), 0.05)}


INSTRUMENTS = {"retention": recalled, "kinetics": remaining}


class Json:
    """The standard library's HTTP client, on one connection."""

    def __init__(self, port):
        self._connection = HTTPConnection("127.0.0.1", port)

    def call(self, path, **fields):
        body = json.dumps(fields).encode()
        self._connection.request("POST", path, body, {"Content-Type": "application/json"})
        return json.load(self._connection.getresponse())


def steps(observe, design, case, seed):
    """Yield the seconds that each step of a closed loop takes."""
    rng = np.random.default_rng(seed)
    while True:
        responses, started = INSTRUMENTS[case](design, rng), time.perf_counter()
        design = observe(design, responses)["design"]
        yield time.perf_counter() - started


def grpc_loop(lab, case, seed):
    session = lab.open(next(NAMES), examples.text(case), seed=seed)
    return session.name, steps(session.observe, session.suggest().design, case, seed)


def http_loop(client, case, seed):
    path = f"/v1/sessions/{next(NAMES)}"
    client.call(f"{path}/open_session", spec=examples.text(case), seed=seed)

    def observe(design, responses):
        fields = {"design": design, "responses": responses, "request_id": next(NAMES)}
        return client.call(f"{path}/observe", **fields)

    return steps(observe, client.call(f"{path}/suggest")["design"], case, seed)


def http(lab, port, options):
    """Twin sessions do the same arithmetic, and take turns so that drift affects both alike."""
    client = Json(port)
    for case in INSTRUMENTS:
        times = []
        for seed in range(2 if options.quick else 11):
            loops = grpc_loop(lab, case, seed)[1], http_loop(client, case, seed)
            times.append(
                [list(itertools.islice(loop, 20 if options.quick else 100)) for loop in loops]
            )
        by_grpc, by_http = 1e3 * np.hstack(times[1:])
        print(
            f"{case}: a step takes {by_grpc.mean():.2f} ms over gRPC and {by_http.mean():.2f} ms "
            f"over HTTP: {by_http.mean() / by_grpc.mean():.2f}x "
            f"(medians: {np.median(by_http) / np.median(by_grpc):.2f}x; target 1.5x)"
        )


def page(lab, port, options):
    """Run twin loops in turn for the same steps, one with its page open in Chromium."""
    if not shutil.which("chromium"):
        print("The open page is not timed: chromium is not installed.")
        return
    with chromium() as browser:
        for case, before, count in [
            ("retention", 0, 1000),
            ("kinetics", 0, 500),
            ("retention", 5000, 1000),
        ][: 1 if options.quick else None]:
            alone = watched = 0.0
            count = 50 if options.quick else count
            twins = [grpc_loop(lab, case, seed=1) for _ in range(2)]
            for _, loop in twins:
                sum(itertools.islice(loop, before))
            for _ in range(2 if options.quick else 8):
                alone += sum(itertools.islice(twins[0][1], count))
                with browser.new_page(viewport={"width": 1280, "height": 1000}) as tab:
                    tab.goto(f"http://127.0.0.1:{port}/session?name={twins[1][0]}")
                    tab.wait_for_selector("#parameters")
                    tab.wait_for_selector("#behind", state="hidden")
                    watched += sum(itertools.islice(twins[1][1], count))
            print(
                f"{case}, after {before:,} observations: {alone:.2f} s alone and {watched:.2f} s "
                f"with the page open: {watched / alone - 1:+.1%} (target under 20%)"
            )


def files(lab, port, options):
    client, text = Json(port), examples.text("kinetics")
    rng = np.random.default_rng(1)
    for count in (100,) if options.quick else (100, 5_000, 50_000):
        designs = [
            {"time": t, "temperature": k}
            for t, k in rng.uniform((0, 450), (150, 600), (count, 2)).round(1).tolist()
        ]
        lines = [
            f"{d['time']},{d['temperature']},{remaining(d, rng)['remaining']:.4f}" for d in designs
        ]
        table = "\n".join(["time,temperature,remaining", *lines]).encode()
        started = time.perf_counter()
        rows = read_observations(table, "table.csv", Experiment(text))
        seconds = {"reading the table": time.perf_counter() - started}
        session = lab.open(next(NAMES), text, seed=1)
        session.observe_many([(row.design, row.responses) for row in rows])
        for view in ("status", "figures", "record", "report"):
            started = time.perf_counter()
            assert "error" not in client.call(f"/page/{view}", name=session.name, now=True)
            seconds[view] = time.perf_counter() - started
        listed = ", ".join(f"{name} {1e3 * value:,.0f} ms" for name, value in seconds.items())
        print(f"kinetics, {count:,} rows: {listed}")


SCREENS = {
    "laptop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {
        "viewport": {"width": 375, "height": 740},
        "is_mobile": True,
        "has_touch": True,
        "color_scheme": "dark",
    },
}


def rehearse(lab, name, count):
    """Return a session of a gallery file, after some readings from its last model."""
    experiment, rng = Experiment(examples.text(name)), np.random.default_rng(1)
    truth = experiment.models[-1]
    instrument = Instrument(experiment, truth, draw_parameters(truth, rng), rng)
    session = lab.open(name, experiment.text, seed=1)
    for _ in range(3 if experiment.space.series else count):
        step = session.suggest()
        session.observe(step.design, instrument.measure(step.design, step.given), given=step.given)
    return session


def gallery(lab, port, options):
    """Save a picture of each page, and count the faults that a program can see."""
    if not shutil.which("chromium"):
        print("No screenshots are taken: chromium is not installed.")
        return
    folder = options.out or Path(tempfile.mkdtemp(prefix="tiebreak-pages-"))
    with chromium() as browser:
        for name in options.only or examples.names()[: 1 if options.quick else None]:
            rehearse(lab, name, 2 if options.quick else 12)
            for screen, settings in SCREENS.items():
                with watched_tab(browser, **settings) as tab:
                    tab.set_default_timeout(300_000)
                    tab.goto(f"http://127.0.0.1:{port}/session?name={name}")
                    tab.get_by_role("button", name="write the Methods").click()
                    tab.wait_for_selector("#methods")
                    tab.wait_for_selector("#fit")
                    tab.wait_for_selector("#behind", state="hidden")
                    tab.screenshot(path=folder / f"{name}-{screen}.png", full_page=True)
                    width = tab.evaluate("document.documentElement.scrollWidth")
                    failed = tab.get_by_text("This cannot be drawn").count()
                spare = settings["viewport"]["width"] - width
                print(f"{name}, {screen}: {failed} failed sections, {-spare} pixels too wide")
    print(f"The pictures are in {folder}.")


def wait_for(port):
    for _ in range(3000):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)


def main():
    parts = {part.__name__: part for part in (http, page, files, gallery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", action="append", help="a gallery file to take pictures of")
    parser.add_argument("--out", type=Path, help="the folder for the pictures")
    options, port = parser.parse_args(), free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder) / "lab.db", http_port=port) as server,
        server.connect() as lab,
    ):
        wait_for(port)
        for name in options.parts or parts:
            parts[name](lab, port, options)


if __name__ == "__main__":
    main()
