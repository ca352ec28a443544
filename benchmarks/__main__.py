"""`make bench`: the table of features, then the peers and the floor, in one run.

With --quick, every benchmark runs briefly, which shows only that it works.
"""

import argparse
import subprocess
import sys

MAIN = [["features"], ["peers"], ["service", "latency"]]
OTHERS = [
    "accuracy",
    "hard",
    "vague",
    "behaviour",
    "ode_speed",
    "ode_loop",
    "static_accuracy",
    "static_speed",
    "static_corners",
    "studies",
    "page",
    "long_calls",
    "verdicts",
    "suggestions",
    "runs",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true")
quick = parser.parse_args().quick
for name, *parts in MAIN + [[name] for name in OTHERS if quick]:
    print(f"\n== {name}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *parts, *["--quick"] * quick]
    subprocess.run(command, check=True)
