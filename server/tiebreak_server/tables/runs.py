"""Designs that are lists, as rows: a row for each point of a run, and a column for each piece."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, cast

from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import brief, problem
from tiebreak_server.modeling.variables import DesignVariable
from tiebreak_server.tables.header import Column
from tiebreak_server.tables.rows import Row

RUN = "run"
# What people write beside single points.
_REMARKS = ("note", "record note", "status")


def design_columns(experiment: Experiment) -> list[Column]:
    space = experiment.space
    return [
        Column(name, "text" if v.labels else "number", of_points=v.name == space.series)
        for v in space.variables
        for name in (_pieces(v.name, v.count) if v.kind == "pieces" else [v.name])
    ]


def _pieces(name: str, count: int) -> list[str]:
    """No variable has a space in its name, so these are free."""
    return [f"{name} {n + 1}" for n in range(count)]


def flat_rows(row: Mapping[str, Any], by_point: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each point. Lists under other names than `by_point` are pieces."""
    lists = {name: value for name, value in row.items() if isinstance(value, list)}
    for point in range(max((len(lists[name]) for name in by_point if name in lists), default=1)):
        flat: dict[str, Any] = {}
        for name, value in row.items():
            if name in lists and name not in by_point:
                flat.update(zip(_pieces(name, len(value)), value, strict=True))
            else:
                flat[name] = value[point] if name in lists else value
        yield flat


def whole_runs(experiment: Experiment, rows: Sequence[Row]) -> list[Row]:
    """Undo `flat_rows`. With no `run` column, the rows that have the same settings are one run."""
    space = experiment.space
    for v in (v for v in space.variables if v.kind == "pieces"):
        for row in rows:
            names = [name for name in _pieces(v.name, v.count) if name in row.values]
            row.values[v.name] = [cast(float, row.values.pop(name)) for name in names]
    if not space.series:
        return list(rows)
    series = next(v for v in space.variables if v.name == space.series)
    settings = [name for name in ("well", *space.names, *experiment.given) if name != series.name]
    labelled = any(RUN in row.values for row in rows)
    runs: dict[object, list[Row]] = {}
    for row in rows:
        if labelled and RUN not in row.values:
            raise problem(row.place, f"the {RUN} is empty. Fill it in for every point.")
        label = row.values[RUN] if labelled else repr([row.values.get(name) for name in settings])
        runs.setdefault((label, row.replicate), []).append(row)
    return [_joined(points, series, experiment) for points in runs.values()]


def _joined(points: list[Row], series: DesignVariable, experiment: Experiment) -> Row:
    first, responses = points[0], experiment.responses
    variables = {*experiment.space.names, *experiment.given, *responses}
    if len(points) > series.count:
        raise problem(
            points[series.count].place,
            f"the run that starts on line {first.line} has {len(points)} rows, but a run has "
            f"{series.count} values of {series.name}. Number the runs in a column called {RUN}.",
        )
    values: dict[str, Any] = {}
    remarks = [name for name in _REMARKS if name not in variables]
    for point in points:
        for name in point.values.keys() - {series.name, *responses, *remarks}:
            if values.setdefault(name, point.values[name]) != point.values[name]:
                raise problem(
                    point.place,
                    f"{name} is {brief(point.values[name])}, but {brief(values[name])} in the same "
                    f"run, which starts on line {first.line}. Give each run a number of its own.",
                )
    for name in remarks:
        if texts := dict.fromkeys(str(p.values[name]) for p in points if name in p.values):
            values[name] = "; ".join(texts)
    full = _completed([point.values for point in points], series)
    for name in (series.name, *responses):
        if any(name in point for point in full):
            values[name] = [point.get(name) for point in full]
    return first._replace(values=values)


def _completed(points: list[dict[str, Any]], series: DesignVariable) -> list[dict[str, Any]]:
    """Add the points that have no row, with no reading: at their levels, or else at the end."""
    settings = [point[series.name] for point in points]
    if series.kind == "sweep" and series.levels is not None:
        slots = (series.to_unit(settings) * series.count).astype(int).tolist()
        if len(placed := dict(zip(slots, points, strict=True))) == len(points):
            levels = enumerate(series.levels.tolist())
            return [placed.get(slot, {series.name: level}) for slot, level in levels]
    return points + [{series.name: settings[-1]}] * (series.count - len(points))
