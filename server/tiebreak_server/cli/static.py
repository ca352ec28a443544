"""`tiebreak static`: a design that fixes every run in advance."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiebreak.errors import InvalidArgument
from tiebreak.results import Plan, Point, Progress, StandardError, StaticDesign, describe, in_full
from tiebreak_server.cli import common

if TYPE_CHECKING:
    from tiebreak_server.modeling.experiment import Experiment

RunsOption = Annotated[
    int | None,
    typer.Option("--runs", min=1, metavar="N", help="Round to N runs, and write a run sheet."),
]
SheetOption = Annotated[
    Path | None,
    typer.Option(
        "--sheet",
        metavar="FILE",
        help="A new CSV file for the run sheet. Default: SPEC-runs.csv here; none with --json.",
    ),
]
EvaluateOption = Annotated[
    Path | None,
    typer.Option(
        "--evaluate",
        metavar="FILE",
        help="Score this design: a table with a row for each run, or with weight or runs.",
    ),
]
TargetOption = Annotated[float, typer.Option("--target", help="The efficiency bound to reach.")]
DrawsOption = Annotated[
    int | None,
    typer.Option("--draws", metavar="N", help="Atoms to draw from each prior. Default: 8 to 256."),
]


def static(
    spec: common.SpecArgument,
    runs: RunsOption = None,
    sheet: SheetOption = None,
    wells: common.WellsOption = None,
    evaluate: EvaluateOption = None,
    column: common.ColumnOption = None,
    target: TargetOption = 0.999,
    draws: DrawsOption = None,
    seed: common.SeedOption = None,
    report: common.ReportOption = None,
    plugin: common.PluginOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Find the optimal design, for when every run must be fixed in advance."""
    if (sheet or wells) and not runs:
        option = "--sheet" if sheet else "--wells"
        raise InvalidArgument(f"{option}: say how many runs the sheet should hold, with --runs.")
    if sheet:
        common.check_output(sheet)
    experiment = common.read_experiment(spec, plugin)
    from tiebreak_server import static as solver
    from tiebreak_server.static.summary import labelled_sheet

    options: dict[str, Any] = {"seed": seed, "target": target, "runs": runs, "draws": draws}
    made = 0
    if evaluate:
        points, made, options["group_size"] = _read_design(evaluate, experiment, column)
        result = solver.evaluate(experiment, points, progress=_ticker(), **options)
    else:
        result = solver.solve(experiment, progress=_ticker(), **options)
    if as_json:
        common.print_json(result)
    else:
        _print(result, made)
    if result.plan and (sheet or not as_json):
        designs = labelled_sheet(experiment, result.plan)
        common.write_run_sheet(sheet or _unused_name(spec), experiment, designs, wells=wells)
    if report:
        from tiebreak_server.reports.static import static_report

        common.write_report(report, static_report(experiment, result))


def _ticker() -> Callable[[Progress], None]:
    """Return a callback that reports on a long solve every few seconds."""
    due = 2.0

    def tell(progress: Progress) -> None:
        nonlocal due
        if progress.seconds >= due:
            due = progress.seconds + 2
            common.say(
                f"Round {progress.round}: criterion {progress.criterion:.6g}, "
                f"provisional bound {_floored(progress.efficiency_bound)}"
            )

    return tell


