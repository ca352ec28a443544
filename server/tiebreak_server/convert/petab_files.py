"""Read and validate a PEtab version 1 problem, as plain tables and formulas."""

import logging.handlers
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import petab.v1 as petab
import sympy
from petab.v1.math import sympify_petab

from tiebreak_server.convert.formulas import UNDEFINED, call, elementary, fold, piecewise
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.formula import Node
from tiebreak_server.modeling.problems import problem

# A table's row, without its empty cells.
Row = dict[str, Any]
_FOLDS = {"Add": "+", "Mul": "*", "And": "and", "Or": "or", "Min": "min", "Max": "max"}


@immutable(eq=True)
class Tables:
    document: Any
    # These three are keyed by their ids.
    parameters: dict[str, Row]
    conditions: dict[str, Row]
    observables: dict[str, Row]
    measurements: list[Row]


def load(path: Path) -> Tables:
    path.stat()
    log, errors = logging.getLogger("petab"), logging.handlers.BufferingHandler(10**6)
    log.addHandler(errors)
    try:
        with warnings.catch_warnings(action="ignore"):
            source = _read(path)
            invalid = petab.lint_problem(source)
    # The library lets through whatever pandas, YAML and its own checks raise.
    except Exception as error:
        raise problem(str(path), f"cannot be read as a PEtab problem: {str(error)[:500]}") from None
    finally:
        log.removeHandler(errors)
    if invalid:
        first = next(r.getMessage() for r in errors.buffer if r.levelno >= logging.ERROR)
        raise problem(str(path), f"is not valid PEtab: {' '.join(first.split())[:500]}")
    keyed = (source.parameter_df, source.condition_df, source.observable_df)
    parameters, conditions, observables = (dict(zip(t.index, _rows(t), strict=True)) for t in keyed)
    measurements = _rows(source.measurement_df)
    return Tables(source.model.sbml_document, parameters, conditions, observables, measurements)


def _read(path: Path) -> Any:
    config = petab.load_yaml(path)
    if not isinstance(config, dict) or "format_version" not in config:
        raise ValueError("it has no format_version.")
    if str(config["format_version"]).split(".")[0] != "1":
        raise ValueError(f"version {config['format_version']} cannot be converted, only version 1.")
    if config.get("extensions"):
        raise ValueError(f"the extension {next(iter(config['extensions']))} cannot be converted.")
    for part in config.get("problems", []):
        part.pop("visualization_files", None)
    source = petab.Problem.from_yaml(config, base_path=str(path.parent))
    for part in ("model", "parameter_df", "condition_df", "observable_df", "measurement_df"):
        if getattr(source, part) is None:
            raise ValueError(f"it names no {part.removesuffix('_df')} file.")
    return source


def _rows(table: Any) -> list[Row]:
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return [{k: x for k, x in zip(table.columns, row, strict=True) if x != ""} for row in cells]


def cell(value: Any) -> float | str:
    """Return a cell's number, or else the id that it holds."""
    try:
        return float(value)
    except ValueError:
        return value.strip()


def formula(text: Any, symbol: Callable[[str], Node], place: str) -> Node:
    def convert(x: Any) -> Node:
        if x.is_Symbol:
            return symbol(x.name)
        if x.is_Atom:
            return float(bool(x)) if x.is_Boolean else float(x)
        if x.is_Piecewise:
            pieces = [(convert(value), convert(test)) for value, test in x.args]
            otherwise = pieces.pop()[0] if pieces[-1][1] == 1 else UNDEFINED
            return piecewise(pieces, otherwise)
        if x.is_Mul and x.could_extract_minus_sign():
            return call("negative", convert(-x))
        if (x.is_Mul or x.is_Pow) and (ratio := sympy.fraction(x))[1] != 1:
            return call("/", *map(convert, ratio))
        name, parts = type(x).__name__, [convert(argument) for argument in x.args]
        if name in _FOLDS:
            return fold(_FOLDS[name], parts, 0.0)
        if x.is_Relational or name in ("Pow", "Not"):
            return call(x.rel_op if x.is_Relational else "^" if x.is_Pow else "not", *parts)
        if len(parts) != 1 or (node := elementary(name.lower(), parts[0])) is None:
            raise problem(place, f"the function {name} cannot be converted.")
        return node

    return number if isinstance(number := cell(text), float) else convert(sympify_petab(text))
