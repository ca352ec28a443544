"""One trial step, on symbols, of Dormand-Prince 5(4) and of the Rosenbrock method Rodas5P.

The first is in Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, II.5. The
second is Steinebach's (2023) method of the form in Hairer and Wanner's volume II, IV.7.
"""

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


_RODAS_DIAGONAL = 0.21193756319429014
_RODAS_TIMES = (0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664,
                1, 1, 1)  # fmt: skip
_RODAS_DRIFTS = (_RODAS_DIAGONAL, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
                 2.325825639765069, 0, 0, 0)  # fmt: skip
_RODAS_LAST = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
               0.030198172008377946, 1, 1, 1)  # fmt: skip
_RODAS_STAGES = (
    (),
    (3,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    *(_RODAS_LAST[:count] for count in (5, 6, 7)),
)
_RODAS_FEEDBACK = (
    (),
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627),
)  # fmt: skip
_H1, _H2, _H3 = np.array([
    (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
    (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
    (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
])  # fmt: skip
_RODAS_DENSE = (_RODAS_LAST, _H1, _H2 + _H3, -_H3)


def rodas(field: Field, length: Symbol) -> Trial:
    """Take an L-stable Rosenbrock step of order 5, with an error estimate of order 4."""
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
        for share in (_RODAS_TIMES[2], 1)
    )
    return [
        0.0 if is_zero(own) else where(abs(own) <= 10 * (abs(b - a) + abs(c - a)), own, c - a)
        for own, a, b, c in zip(drift, slopes, middle, end, strict=True)
    ]
