"""Mend results that are ordinary numbers, though the terms behind them overflow or vanish.

exp(z) / (1 + exp(z)) and x^n / (k^n + x^n) come out as inf / inf or 0 / 0 over much of a vague
prior. To call that undefined would take evidence from a model for the way that it is written.
"""

from typing import TYPE_CHECKING

import numpy as np

from tiebreak_server.modeling import precise
from tiebreak_server.modeling.arrays import Array

if TYPE_CHECKING:
    from tiebreak_server.modeling.program import Instruction, Program

_ARITHMETIC = {"+", "-", "*", "/", "negative", "square", "^", "pow"}


def at_risk(program: "Program") -> set[int]:
    """Return the slots of ratios of exponentials, and of logarithms of their sums."""
    steep: dict[int, str] = {}
    found = set()
    for function, _, operands, target in program.instructions:
        ratio = function == "/" and all(operand in steep for operand in operands)
        power = function in ("^", "pow") and program.slots[operands[1]] is None
        inherited = function in _ARITHMETIC and steep.keys() & operands
        if ratio or (function in ("log", "ln") and steep.get(operands[0]) == "+"):
            found.add(target)
        elif power or inherited or function in ("exp", "expm1"):
            steep[target] = function
    return found


def mended(program: "Program", step: "Instruction", *arrays: Array) -> Array:
    """Apply `step` to its operands, which are followed in `arrays` by all the program's inputs."""
    operands, inputs = arrays[: len(step.operands)], arrays[len(step.operands) :]
    result = step.apply(*operands)
    if np.isfinite(result.sum() + operands[-1].sum()):
        return result
    result, lost = np.array(result), ~np.isfinite(result + operands[-1])
    values = {name: _where(lost, x) for name, x in zip(program.inputs, inputs, strict=True)}
    if step.function == "/":
        sign, size = precise.evaluate(program, values, step.target).total()
        found = sign * np.exp(size)
    else:
        sign, size = precise.evaluate(program, values, step.operands[0]).total()
        found = np.where(sign < 0, np.nan, size)
    result[lost] = np.where(np.isnan(found), result[lost], found)
    return result


def _where(lost: Array, x: Array) -> Array:
    """An input that varies along other axes plays no part in the result, so any value will do."""
    within = np.broadcast_shapes(np.shape(x), lost.shape) == lost.shape
    return np.broadcast_to(x if within else np.ravel(x)[0], lost.shape)[lost]
