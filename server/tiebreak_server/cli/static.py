"""`tiebreak static`: a design that fixes every run in advance."""

import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiebreak.errors import InvalidArgument
from tiebreak.results import Plan, Point, Progress, StaticDesign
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
    typer.Option("--draws", metavar="N", help="Atoms to draw from each prior. Default: 32 to 256."),
]


def static(
    spec: common.SpecArgument,
    runs: RunsOption = None,
    sheet: SheetOption = None,
    evaluate: EvaluateOption = None,
    column: common.ColumnOption = None,
    target: TargetOption = 0.999,
    draws: DrawsOption = None,
    seed: common.SeedOption = None,
    report: common.ReportOption = None,
    plugin: common.PluginOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Find the BKL_r-optimal design, for when every run must be fixed in advance."""
    if sheet and not runs:
        raise InvalidArgument("--sheet: say how many runs it should hold, with --runs.")
    if sheet and sheet.exists():
        raise InvalidArgument(f"--sheet: {sheet} exists and may hold readings. Name a new file.")
    experiment = common.read_experiment(spec, plugin)
    from tiebreak_server import static as solver

    options: dict[str, Any] = {"seed": seed, "target": target, "runs": runs, "draws": draws}
    if evaluate:
        points = _read_design(evaluate, experiment, common.pairs(column, "--column"))
        result = solver.evaluate(experiment, points, progress=_ticker(), **options)
    else:
        result = solver.solve(experiment, progress=_ticker(), **options)
    if as_json:
        common.print_json(result)
    else:
        _print(result)
    if result.plan and (sheet or not as_json):
        _write_sheet(sheet or _unused_name(spec), experiment, result.plan)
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


def _read_design(path: Path, experiment: "Experiment", columns: Mapping[str, str]) -> list[Point]:
    from tiebreak_server.tables import Column, design_columns, read_rows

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
    rows = read_rows(path.read_bytes(), path.name, wanted, columns)
    amount = next((name for name in amounts if any(name in row.values for row in rows)), None)
    points = []
    for row in rows:
        weight = row.values.get(amount) if amount else 1.0
        if not isinstance(weight, float | int) or weight < 0:
            raise InvalidArgument(f"{row.place}: {amount} must be a number, 0 or more.")
        for name, given in experiment.given.items():
            if given.default is not None and row.values.get(name, given.default) != given.default:
                raise InvalidArgument(
                    f"{row.place}: {name} differs from its default, at which designs are scored. "
                    "Change the default, or make it a design variable."
                )
        try:
            design = experiment.check_design({n: row.values[n] for n in experiment.space.names})
        except InvalidArgument as error:
            raise InvalidArgument(f"{row.place}: {error}") from None
        points.append(Point(design, weight))
    return points


def _unused_name(spec: Path) -> Path:
    names = (f"{spec.stem}-runs{f'-{n}' if n > 1 else ''}.csv" for n in itertools.count(1))
    return next(path for path in map(Path, names) if not path.exists())


def _write_sheet(path: Path, experiment: "Experiment", plan: Plan) -> None:
    """Write a row for each run, with empty columns for the readings."""
    from tiebreak_server.tables import write_csv

    given, blanks = experiment.check_given({}), dict.fromkeys(experiment.responses, "")
    rows = [{"run": n, **design, **given, **blanks} for n, design in enumerate(plan.sheet(), 1)]
    with path.open("x", encoding="utf-8") as file:
        file.write(write_csv(rows))
    common.say(f"Wrote {path}.")


def _floored(bound: float) -> str:
    """Round a lower bound down, so that it stays one."""
    return f"{math.floor(bound * 1e5) / 1e5:.3%}"


def _print(result: StaticDesign) -> None:
    # The spaces keep these headings apart from design variables of the same names.
    rows: list[dict[str, object]] = [
        {**point.design, "weight ": f"{point.weight:.4g}"} for point in result.points
    ]
    if plan := result.plan:
        counts = {tuple(each.design.values()): each.runs for each in plan.allocations}
        for row, point in zip(rows, result.points, strict=True):
            row["runs "] = counts.get(tuple(point.design.values()), 0)
    common.print_table(rows)
    error = f" +/- {result.sampling_error:.2g}" if result.sampling_error else ""
    print(f"\nCriterion: {result.criterion:.6g}{error} nats a run")
    print(f"Efficiency: at least {_floored(result.efficiency_bound)}")
    if plan:
        print(f"In {len(plan.order)} runs: at least {_floored(plan.efficiency_bound)}")
    print(f"Seed: {result.seed}\n")
    common.print_table(
        [
            {"truth": c.truth, "rival": c.rival, "divergence": c.divergence}
            | {"share": f"{c.share:.1%}"}
            for c in result.comparisons
        ]
    )
    print()
    for text in (result.message, *(each.note for each in result.comparisons if each.note)):
        print(common.printable(text))
