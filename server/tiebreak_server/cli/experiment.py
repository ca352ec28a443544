"""check and next: answers from an experiment file, with nothing stored."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tiebreak.errors import FailedPrecondition, InvalidArgument
from tiebreak_server.cli import printing
from tiebreak_server.cli.common import (
    ColumnOption,
    GivenOption,
    JsonOption,
    LayoutOption,
    OnlyOption,
    PluginOption,
    ReportOption,
    SeedOption,
    SpecArgument,
    UnitOption,
    pairs,
    print_json,
    read_experiment,
    read_table,
    write_report,
)

if TYPE_CHECKING:
    from tiebreak.results import Design
    from tiebreak_server.adaptive.engine import State
    from tiebreak_server.adaptive.results import Request
    from tiebreak_server.modeling.experiment import Experiment

_SHOWN_DESIGNS = 5


def next_(
    spec: SpecArgument,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The observations so far: CSV, TSV or xlsx.")
    ] = None,
    column: ColumnOption = None,
    only: OnlyOption = None,
    layout: LayoutOption = None,
    unit: UnitOption = None,
    given: GivenOption = None,
    fix: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Hold a design variable.")
    ] = None,
    checks: Annotated[
        bool, typer.Option("--checks", help="Also check each model's fit, and vary the priors.")
    ] = False,
    seed: SeedOption = None,
    report: ReportOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give the model probabilities and the next design, for a table of data."""
    experiment = read_experiment(spec, plugin)
    state, request = _start(experiment, seed), _request(experiment, given, fix)
    if data:
        if rows := read_table(data, experiment, column, only, layout, unit):
            state, entry = state.observe_table(rows)
            if entry.failure:
                raise FailedPrecondition(entry.failure)
    elif column or only or layout or unit:
        raise InvalidArgument(
            "--column, --only, --layout and --unit need a table. Give it with --data."
        )
    step = state.step(request)
    if as_json:
        found = {"fit": state.fit(), "sensitivity": state.sensitivity()} if checks else {}
        print_json(step.as_dict() | found)
    else:
        printing.step(step)
        if experiment.has_targets:
            printing.targets(
                state.posterior(request.given if request else None), experiment.targets
            )
        if checks or (step.done and step.reason != "needs_review"):
            printing.fit(state.fit())
        if checks:
            printing.sensitivity(state.sensitivity())
    _report(report, state, spec, request)


def check(
    spec: SpecArgument,
    given: GivenOption = None,
    seed: SeedOption = None,
    report: ReportOption = None,
    plugin: PluginOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate an experiment file, and show what its priors predict."""
    experiment = read_experiment(spec, plugin)
    from tiebreak_server import static

    static.check(experiment)
    content: dict[str, Any] = {
        "models": [model.name for model in experiment.models],
        "design": experiment.space.names,
        "responses": experiment.responses,
        "remark": _without_priors(experiment),
    }
    if not content["remark"]:
        state, request = _start(experiment, seed), _request(experiment, given, None)
        content |= _prior_predictions(state, request)
        _report(report, state, spec, request)
    elif report:
        raise InvalidArgument(f"There are no predictions to report. {content['remark']}")
    if as_json:
        print_json(content)
    else:
        printing.priors(spec, content)


def _start(experiment: "Experiment", seed: int | None) -> "State":
    from tiebreak_server.adaptive.engine import State

    # No seed is drawn, since nothing would keep it: the same command gives the same answer.
    return State.start(experiment, experiment.file.seed or 0 if seed is None else seed)


def _request(
    experiment: "Experiment", given: list[str] | None, fix: list[str] | None
) -> "Request | None":
    from tiebreak_server.adaptive.results import Request

    labelled = {variable.name for variable in experiment.space.variables if variable.labels}
    labelled |= {name for name, variable in experiment.given.items() if variable.labelled}

    def values(items: list[str] | None, option: str) -> "Design":
        typed = pairs(items, option).items()
        return {name: text if name in labelled else _number(text) for name, text in typed}

    return Request(values(given, "--given"), values(fix, "--fix")) if given or fix else None


def _number(text: str) -> float | str:
    """Text that is no number is left for the experiment to refuse, by the variable's name."""
    try:
        return float(text)
    except ValueError:
        return text


def _report(path: Path | None, state: "State", spec: Path, request: "Request | None") -> None:
    if path:
        from tiebreak_server.reports import state_report

        write_report(path, state_report(state, spec.name, request))


def _without_priors(experiment: "Experiment") -> str:
    """Return why a file serves static designs only, or nothing if it serves sessions too."""
    try:
        experiment.require_priors()
    except InvalidArgument as error:
        return f"It serves static designs only. {error}"
    return ""


def _prior_predictions(state: "State", request: "Request | None") -> dict[str, Any]:
    """Predict along the diagonal of the design space, and at the first suggestion."""
    import numpy as np

    experiment, given = state.experiment, request.given if request else {}
    space, content = experiment.space, {"priors": state.posterior()}
    try:
        encoded = experiment.encode_given(checked := experiment.check_given(given))
    except InvalidArgument:
        if given:
            raise
        needed = [name for name, value in experiment.given.items() if value.default is None]
        return {**content, "remark": f"For predictions, add --given {needed[0]}=VALUE."}
    diagonal = np.linspace(0, np.ones(len(space.coordinates)), _SHOWN_DESIGNS)
    points = np.unique(space.from_unit(diagonal), axis=0)
    step = state.step(request)
    designs = [space.decode(point) for point in points[space.allows(points, encoded)]]
    designs += [] if step.design in designs else [step.design]
    settings = space.point_rows(space.encode(designs))
    rows = np.linspace(0, len(settings) - 1, min(len(settings), 2 * _SHOWN_DESIGNS), dtype=int)
    shown = [(row, space.decode_point(settings[row])) for row in rows.tolist()]
    predictions = [
        {"design": design, "model": model, "response": response}
        | {key: float(values[index]) for key, values in vars(band).items()}
        for model, bands in state.predict(designs, checked).items()
        for response, band in bands.items()
        for index, design in shown
    ]
    first = {"design": step.design, "information": step.information, "message": step.message}
    return {**content, "predictions": predictions, "first": first}
