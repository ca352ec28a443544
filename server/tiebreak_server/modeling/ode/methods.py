"""One trial step, on symbols, of Dormand-Prince 5(4) and of the Rosenbrock method RODAS. Both are
from Hairer and Wanner, Solving Ordinary Differential Equations (I, II.5 and II, IV.7)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.ode.calculus import derivatives, finite, per_capita
from tiebreak_server.modeling.ode.linear import Factors
from tiebreak_server.modeling.ode.system import System
from tiebreak_server.modeling.ode.terms import (
    Symbol,
    Vector,
    apply,
    is_zero,
    weighted_sum,
    where,
)

# The rates are read this far (relative to the time) inside the ends of a step, so that a step
# which starts or ends on a jump sees only its own side.
EDGE = 1e-14


def just_after(time: Symbol) -> Symbol:
    return time * (1 + EDGE) + 1e-300


def stage_time(time: Symbol, length: Symbol, share: float) -> Symbol:
    if share == 0:
        return time + EDGE * (time + length)
    return (time + length) * (1 - EDGE) if share == 1 else time + length * share


class Field:
    """The rates in the coordinates of one step.

    A state that is a factor of its own rate moves by its logarithm. It then keeps its sign and
    its relative accuracy however far it decays, and first-order decay takes a single step.
    """

    def __init__(self, system: System) -> None:
        states, rates = system.states, system.rates
        self.time, self.states, self.at = system.time, states, system.at
        relative = [per_capita(rate, state) for rate, state in zip(rates, states, strict=True)]
        self.logarithmic = [slope is not None for slope in relative]
        self.slopes = [a if b is None else b for a, b in zip(rates, relative, strict=True)]

    def moved(self, length: Symbol, direction: Vector) -> list[Symbol]:
        return [
            apply("grow", state, length, slope) if logarithmic else state + length * slope
            for state, slope, logarithmic in zip(
                self.states, direction, self.logarithmic, strict=True
            )
        ]

    @cached_property
    def jacobian(self) -> list[list[Symbol]]:
        """The derivatives of the slopes by each coordinate, and last by time; (columns, rows)."""
        columns = [
            [entry * (state if logarithmic else 1.0) for entry in derivatives(self.slopes, state)]
            for state, logarithmic in zip(self.states, self.logarithmic, strict=True)
        ]
        return [*columns, derivatives(self.slopes, self.time)]


class Trial(NamedTuple):
    states: Vector
    # The dense output: the states at a share of the step.
    between: Callable[[float], Vector]
    # These are in the field's coordinates.
    errors: Vector
    # A second estimate, of order 2.
    coarse_errors: Vector
    first_slopes: Vector
    # A small displacement over the step's length, and the change that it makes to the slopes.
    # Their ratio estimates the step's length times the fastest rate of the system.
    probe: tuple[Vector, Vector] | None = None
    # 0 if rounding has spoilt the step in a way that `errors` may not show.
    sound: Symbol = 1.0


def _combine(weights: Sequence[float], vectors: Sequence[Vector]) -> list[Symbol]:
    return [weighted_sum(weights, components) for components in zip(*vectors, strict=True)]


def _dense_output(
    field: Field, length: Symbol, stages: Sequence[Vector], rows: Sequence[Vector | Array]
) -> Callable[[float], Vector]:
    """At a share s, the stages' weights are s (rows[0] + (1 - s) (rows[1] + s (rows[2] + ...)))."""

    def between(share: float) -> Vector:
        factors = np.cumprod([share, 1 - share] * 2)[: len(rows)]
        return (
            field.moved(length, _combine(list(factors @ rows), stages)) if share else field.states
        )

    return between


_DOPRI_TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_DOPRI_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DOPRI_LAST, (_FIRST_SLOPE, *_, _LAST_SLOPE) = np.array([*_DOPRI_STAGES[-1], 0]), np.eye(7)
_DOPRI_DENSE = (
    _DOPRI_LAST,
    _FIRST_SLOPE - _DOPRI_LAST,
    2 * _DOPRI_LAST - _FIRST_SLOPE - _LAST_SLOPE,
    (-12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
     701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423),
)  # fmt: skip


def dormand_prince(field: Field, length: Symbol) -> Trial:
    """Take an explicit Runge-Kutta step of order 5, with an error estimate of order 4."""
    slopes = [field.at(field.slopes, stage_time(field.time, length, 0), field.states)]
    directions = []
    for share, weights in zip(_DOPRI_TIMES, _DOPRI_STAGES, strict=True):
        directions.append(_combine(weights, slopes))
        states = field.moved(length, directions[-1])
        slopes.append(field.at(field.slopes, stage_time(field.time, length, share), states))
    errors = [length * error for error in _combine(_DOPRI_ERROR, slopes)]
    probe = _combine((-1, 1), directions[-2:]), _combine((-1, 1), slopes[-2:])
    between = _dense_output(field, length, slopes, _DOPRI_DENSE)
    return Trial(states, between, errors, [length * gap for gap in probe[0]], slopes[0], probe)


_RODAS_DIAGONAL = 0.25
_RODAS_TIMES = (0, 0.386, 0.21, 0.63, 1, 1)
_RODAS_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
_RODAS_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1, 1)
_RODAS_STAGES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _RODAS_LAST[:4],
    _RODAS_LAST[:5],
)
_RODAS_FEEDBACK = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054),
)  # fmt: skip
_RODAS_DENSE = (
    _RODAS_LAST,
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
     1.025137723295662, 0),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386,
     -6.594389125716872, 0),
)  # fmt: skip


def rodas(field: Field, length: Symbol) -> Trial:
    """Take an L-stable Rosenbrock step of order 4, with an error estimate of order 3."""
    start = stage_time(field.time, length, 0)
    *columns, drift = (
        [finite(entry) * length for entry in field.at(column, start, field.states)]
        for column in field.jacobian
    )
    factors = Factors(columns, 1 / _RODAS_DIAGONAL)
    first_slopes = slopes = field.at(field.slopes, start, field.states)
    drift = _tamed(field, length, slopes, drift)
    stages: list[Vector] = []
    for share, pull, weights, feedback in zip(
        _RODAS_TIMES, _RODAS_DRIFTS, _RODAS_STAGES, _RODAS_FEEDBACK, strict=True
    ):
        if stages:
            states = field.moved(length, _combine(weights, stages))
            slopes = field.at(field.slopes, stage_time(field.time, length, share), states)
        stages.append(factors.solve(_combine((1, pull, *feedback), [slopes, drift, *stages])))
    states = field.moved(length, _combine(_RODAS_LAST, stages))
    coarse_errors, errors = ([length * error for error in stage] for stage in stages[-2:])
    between = _dense_output(field, length, stages, _RODAS_DENSE)
    return Trial(states, between, errors, coarse_errors, first_slopes, None, factors.sound)


def _tamed(field: Field, length: Symbol, slopes: Vector, drift: Vector) -> list[Symbol]:
    """Replace a drift that the step does not bear out, such as that of sqrt(t) at 0, by a secant.

    The error estimate is blind to a wrong drift.
    """
    middle, end = (
        field.at(field.slopes, stage_time(field.time, length, share), field.states)
        for share in (0.386, 1)
    )
    return [
        0.0 if is_zero(own) else where(abs(own) <= 10 * (abs(b - a) + abs(c - a)), own, c - a)
        for own, a, b, c in zip(drift, slopes, middle, end, strict=True)
    ]
