"""Simulated experiments: how long an experiment will take, and how often it will be right."""

from tiebreak_server.studies.result import Run, Study, Summary
from tiebreak_server.studies.study import simulate

__all__ = ["Run", "Study", "Summary", "simulate"]
