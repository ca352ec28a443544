"""The keys of an experiment file and the types of their values. docs/experiment-file.md explains
them; the checks that involve more than one key are made by the classes built from these."""

import re
import tomllib
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, ValidationError
from pydantic_core import from_json

from tiebreak.errors import InvalidArgument
from tiebreak_server.modeling import limits
from tiebreak_server.modeling.design_schema import GivenSection, SearchSection, VariableSection
from tiebreak_server.modeling.model_schema import ModelSection, ReadingsSection
from tiebreak_server.modeling.problems import brief, problem, unknown
from tiebreak_server.modeling.sections import Finite, Positive, Section, Weight

# No valid table of a model is nested deeper than this.
_DEEPEST = 8


class StopSection(Section):
    probability: Annotated[Finite, Field(gt=0.5, le=1)] = 0.99
    max_observations: Annotated[int, Field(ge=1)] = 1000
    # The posterior standard deviation to reach, by parameter.
    precision: dict[str, Positive] = {}
    # Whether a winner must survive a test, and whether a surprising reading waits for its repeat.
    confirm: bool = True
    hold: bool = True


class ComparisonSection(Section):
    truth: str
    rival: str
    weight: Weight = 1.0


class StaticSection(Section):
    comparisons: Annotated[list[ComparisonSection], Field(min_length=1)] | None = None
    poisson_mean: Positive | None = None
    # The runs in each group of a population.
    group_size: Annotated[int, Field(ge=1)] | None = None


class ExperimentFile(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    particles: Annotated[int, Field(ge=16)] = 2048
    goal: Literal["discriminate", "estimate", "both"] = "discriminate"
    design: Annotated[dict[str, VariableSection], Field(min_length=1)]
    given: dict[str, GivenSection] = {}
    targets: list[str] = []
    readings: dict[str, ReadingsSection] = {}
    search: SearchSection = SearchSection()
    stop: StopSection = StopSection()
    static: StaticSection = StaticSection()
    models: Annotated[dict[str, ModelSection], Field(min_length=1)]


def read(text: str) -> ExperimentFile:
    """Read an experiment file's text: TOML, or JSON if it starts with a brace."""
    try:
        return ExperimentFile.model_validate(_with_shared(_content(text)))
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and is the more useful to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise in_shared(_explain(dict(first)), text) from None


def _content(text: str) -> dict[str, Any]:
    limits.FILE_SIZE.check(len(text), "The experiment file")
    text = text.removeprefix("\ufeff")
    language = "JSON" if text.lstrip()[:1] == "{" else "TOML"
    try:
        return from_json(text.encode()) if language == "JSON" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = str(error)[:300]
        raise InvalidArgument(f"The experiment file is not valid {language}: {cause}.") from None


def _with_shared(content: dict[str, Any]) -> dict[str, Any]:
    """Move the `shared` table into every model. What a model states itself takes precedence."""
    shared, models = content.pop("shared", {}), content.get("models")
    if not isinstance(shared, dict):
        raise problem("shared", "must be a table with the keys of a model.")
    for key in shared.keys() - ModelSection.model_fields.keys():
        raise unknown("shared", "key", key, ModelSection.model_fields)
    if shared and isinstance(models, dict):
        limits.FILE_SIZE.check(len(str(shared)) * len(models), "shared, once for each model")
        content["models"] = {name: _merged(shared, model) for name, model in models.items()}
    return content


def in_shared(error: InvalidArgument, text: str) -> InvalidArgument:
    """Return an error about a key that a model took from `shared`, placed where it was written."""
    content, (place, _, cause) = _content(text), str(error).partition(": ")
    for name, own in content["models"].items() if isinstance(content.get("models"), dict) else ():
        if place.startswith(start := f"models.{name}."):
            path = place.removeprefix(start)
            if _holds(content.get("shared"), path) and not _holds(own, path):
                return type(error)(f"shared.{path} (in model {name}): {cause}")
    return error


def _holds(table: Any, path: str) -> bool:
    for key in re.split(r"\.|\[", path):
        if not isinstance(table, dict):
            return table is not None
        table = table.get(key)
    return table is not None


def _merged(base: Any, own: Any, depth: int = _DEEPEST) -> Any:
    if not (depth and isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _merged(base.get(key), value, depth - 1) for key, value in own.items()}


def _explain(error: dict[str, Any]) -> InvalidArgument:
    path = [str(part)[:80] for part in error["loc"]]
    if error["type"] == "extra_forbidden":
        place = ".".join(path[:-1]) or "The experiment file"
        keys = (
            _section_at(path[:-1]).model_fields
            if path[1:]
            else [*ExperimentFile.model_fields, "shared"]
        )
        return unknown(place, "key", path[-1], keys)
    if error["type"] == "missing":
        return problem(".".join(path[:-1]) or "The experiment file", f"add the key {path[-1]!r}.")
    wanted = error["msg"].replace("Input should be", "must be").replace("Dictionary", "this table")
    if error["type"] == "string_type" and path[-1] == "str":
        path, wanted = path[:-1], "must be a finite number, or text in quotes"
    elif error["type"] in ("model_type", "dict_type"):
        wanted = "must be a table, as in { key = value }"
    return problem(
        ".".join(path), f"{wanted[0].lower()}{wanted[1:]}; got {_shown(error['input'])}."
    )


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return f"{'a table' if isinstance(value, dict) else 'a list'} of {len(value)} item(s)"
    return str(value).lower() if isinstance(value, bool) else brief(value)


def _section_at(path: list[str]) -> type[Section]:
    kind: Any = ExperimentFile
    for key in path:
        is_section = isinstance(kind, type) and issubclass(kind, Section)
        kind = kind.model_fields[key].annotation if is_section else get_args(kind)[-1]
        # Look through `X | None` and Annotated[X, ...].
        while type(None) in get_args(kind) or hasattr(kind, "__metadata__"):
            kind = get_args(kind)[0]
    return kind
