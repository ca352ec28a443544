"""Differential equations, integrated for all particles at once. Start at `solver.Solver.solve`.

`equations` turns the rates into symbols (`terms`, `calculus`). `control` runs one step of a method
(`methods`) on them, and `assembly` lays the record out for `machine` to interpret.
"""

from tiebreak_server.modeling.ode.dynamics import Dynamics

__all__ = ["Dynamics"]