def _read_design(
    path: Path, experiment: "Experiment", columns: list[str] | None
) -> tuple[list[Point], int, int | None]:
    """Return a table's points; its runs, unless it has weights; and its runs in each group."""
    from tiebreak_server.static.criterion import grouping
    from tiebreak_server.tables import Column, design_columns, whole_runs

    taken = {*experiment.space.names, *experiment.given, *experiment.responses}
    amounts = [name for name in ("runs", "weight") if name not in taken]
    wanted = [*design_columns(experiment), *(Column(name, required=False) for name in amounts)]
    wanted += [
        Column(name, "text" if given.labelled else "number", required=False)
        for name, given in experiment.given.items()
    ]
    # The other columns of a run sheet, which must not be mistaken for misspellings of these.
    others = {"run", *experiment.responses} - {column.name for column in wanted}
    wanted += [Column(name, "remark", required=False) for name in sorted(others)]
    rows = whole_runs(experiment, common.read_columns(path, wanted, columns))
    amount = next((name for name in amounts if any(name in row.values for row in rows)), None)
    label, points = grouping(experiment), []
    groups: dict[object, Counter[str]] = defaultdict(Counter)
    for row in rows:
        weight = row.values.get(amount) if amount else 1.0
        if not isinstance(weight, float | int) or weight < 0:
            raise InvalidArgument(f"{row.place}: {amount} must be a number, 0 or more.")
        for name, given in experiment.given.items():
            if (
                name != label
                and given.default is not None
                and row.values.get(name, given.default) != given.default
            ):
                raise InvalidArgument(
                    f"{row.place}: {name} differs from its default, at which designs are scored. "
                    "Change the default, or make it a design variable."
                )
        try:
            design = experiment.check_design({n: row.values[n] for n in experiment.space.names})
        except InvalidArgument as error:
            raise InvalidArgument(f"{row.place}: {error}") from None
        points.append(Point(design, weight))
        groups[row.values.get(label or "")].update({describe(design): weight})
    if any(runs != next(iter(groups.values())) for runs in groups.values()):
        raise InvalidArgument(
            f"{path}: every {label} must have the same runs. Score each kind of group by itself."
        )
    total = sum(point.weight for point in points)
    made = 0 if amount == "weight" or total % 1 else int(total)
    # A table without labels lists one group, unless the file says how large a group is.
    sized = None not in groups or not experiment.file.static.group_size
    return points, made, made // len(groups) if made and sized else None


def _unused_name(spec: Path) -> Path:
    names = (f"{spec.stem}-runs{f'-{n}' if n > 1 else ''}.csv" for n in itertools.count(1))
    return next(path for path in map(Path, names) if not path.exists())


def _floored(bound: float) -> str:
    """Round a lower bound down, so that it stays one."""
    return f"{math.floor(bound * 1e5) / 1e5:.3%}"


def _print_points(points: Sequence[Point], plan: Plan | None = None) -> None:
    counts = {describe(each.design): each.runs for each in plan.allocations} if plan else {}
    # The spaces keep these headings apart from design variables of the same names.
    common.print_table(
        [
            {name: in_full(value) for name, value in point.design.items()}
            | {"weight ": f"{point.weight:.4g}"}
            | ({"runs ": str(counts.get(describe(point.design), 0))} if plan else {})
            for point in points
        ]
    )


def _print_errors(errors: Sequence[StandardError], runs: int, scale: float) -> None:
    print(
        f"Standard errors to expect from {runs} runs:"
        if runs
        else "Standard errors, times the square root of the number of runs:"
    )
    uncertain = any(each.low < each.high for each in errors)
    common.print_table(
        [
            {
                "model": e.model,
                "target": e.target,
                "value": e.value,
                "error": f"{scale * e.error:.3g}",
            }
            | (
                {"80% of the prior": f"{scale * e.low:.3g} to {scale * e.high:.3g}"}
                if uncertain
                else {}
            )
            for e in errors
        ]
    )
    print()


def _print(result: StaticDesign, made: int) -> None:
    """`made` is the number of runs in a design that was scored, or 0."""
    plan = result.plan
    if result.optimum:
        print("Your design:")
    _print_points(result.points, plan)
    error = f" +/- {result.sampling_error:.2g}" if result.sampling_error else ""
    unit = "(log determinant of a run's information)" if result.goal == "estimate" else "nats a run"
    print(f"\nCriterion: {result.criterion:.6g}{error} {unit}")
    print(f"Efficiency: at least {_floored(result.efficiency_bound)}")
    if plan:
        print(f"In {len(plan.order)} runs: at least {_floored(plan.efficiency_bound)}")
    print(f"Seed: {result.seed}\n")
    if result.comparisons:
        common.print_table(
            [
                {"truth": c.truth, "rival": c.rival, "divergence": c.divergence}
                | {"share": f"{c.share:.1%}"}
                for c in result.comparisons
            ]
        )
        print()
    if plan and plan.standard_errors:
        _print_errors(plan.standard_errors, len(plan.order), 1)
    elif result.standard_errors and not plan:
        _print_errors(result.standard_errors, made, max(made, 1) ** -0.5)
    if result.optimum:
        print("The optimal design:")
        _print_points(result.optimum)
        print()
    for text in (result.message, *(each.note for each in result.comparisons if each.note)):
        print(common.printable(text))
