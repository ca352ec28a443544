"""Lay recorded terms out as the machine's instructions, in as few registers as will do."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.ode import machine
from tiebreak_server.modeling.ode.terms import Symbol, Term, ancestors, apply

# About how many additions the slow operations are worth.
_COSTS = {"grow": 5, "log": 5, "^": 20, "sin": 5, "cos": 5, "call": 100}


@immutable(eq=True)
class Routine:
    # One row per instruction: the operation, its target and three operands; and three weights.
    code: Array
    weights: Array
    # The function, operands and target of each instruction that the machine leaves to NumPy.
    calls: Mapping[int, tuple[Callable[..., Array], list[int], int]]
    # What each register holds before the first round.
    contents: Array
    # The register of the first state.
    first_loaded: int
    # The work of one round in one lane, in additions.
    operations: int


def assemble(
    outcome: Term,
    times: Sequence[Term],
    cleared: Sequence[Term],
    loaded: Sequence[Term],
    updates: Mapping[Term, Symbol],
) -> Routine:
    """Return a routine that computes `outcome`, and then gives some inputs their `updates`.

    The inputs take registers in the order given. When a solve starts, the machine sets the two
    `times`, zeroes the `cleared` inputs and fills the `loaded` ones.
    """
    # Updates are made one by one, so one input's new value must be a copy of another's old one.
    updates = {
        old: apply("max", new, new) if new in updates and new is not old else new
        for old, new in updates.items()
    }
    results = [outcome, *updates.values()]
    terms = [term for term in ancestors(results) if term.operation != "input"]
    used = [*(operand for term in terms for operand in term.operands), *results]
    numbers = [x for x in used if not isinstance(x, Term)]
    lasting = dict.fromkeys([outcome, *times, *cleared, *loaded, *numbers])
    registers = _allocate(terms, list(lasting), results)
    rows = [(t.operation, t, t.operands, t.weights) for t in terms]
    rows += [("affine", old, (new,), (1.0, 0.0)) for old, new in updates.items() if old is not new]
    code, weights = np.zeros((len(rows), 5), np.uint32), np.zeros((len(rows), 3))
    calls, operations = {}, 0
    for index, (operation, target, operands, shares) in enumerate(rows):
        sources = [registers[operand] for operand in operands]
        if callable(operation):
            calls[index] = operation, sources, registers[target]
            operation, sources = "call", []
        code[index, : 2 + len(sources)] = machine.CODES[operation], registers[target], *sources
        weights[index, : len(shares)] = shares
        operations += _COSTS.get(operation, 1)
    contents = np.zeros(max(registers.values()) + 1)
    contents[: len(lasting)] = [0.0 if isinstance(x, Term) else x for x in lasting]
    return Routine(code, weights, calls, contents, registers[loaded[0]], operations)


def _allocate(
    terms: Sequence[Term], lasting: Sequence[Symbol], results: Sequence[Symbol]
) -> dict[Symbol, int]:
    registers = {symbol: index for index, symbol in enumerate(lasting)}
    kept = {*lasting, *results}
    last_use = {operand: term for term in terms for operand in term.operands}
    free: list[int] = []
    count = len(lasting)
    for term in terms:
        if term not in registers:
            registers[term] = free.pop() if free else count
            count = max(count, registers[term] + 1)
        # Operands are freed only now: a loop whose target is also a source loses its SIMD.
        free += [
            registers[operand]
            for operand in dict.fromkeys(term.operands)
            if last_use[operand] is term and operand not in kept
        ]
    return registers
