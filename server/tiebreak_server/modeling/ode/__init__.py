"""Differential equations, integrated for all particles at once. Start at `solver.Solver.solve`.

`equations` and `before` turn the file into a `system` of symbols (`terms`, `calculus`). `control`
records one round of a solve on them:

- a step of a method (`methods`, `linear`), and its error (`accuracy`);
- the switches in the rates (`switches`), and whether the step passed one (`crossings`) or passed
  a pulse (`intervals`);
- doses and triggers (`events`), and the test of a steady state (`steady`).

`assembly` lays that record out for `machine` to interpret, and `sharing` finds the solves that a
call needs.
"""
