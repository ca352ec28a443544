"""A Bluesky plan that lets Tiebreak choose each point: python bluesky_plan.py [HOST:PORT]

It runs on ophyd's simulated devices. The plan itself takes any motor and detector.
"""

import sys
from pathlib import Path

import numpy as np
from bluesky import RunEngine
from bluesky import plan_stubs as stubs
from bluesky.preprocessors import run_wrapper, stage_wrapper
from ophyd.sim import SynAxis, SynSignal

import tiebreak


def tiebreak_scan(session, motor, detector):
    """Measure until the session is done. The devices' names are those in the experiment file."""

    def points():
        step = session.suggest()
        while not step.done:
            yield from stubs.checkpoint()
            yield from stubs.mv(motor, step.design[motor.name])
            reading = yield from stubs.trigger_and_read([motor, detector])
            # Report where the motor really went, which need not be where it was sent.
            design = {motor.name: reading[motor.name]["value"]}
            step = session.observe(design, {detector.name: reading[detector.name]["value"]})

    run = run_wrapper(points(), md={"tiebreak_session": session.name})
    return (yield from stage_wrapper(run, [motor, detector]))


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    stage = SynAxis(name="position")

    def lorentzian_line():
        return rng.normal(1 / (1 + ((stage.position - 0.4) / 1.2) ** 2), 0.02)

    with tiebreak.connect(sys.argv[1] if len(sys.argv) > 1 else "localhost:50051") as lab:
        session = lab.open("peak-bluesky", Path(__file__).parent / "peak.toml")
        RunEngine()(tiebreak_scan(session, stage, SynSignal(lorentzian_line, name="intensity")))
        step = session.suggest()
        print(f"{step.reason}: {step.message}")
