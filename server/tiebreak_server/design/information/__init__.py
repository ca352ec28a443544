"""The mutual information between the next observation and the model, or its parameters."""

from tiebreak_server.design.information.base import COARSE, FINAL, FINE, Information, Resolution
from tiebreak_server.design.information.dispatch import measure, screen

__all__ = ["COARSE", "FINAL", "FINE", "Information", "Resolution", "measure", "screen"]
