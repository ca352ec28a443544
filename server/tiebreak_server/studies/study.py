"""Check a study's options, make its runs and sum them up."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from numbers import Integral

from tiebreak.spec import Spec, spec_text
from tiebreak_server import static
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.variables import Value, finite_number
from tiebreak_server.studies import workers as engines
from tiebreak_server.studies.result import Run, Study, Summary
from tiebreak_server.studies.setting import Setting, check_world, split_values, with_stop
from tiebreak_server.studies.strategies import STRATEGIES

RUNS = Limit("runs in a study", 1_000_000)
STEPS = Limit("steps in a simulated run", 100_000)
WORKERS = Limit("local workers", 1_024)
_USUAL_STEPS = 100


def simulate(
    spec: Spec | Experiment,
    *,
    runs: int = 200,
    steps: int | None = None,
    seed: int | None = None,
    stop: float | None = None,
    warmup: int = 0,
    truth: str | None = None,
    truth_file: Spec | None = None,
    group_size: int | None = None,
    values: Mapping[str, Value] | None = None,
    strategies: str | Iterable[str] = "information",
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Plugins | None = None,
    progress: Callable[[int], None] | None = None,
) -> Study:
    """Rehearse the experiment in `spec`, a path or a dict, `runs` times under each strategy.

    A run makes `warmup` random observations, and then at most `steps` more, until a model's
    probability reaches `stop` (1 turns stopping off). The true model is `truth` and its parameters
    are `values`; what these leave open is drawn from the priors. With a `truth_file`, the true
    model is one of that file's. With a `group_size`, a new group starts after that many readings.
    `progress` gets the number of runs finished. After Ctrl-C, the result covers those runs.
    """
    started = time.perf_counter()
    runs = _whole("runs", runs, 1, RUNS)
    experiment = spec if isinstance(spec, Experiment) else Experiment(spec_text(spec), plugins)
    stop = _probability(experiment, stop)
    setting = _setting(experiment, steps, seed, stop, warmup, strategies)
    setting = _with_truth(setting, truth_file, truth, values or {}, group_size)
    if "static" in setting.strategies:
        # The last 1% of efficiency can take most of a solve, and no study could see it.
        design = static.solve(
            setting.experiment, seed=setting.seed, target=0.99, group_size=setting.runs_in_group
        )
        setting = replace(setting, static_points=tuple(design.points))
    if scheduler is None:
        count = None if workers is None else _whole("workers", workers, 1, WORKERS)
        results = engines.local(setting, runs, count)
    elif workers is None:
        results = engines.cluster(setting, runs, scheduler)
    else:
        raise problem("workers", "counts local processes, so it cannot go with a scheduler.")
    finished = _collect(results, progress)
    outcomes = {name: tuple(run[name] for run in finished) for name in setting.strategies}
    models, truths = tuple(experiment.file.models), tuple(setting.world.file.models)
    return Study(
        strategies={
            name: Summary.of(own, models, setting.steps, truths) for name, own in outcomes.items()
        },
        outcomes=outcomes,
        models=models,
        runs=len(finished),
        interrupted=len(finished) < runs,
        steps=setting.steps,
        warmup=setting.warmup,
        stop=stop,
        truth=truth,
        values={**setting.parameters, **setting.given},
        seed=setting.seed,
        seconds=time.perf_counter() - started,
    )


def _collect(
    results: engines.Results, progress: Callable[[int], None] | None
) -> list[dict[str, Run]]:
    finished = []
    try:
        with closing(results):
            for result in results:
                finished.append(result)
                if progress:
                    progress(len(finished))
    except KeyboardInterrupt:
        if not finished:
            raise
    return finished


def _whole(name: str, value: object, least: int, limit: Limit) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise problem(name, f"must be a whole number, {least} or more, not {brief(value)}.")
    limit.check(int(value), name)
    return int(value)


def _probability(experiment: Experiment, stop: float | None) -> float:
    stop = experiment.file.stop.probability if stop is None else finite_number(stop, "stop")
    if not 0.5 < stop <= 1:
        raise problem("stop", f"must be a probability above 0.5, such as 0.95, not {stop:g}.")
    return stop


def _setting(
    experiment: Experiment,
    steps: int | None,
    seed: int | None,
    stop: float,
    warmup: int,
    strategies: str | Iterable[str],
) -> Setting:
    experiment.require_priors()
    file, warmup = experiment.file, _whole("warmup", warmup, 0, STEPS)
    if steps is None:
        stated = "max_observations" in file.stop.model_fields_set
        steps = max(file.stop.max_observations - warmup, 0) if stated else _USUAL_STEPS
    steps = _whole("steps", steps, 0 if warmup else 1, STEPS)
    if seed is None:
        seed = secrets.randbelow(2**31) if file.seed is None else file.seed
    seed = _whole("seed", seed, 0, Limit("a seed", 2**63 - 1))
    names = tuple(dict.fromkeys([strategies] if isinstance(strategies, str) else strategies))
    for name in names or ("",):
        if name not in STRATEGIES:
            raise unknown("strategy", "strategy", name, STRATEGIES)
    text = with_stop(experiment, stop, warmup + steps)
    return Setting(text, experiment.plugins, seed, steps, warmup, names, None, {}, {})


def _with_truth(
    setting: Setting,
    file: Spec | None,
    truth: str | None,
    values: Mapping[str, Value],
    group_size: int | None,
) -> Setting:
    size = None if group_size is None else _whole("group size", group_size, 1, STEPS)
    experiment, text = setting.experiment, None if file is None else spec_text(file)
    setting = replace(
        setting, truth_text=text, group_size=size or experiment.file.static.group_size
    )
    check_world(experiment, setting.world, size)
    parameters, given = split_values(experiment, setting.world, truth, values)
    return replace(setting, truth=truth, parameters=parameters, given=given)
