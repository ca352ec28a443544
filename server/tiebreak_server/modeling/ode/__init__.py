"""Differential equations, integrated for all particles at once.

`equations` turns the rates into symbols (`terms`, `calculus`). `control` runs one step of a method
(`methods`) on them, and `assembly` lays the record out for `machine` to interpret. For each call,
`sharing` finds the solves that are needed, and `solver` runs them.
"""

from tiebreak_server.modeling.ode.dynamics import Dynamics

__all__ = ["Dynamics"]
