"""What the tables of an experiment file are made of."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
Weight = Annotated[Finite, Field(ge=0)]
Source = str | Finite


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)
