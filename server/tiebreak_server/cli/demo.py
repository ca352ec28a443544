"""demo: a whole experiment against a simulated instrument, over real gRPC."""

import math
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from tiebreak_server.cli.common import say

if TYPE_CHECKING:
    from tiebreak import Session, Step


def measure(noise: random.Random, time: float, temperature: float) -> float:
    """Return the share of a reactant that remains. Its reaction is of the second order."""
    rate = math.exp(-3.53235 - 5000 * (1 / temperature - 1 / 525))
    return round(noise.gauss(1 / (1 + rate * time), 0.05), 3)


def demo(
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seeds the whole run.")] = 1,
) -> None:
    """Run a whole experiment against a simulated instrument, over real gRPC."""
    say("Starting a server on this machine.")
    import structlog

    import tiebreak
    from tiebreak_server import examples
    from tiebreak_server.api.access import Access
    from tiebreak_server.api.server import running

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with (
        tempfile.TemporaryDirectory() as folder,
        running(str(Path(folder) / "demo.db"), Access(), port=0) as (_, address),
        tiebreak.connect(address) as lab,
    ):
        session = lab.open("demo", examples.text("kinetics"), seed=seed)
        print(f"\nWhat is the order of this reaction? The server at {address} chooses each run.\n")
        step = _run(session, random.Random(seed))
    print(f"\nStopped after {step.observations} runs ({step.reason}). {step.message}")
    print("The simulated reaction was of the second order.")


def _run(session: "Session", noise: random.Random) -> "Step":
    step = session.suggest()
    models = "".join(f"{model:<19}" for model in step.probabilities)
    print(f"run   time  temperature  remaining   {models}".rstrip())
    while not step.done:
        minutes, kelvin = (cast(float, step.design[name]) for name in ("time", "temperature"))
        remaining = measure(noise, minutes, kelvin)
        purpose = "  testing the leader" * step.confirming
        step = session.observe(step.design, {"remaining": remaining})
        bars = "".join(f"{p:5.3f} {'#' * round(10 * p):<13}" for p in step.probabilities.values())
        run = f"{step.recorded:3} {minutes:6g} {kelvin:12g} {remaining:10.3f}"
        print(f"{run}   {bars}{purpose}".rstrip())
        if sys.stdout.isatty():
            # Slow enough to watch.
            time.sleep(0.15)
    return step
