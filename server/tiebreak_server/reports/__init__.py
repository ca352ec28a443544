"""Figures and tables, written once for both the live page and saved reports."""

from tiebreak_server.reports.session import state_report
from tiebreak_server.reports.static import static_report
from tiebreak_server.reports.study import study_report

__all__ = ["state_report", "static_report", "study_report"]
