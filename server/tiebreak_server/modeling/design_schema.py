"""The keys of [design], [given] and [search]."""

from typing import Annotated, Literal

from pydantic import Field

from tiebreak_server.modeling.sections import Finite, Positive, Section, Source


class VariableSection(Section):
    min: Finite | None = None
    max: Finite | None = None
    points: Annotated[int, Field(ge=1)] | None = None
    step: Positive | None = None
    integer: bool = False
    scale: Literal["linear", "log"] = "linear"
    values: Annotated[list[str | float], Field(min_length=1)] | None = None
    sweep: bool = False
    samples: Annotated[int, Field(ge=1)] | None = None
    gap: Positive | None = None
    pieces: Annotated[int, Field(ge=1)] | None = None


class GivenSection(Section):
    default: Source | None = None
    values: Annotated[list[str], Field(min_length=1)] | None = None


class SearchSection(Section):
    constraints: list[str] = []
    cost: Source | None = None
    max_repeats: Annotated[int, Field(ge=1)] | None = None
