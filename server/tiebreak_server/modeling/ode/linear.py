"""Sparse LU factorisation on symbols, for the stiff method."""

from collections.abc import Sequence

from tiebreak_server.modeling.ode.terms import Symbol, Vector, is_zero

# A pivot below this share of the entry that it came from has lost nearly all its digits. That
# happens when rates are about 1e13 times faster than the step.
_CANCELLED = 1e-13


class Factors:
    """The LU factors of diagonal * I - A, given the columns of A, with its zeros left out.

    Every solve shares one order of elimination along the diagonal, which Markowitz's rule chooses
    to keep the factors sparse. So there is no pivoting by size. A poor pivot shows as a large
    error, and the shorter step that follows makes the diagonal dominate.
    """

    def __init__(self, columns: Sequence[Vector], diagonal: float) -> None:
        rows = {
            i: {j: entry for j, entry in enumerate(row) if not is_zero(entry)}
            for i, row in enumerate(zip(*columns, strict=True))
        }
        # For each pivot in turn: its index, its reciprocal, its column of -L and its row of -U.
        self._steps: list[tuple[int, Symbol, dict[int, Symbol], dict[int, Symbol]]] = []
        # Whether every pivot keeps a few digits.
        self.sound: Symbol = 1.0
        while rows:
            k = _sparsest(rows)
            upper = rows.pop(k)
            entry = upper.pop(k, 0.0)
            pivot = diagonal - entry
            if entry != columns[k][k]:
                self.sound *= _CANCELLED * abs(columns[k][k]) < abs(pivot)
            lower = {i: row.pop(k) * (1.0 / pivot) for i, row in rows.items() if k in row}
            for i, share in lower.items():
                for j, other in upper.items():
                    rows[i][j] = share * other + rows[i].get(j, 0.0)
            self._steps.append((k, 1.0 / pivot, lower, upper))

    def solve(self, vector: Vector) -> list[Symbol]:
        x = list(vector)
        for k, _, lower, _ in self._steps:
            for i, share in lower.items():
                x[i] = share * x[k] + x[i]
        for k, reciprocal, _, upper in reversed(self._steps):
            for j, entry in upper.items():
                x[k] = entry * x[j] + x[k]
            x[k] *= reciprocal
        return x


def _sparsest(rows: dict[int, dict[int, Symbol]]) -> int:
    """Return the pivot whose elimination can fill in the fewest entries."""
    below = dict.fromkeys(rows, 0)
    for i, row in rows.items():
        for j in row:
            below[j] += j != i
    return min(rows, key=lambda k: below[k] * (len(rows[k]) - (k in rows[k])))
