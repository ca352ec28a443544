"""Simulated studies: the published benchmarks, throughput, and the table in docs/simulate.md.

Run: python -m benchmarks.studies [rate_laws | kinetics | throughput | table]... [--quick]
"""

import argparse
from functools import partial

from tiebreak_server import examples, simulate
from tiebreak_server.studies.strategies import STRATEGIES

TABLE = {"kinetics": 100, "enzyme_inhibition": 100, "dose_response": 100, "retention": 300}


def at_once(name):
    """Return an example that stops at its first winner, as published studies do."""
    return "stop.confirm = false\n" + examples.text(name)


def describe(study):
    for name, s in study.strategies.items():
        print(
            f"  {name}: {s.mean_observations:.2f} +- {s.mean_observations_error:.2f} observations, "
            f"{s.correct:.1%} +- {s.correct_error:.1%} right, {s.wrong:.1%} wrong, "
            f"{s.undecided:.1%} undecided"
        )
    print(f"  {study.runs} runs in {study.seconds:.1f} s")


def rate_laws(run, scale):
    truth = {"truth": "m1", "values": {"k1": 0.1, "k2": 0.01, "k3": 0.1, "k4": 0.01}}
    text = at_once("rate_laws")
    describe(run(text, runs=500 // scale, warmup=5, steps=40, stop=0.999, **truth))


def kinetics(run, scale):
    truth = {"truth": "second", "values": {"a": -3.53235, "b": 5000}}
    text, both = at_once("kinetics"), ["information", "random"]
    study = run(text, runs=400 // scale, steps=100, stop=0.95, strategies=both, **truth)
    describe(study)
    ours, theirs = (summary.mean_observations for summary in study.strategies.values())
    print(f"  information needs {ours / theirs:.2f} of the observations of random")


def throughput(run, scale):
    text = examples.text("retention")
    run(text, runs=1, steps=20, workers=1)
    two, one = (run(text, runs=1000 // scale, steps=100, stop=1, workers=n) for n in (2, 1))
    print(f"  {one.runs} runs of 100 steps: {two.seconds:.1f} s on two workers, starting included")
    print(f"  {one.seconds:.1f} s on one, which is {one.seconds / two.seconds:.2f}x as long")


def table(run, scale):
    for name, steps in TABLE.items():
        runs = max(100 // scale, 2)
        study = run(at_once(name), runs=runs, steps=steps, stop=0.95, strategies=STRATEGIES)
        for strategy, s in study.strategies.items():
            print(
                f"| {name} | {strategy} | {s.mean_observations:.1f} ± "
                f"{s.mean_observations_error:.1f} | {s.correct:.1%} | {s.wrong:.1%} | "
                f"{s.undecided:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate_laws, kinetics, throughput, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["throughput", "kinetics", "rate_laws"])
    parser.add_argument("--quick", action="store_true", help="the same as --fewer 100")
    parser.add_argument("--fewer", type=int, default=1, help="divide the number of runs by this")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    run = partial(simulate, seed=1, workers=options.workers)
    for name in options.parts:
        print(name, flush=True)
        parts[name](run, 100 if options.quick else options.fewer)
