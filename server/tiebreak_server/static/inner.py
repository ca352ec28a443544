"""The inner minimisation of BKL_r: one rival's divergence from many atoms, in a batch."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tiebreak.errors import LimitExceeded
from tiebreak_server.modeling.arrays import Array, blocks
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.model import Prediction
from tiebreak_server.static.box import Box
from tiebreak_server.static.comparisons import Atoms, Pair
from tiebreak_server.static.joint import JointDivergence
from tiebreak_server.static.limits import Clock
from tiebreak_server.static.rows import Rows

# Stands for an infinite or undefined divergence, so that a weight of 0 times it is still 0.
CEILING = 1e150
# A weighted sum above this has such a term.
INFINITE = 1e100
# What differential equations cost at one design, relative to a formula.
ODE_WORK = 100


@immutable(eq=True)
class View:
    """What one inner problem needs to know of a list of designs."""

    rows: Rows
    divergence: JointDivergence

    @property
    def size(self) -> int:
        return self.rows.designs

    @property
    def width(self) -> int:
        """Roughly the elements of work for one rival against one atom."""
        return len(self.rows) * sum(part.nodes for part in self.divergence.marginals.values())


class InnerProblem:
    """The comparisons that share a rival, and whose truths have the same families.

    Their atoms are laid end to end, and each has a weight in the criterion.
    """

    def __init__(
        self, pairs: Sequence[Pair], atoms: Sequence[Atoms], groups: int, clock: Clock
    ) -> None:
        self.pairs, self.rival, self.clock = tuple(pairs), pairs[0].rival, clock
        self.box = Box(self.rival, groups)
        # If so, a step of a fit costs far more than the bookkeeping that may save it.
        self.costly = bool(self.rival.dynamics)
        counts = [len(each.weights) for each in atoms]
        ends = np.cumsum(counts).tolist()
        self.spans = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
        self.weights = np.concatenate(
            [pair.weight * each.weights for pair, each in zip(pairs, atoms, strict=True)]
        )
        self.namesakes = np.hstack([self.box.namesakes(a.columns, len(a.weights)) for a in atoms])
        # For each atom, the divergence that cannot be told from 0. The criterion measures it.
        self.floor = np.zeros(ends[-1])
        # The relative step of finite differences, and the finest tolerance of a fit. Both must
        # stand clear of the error in solving differential equations.
        self.step, self.finest = (1e-5, 1e-9) if self.rival.dynamics else (1e-7, 1e-14)

    def residual_curvature(self, theta: Array, loss: Array) -> Array:
        """Return the rough size of the curvature that the Gauss-Newton Hessian leaves out.

        Where rates can swap roles, best fits often lie on the fold at which they are equal. There
        that Hessian is singular, and this is all the curvature that there is.
        """
        if not self.rival.dynamics:
            return np.zeros(theta.shape)
        sizes = np.fmax(abs(theta), self.box.sizes)
        return np.where(sizes > 0, abs(loss) / sizes**2, 0.0)

    def work(self, view: View) -> int:
        """Return roughly the cost of one rival against one atom, in elements of a formula."""
        return view.width + ODE_WORK * len(view.rows) * bool(self.rival.dynamics)

    def view(self, rows: Rows, truths: Sequence[Prediction]) -> View:
        """Prepare for these rows, given each truth's predictions there."""
        truth = truths[0] if len(truths) == 1 else self._joined(truths)
        return View(
            rows, JointDivergence.of(truth, self.rival.families, lambda: self.example(rows))
        )

    def example(self, rows: Rows) -> Prediction:
        """Predict with two variants, to show which arguments depend on the parameters."""
        return self._predict(rows, np.clip([0.5, 1.0], self.box.low, self.box.high)[:, :, None])

    def _joined(self, truths: Sequence[Prediction]) -> Prediction:
        def join(parts: Sequence[Array]) -> Array:
            if all(part.ndim == 0 and part == parts[0] for part in parts):
                return parts[0]
            joined = np.empty((max(len(p) if p.ndim else 1 for p in parts), 1, len(self.weights)))
            for part, span in zip(parts, self.spans, strict=True):
                joined[..., span] = part
            return joined

        responses = {}
        for name, first in truths[0].responses.items():
            responses[name] = first.map(lambda argument: argument)
            columns = zip(*(truth.responses[name].arguments for truth in truths), strict=True)
            responses[name].arguments = tuple(map(join, columns))
        pairs = truths[0].correlations
        return Prediction(responses, {p: join([t.correlations[p] for t in truths]) for p in pairs})

    def _predict(self, rows: Rows, theta: Array) -> Prediction:
        """Predict for parameters of shape (parameters, variants, fits).

        If equations take too much work, do so again without the most extreme fits.
        """
        self.clock.tick()
        shape = theta.shape[1], theta.shape[2]
        flat = theta.reshape(len(theta), shape[0] * shape[1])
        parameters = dict(zip(self.box.names, flat, strict=True))
        for share in (0.75, 0.5, 0.25):
            try:
                return rows.predict(self.rival, parameters, shape)
            except LimitExceeded:
                sizes = np.nan_to_num(abs(np.array(list(parameters.values()), ndmin=2)))
                extremity = (sizes / (np.median(sizes, axis=1, keepdims=True) + 1e-300)).max(axis=0)
                wild = extremity > np.quantile(extremity, share)
                parameters = {name: np.where(wild, np.nan, x) for name, x in parameters.items()}
        return rows.predict(self.rival, parameters, shape)

    def divergences(self, view: View, atoms: Array, theta: Array) -> Array:
        """Return the divergence at each design of each fit from its atom, (designs, fits)."""
        result = np.empty((view.size, len(atoms)))
        for block in blocks(len(atoms), view.width):
            rival = self._predict(view.rows, theta[:, None, block])
            found = view.divergence.atoms(atoms[block])(rival)
            out = result[:, None, block]
            np.fmin(view.rows.total(found, *out.shape[1:]), CEILING, out=out)
        return result

    def table(self, view: View, weights: Array, atoms: Array, theta: Array) -> Array:
        """Return the weighted divergence of every column of `theta` from every one of `atoms`."""
        result = np.empty((theta.shape[1], len(atoms)))
        for some in blocks(len(atoms), 8 * view.width):
            divergence = view.divergence.atoms(atoms[some])
            for block in blocks(len(result), view.width * len(atoms[some]), 65_536):
                found = divergence(self._predict(view.rows, theta[:, block, None]))
                found = view.rows.total(found, *result[block, some].shape)
                result[block, some] = np.einsum("k,kvn->vn", weights, found)
        return np.fmin(result, CEILING)

    def differences(
        self, view: View, weights: Array, atoms: Array, theta: Array, steps: Array
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Move each parameter by its step in turn, for one block of fits at a time.

        Yields the block; the divergences, (designs, 1 + parameters, fits), with the unmoved fit
        first; and the tangents, (designs, parts, parameters, fits).
        """
        count = len(theta)
        moves, shares = _moves(count), weights.repeat(view.rows.each) / view.rows.each
        for block in blocks(len(atoms), view.width * (count + 1), 65_536):
            variants = theta[:, None, block] + moves * steps[:, None, block]
            rival = self._predict(view.rows, variants)
            divergence = view.divergence.atoms(atoms[block])
            size = variants.shape[2]
            found = view.rows.total(divergence(rival), count + 1, size)
            yield block, found, view.rows.stacked(divergence.tangents(rival, shares), count, size)


@cache
def _moves(count: int) -> Array:
    return np.eye(count, count + 1, 1)[:, :, None]
