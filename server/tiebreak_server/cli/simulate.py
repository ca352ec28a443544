"""`tiebreak simulate`: rehearse an experiment before running it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiebreak.errors import InvalidArgument
from tiebreak_server.cli import common

if TYPE_CHECKING:
    from tiebreak_server.modeling.experiment import Experiment
    from tiebreak_server.studies import Study

RunsOption = Annotated[int, typer.Option(metavar="N", help="How many experiments to simulate.")]
StepsOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="The most observations a run may add. Default: the file's max_observations, or 100.",
    ),
]
StopOption = Annotated[
    float | None,
    typer.Option(metavar="PROBABILITY", help="Overrides the file's. 1 turns stopping off."),
]
WarmupOption = Annotated[int, typer.Option(metavar="N", help="Random observations to make first.")]
TruthOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The true model. Default: drawn for each run.")
]
TruthFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Take the true model from this file instead.")
]
GroupSizeOption = Annotated[
    int | None, typer.Option(metavar="N", help="Start a new group after every N readings.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A true parameter, or a [given] value."),
]
StrategyOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="information (the default), random, space-filling, static or box-hill. Repeatable.",
    ),
]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", help="Local processes. Default: one for each core.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
]
_INTERRUPTED = 130


def simulate(
    spec: common.SpecArgument,
    runs: RunsOption = 200,
    steps: StepsOption = None,
    stop: StopOption = None,
    warmup: WarmupOption = 0,
    truth: TruthOption = None,
    truth_file: TruthFileOption = None,
    group_size: GroupSizeOption = None,
    values: SetOption = None,
    strategy: StrategyOption = None,
    seed: common.SeedOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    report: common.ReportOption = None,
    plugin: common.PluginOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Find how many observations an experiment will take, and how often it will be right."""
    experiment = common.read_experiment(spec, plugin)
    from tiebreak_server import studies

    stated = common.pairs(values, "--set")
    with _progress_bar(runs) as progress:
        study = studies.simulate(
            experiment,
            runs=runs,
            steps=steps,
            seed=seed,
            stop=stop,
            warmup=warmup,
            truth=truth,
            truth_file=truth_file,
            group_size=group_size,
            values={name: _value(experiment, name, text) for name, text in stated.items()},
            strategies=strategy or "information",
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        common.print_json(study.to_dict())
    else:
        _print(study, experiment.space.has_cost)
    if report:
        from tiebreak_server.reports import study_report

        common.write_report(report, study_report(experiment, study))
    if study.interrupted:
        common.say(f"Interrupted. These results cover the first {study.runs:,} of {runs:,} runs.")
        raise typer.Exit(_INTERRUPTED)


def _value(experiment: "Experiment", name: str, text: str) -> float | str:
    if name in experiment.given and experiment.given[name].labelled:
        return text
    try:
        return float(text)
    except ValueError:
        raise InvalidArgument(f"--set: {name} must be a number, not {text!r}.") from None


@contextmanager
def _progress_bar(runs: int) -> Iterator[Callable[[int], None]]:
    """Draw a bar on a terminal. In a log, write a line every ten seconds."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, told = bar.add_task("Simulating", total=runs), bar.get_time()

        def advance(finished: int) -> None:
            nonlocal told
            bar.update(task, completed=finished)
            if bar.disable and bar.get_time() > told + 10:
                told = bar.get_time()
                common.say(f"Finished {finished:,} of {runs:,} runs.")

        yield advance


def _print(study: "Study", has_cost: bool) -> None:
    means = {"observations": "mean_observations"} | ({"cost": "mean_cost"} if has_cost else {})
    shares = {name: name for name in ("correct", "wrong", "undecided")}
    shares["truth ends ahead"] = "truth_leads"
    rows = []
    for name, summary in study.strategies.items():
        found = vars(summary)
        rows.append(
            {"strategy": name}
            | {k: f"{found[v]:,.2f} +/- {found[v + '_error']:,.2f}" for k, v in means.items()}
            | {k: f"{found[v]:.1%} +/- {found[v + '_error']:.1%}" for k, v in shares.items()}
        )
    common.print_table(rows)
    print()
    common.print_table(
        [
            {"strategy": name, "truth": truth}
            | {f"chose {model}": count for model, count in chosen.items()}
            | {"undecided": summary.undecided_by_truth[truth]}
            for name, summary in study.strategies.items()
            for truth, chosen in summary.confusion.items()
            if study.truth in (None, truth)
        ]
    )
    _print_estimates(study)
    print()
    for name, summary in study.strategies.items():
        if summary.unreliable:
            print(f"Under {name}, {summary.unreliable:,} run(s) ended with unreliable evidence.")
        if reasons := [f"{n} {why}" for why, n in summary.reasons.items() if why != "decided"]:
            print(f"Undecided under {name}: {', '.join(reasons)}.")
    rule = f"stopping at {study.stop:g}" if study.stop < 1 else "with stopping off"
    warmup = f" after {study.warmup:,} random ones" if study.warmup else ""
    print(f"{study.runs:,} runs of at most {study.steps:,} observations{warmup}, {rule}.")
    print(f"An undecided run counts {study.steps:,}. Each +/- is one standard error.")
    print(f"Seed: {study.seed}")


def _print_estimates(study: "Study") -> None:
    if rows := [
        {
            "strategy": name,
            "target": target,
            "bias": f"{own.bias:.3g} +/- {own.bias_error:.2g}",
            "RMSE": f"{own.rmse:.3g}",
            "95% intervals cover": f"{own.coverage:.1%} +/- {own.coverage_error:.1%}",
        }
        for name, summary in study.strategies.items()
        for target, own in summary.estimates.items()
    ]:
        print()
        common.print_table(rows)
