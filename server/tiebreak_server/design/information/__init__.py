"""The mutual information between the next observation and the model, or its parameters."""

from tiebreak_server.design.information.base import (
    COARSE,
    EASY_FINAL,
    FINAL,
    FINE,
    MEDIUM,
    Information,
    Resolution,
)
from tiebreak_server.design.information.dispatch import measure, screen

__all__ = [
    "COARSE",
    "EASY_FINAL",
    "FINAL",
    "FINE",
    "MEDIUM",
    "Information",
    "Resolution",
    "measure",
    "screen",
]
