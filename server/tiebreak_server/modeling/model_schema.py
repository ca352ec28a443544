"""The keys of a model."""

from typing import Annotated

from pydantic import Field

from tiebreak_server.modeling.ode.schema import OdeSection
from tiebreak_server.modeling.sections import Finite, Positive, Section, Source, Weight


class StateSection(Section):
    initial: Source
    update: Source
    per: str | list[str] = []

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.per,) if isinstance(self.per, str) else tuple(self.per)


class ModelSection(Section):
    probability: Positive | None = None
    parameters: dict[str, Source] = {}
    groups: dict[str, dict[str, str]] = {}
    state: dict[str, StateSection] = {}
    define: dict[str, Source] = {}
    ode: OdeSection | None = None
    responses: Annotated[dict[str, str], Field(min_length=1)]
    correlation: dict[str, dict[str, Source]] = {}
    atoms: dict[str, Annotated[list[Finite], Field(min_length=1)]] = {}
    atom_weights: list[Weight] | None = None
    bounds: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}


class ReadingsSection(Section):
    """What the instrument can report for one response."""

    resolution: Positive | None = None
    below: Finite | None = None
    above: Finite | None = None
