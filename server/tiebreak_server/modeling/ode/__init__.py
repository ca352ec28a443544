"""Differential equations, integrated for all particles at once."""

from tiebreak_server.modeling.ode.dynamics import Dynamics

__all__ = ["Dynamics"]
