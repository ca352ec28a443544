"""A whole experiment from a script. Start `tiebreak serve`, then run: python examples/loop.py

Stop either program and start it again: the session goes on from where it was.
"""

import random
import sys
from pathlib import Path

import tiebreak


def measure(lag):
    """Stands in for the instrument: a subject whose memory fades as a power of the lag."""
    return random.random() < 0.9 * (lag + 1) ** -0.4


with tiebreak.connect(sys.argv[1] if len(sys.argv) > 1 else "localhost:50051") as lab:
    session = lab.open("loop-example", Path(__file__).with_name("retention.toml"))
    step = session.suggest()
    while not step.done:
        step = session.observe(step.design, {"recalled": measure(**step.design)})
    print(f"{step.reason}: {step.message}")
