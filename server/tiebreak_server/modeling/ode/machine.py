"""The compiled loops that run a routine on many solves at once.

Each solve has a lane: one column of a small table of registers that stays in the CPU's cache.
An instruction is a SIMD loop over the lanes, and a lane whose solve ends takes the next solve.
Nothing here depends on the model, so it is compiled once, and a formula is only ever data.
"""

import math
from typing import Any

import numpy as np

from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.compiling import as_bits, as_float, cached_njit, inner_njit
from tiebreak_server.modeling.exponentials import exponential, logarithm
from tiebreak_server.modeling.sines import sine

# Sums are not reordered, so a lane's result does not depend on its place among the others.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_kernel: Any = cached_njit(nogil=True, **_OPTIONS)
_helper: Any = inner_njit(**_OPTIONS, forceinline=True)

# The first registers. A round's outcome is 0 to go on, or one of the three below.
_OUTCOME, _STOP, _HORIZON, TIME = range(4)
ARRIVED, FAILED, STIFF = 1.0, 2.0, 3.0
# Loops run over whole groups of this many lanes.
GROUP = 32

_NAMES = (
    "call", "+", "-", "*", "/", "multiply_add", "affine", "mix2", "mix3", "min", "max",
    "<", "<=", "==", "where", "abs", "sign", "floor", "blend", "grow", "sqrt", "log", "^",
    "sin", "cos", "widen",
)  # fmt: skip
CODES = {name: code for code, name in enumerate(_NAMES)}
(
    _CALL, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _MULTIPLY_ADD, _AFFINE, _MIX2, _MIX3, _MIN, _MAX,
    _LESS, _AT_MOST, _EQUAL, _WHERE, _ABS, _SIGN, _FLOOR, _BLEND, _GROW, _SQRT, _LOG, _POWER,
    _SIN, _COS, _WIDEN,
) = CODES.values()  # fmt: skip


@_helper
def _power(x: float, y: float) -> float:
    size = exponential(y * logarithm(abs(x)))
    sign = 1.0 if np.floor(y / 2) == y / 2 else -1.0 if np.floor(y) == y else math.nan
    return 1.0 if y == 0 else size * sign if x < 0 else size


@_kernel
def execute(code: Array, weights: Array, r: Array, start: int, lanes: int) -> Any:
    """Run instructions from `start`. Return the index of one that needs NumPy, or else -1."""
    every = range(np.uint64((lanes + GROUP - 1) // GROUP * GROUP))
    for index in range(np.uint64(start), np.uint64(len(code))):
        operation, out = code[index, 0], code[index, 1]
        a, b, c = code[index, 2], code[index, 3], code[index, 4]
        u, v, w = weights[index, 0], weights[index, 1], weights[index, 2]
        if operation == _ADD:
            for i in every:
                r[out, i] = r[a, i] + r[b, i]
        elif operation == _SUBTRACT:
            for i in every:
                r[out, i] = r[a, i] - r[b, i]
        elif operation == _MULTIPLY:
            for i in every:
                r[out, i] = r[a, i] * r[b, i]
        elif operation == _DIVIDE:
            for i in every:
                r[out, i] = r[a, i] / r[b, i]
        elif operation == _MULTIPLY_ADD:
            for i in every:
                r[out, i] = r[a, i] * r[b, i] + r[c, i]
        elif operation == _WIDEN:
            for i in every:
                x, y = abs(r[a, i] * r[b, i]), r[c, i]
                r[out, i] = x if (x > y) | (x != x) else y
        elif operation == _AFFINE:
            for i in every:
                r[out, i] = u * r[a, i] + v
        elif operation == _MIX2:
            for i in every:
                r[out, i] = u * r[a, i] + v * r[b, i]
        elif operation == _MIX3:
            for i in every:
                r[out, i] = u * r[a, i] + v * r[b, i] + w * r[c, i]
        elif operation == _MIN:
            for i in every:
                x, y = r[a, i], r[b, i]
                r[out, i] = x if (x < y) | (x != x) else y
        elif operation == _MAX:
            for i in every:
                x, y = r[a, i], r[b, i]
                r[out, i] = x if (x > y) | (x != x) else y
        elif operation == _LESS:
            for i in every:
                r[out, i] = r[a, i] < r[b, i]
        elif operation == _AT_MOST:
            for i in every:
                r[out, i] = r[a, i] <= r[b, i]
        elif operation == _EQUAL:
            for i in every:
                r[out, i] = r[a, i] == r[b, i]
        elif operation == _WHERE:
            for i in every:
                x, y = r[b, i], r[c, i]
                r[out, i] = x if r[a, i] != 0 else y
        elif operation == _ABS:
            for i in every:
                r[out, i] = abs(r[a, i])
        elif operation == _SIGN:
            for i in every:
                x = r[a, i]
                r[out, i] = 1.0 if x > 0 else -1.0 if x < 0 else x
        elif operation == _FLOOR:
            for i in every:
                r[out, i] = np.floor(r[a, i])
        elif operation == _BLEND:
            # The bits of a positive number are nearly linear in its logarithm.
            for i in every:
                low, high = as_bits(r[a, i]), as_bits(r[b, i])
                r[out, i] = as_float(low + ((high - low) >> 4) * np.int64(u))
        elif operation == _GROW:
            for i in every:
                r[out, i] = r[a, i] * exponential(r[b, i] * r[c, i])
        elif operation == _SQRT:
            for i in every:
                r[out, i] = math.sqrt(r[a, i])
        elif operation == _LOG:
            for i in every:
                r[out, i] = logarithm(r[a, i])
        elif operation == _POWER:
            for i in every:
                r[out, i] = _power(r[a, i], r[b, i])
        elif operation == _SIN:
            for i in every:
                r[out, i] = sine(r[a, i], 0.0)
        elif operation == _COS:
            for i in every:
                r[out, i] = sine(r[a, i], 0.5)
        else:
            return np.int64(index)
    return -1


# The places in `progress`, which lets `advance` carry on where it left off.
LANES, STARTED, STEPS, SAMPLES, NEXT = range(5)
# The rows of `seats`: each lane's solve, its column, and its next and past-the-last sample; and
# the list of lanes that need attention.
_SOLVE, _COLUMN, _SAMPLE, _END, _LISTED = range(5)


@_helper
def _list_lanes(r: Array, seats: Array, lanes: int) -> int:
    """List the lanes whose outcome is not 0, without a branch for the CPU to mispredict."""
    count = 0
    for lane in range(np.uint64(lanes)):
        seats[_LISTED, np.uint64(count)] = lane
        count += r[_OUTCOME, lane] != 0
    return count


@_helper
def _deliver(
    r: Array, seats: Array, lane: int, times: Array, rows: Array, read: Array, out: Array
) -> bool:
    """Write the samples that a lane has reached. Return whether it has more to reach."""
    sample, end, column = seats[_SAMPLE, lane], seats[_END, lane], seats[_COLUMN, lane]
    while sample < end and times[sample] <= r[TIME, lane]:
        for k in range(np.uint64(len(read))):
            out[k, rows[sample], column] = r[read[k], lane]
        sample = np.uint32(sample + 1)
    seats[_SAMPLE, lane], r[_STOP, lane] = sample, times[min(sample, np.uint32(end - 1))]
    return sample < end


@_helper
def _seat(r: Array, seats: Array, lane: int, solve: int, columns: int, schedule: Any) -> None:
    firsts, times, _ = schedule
    run = np.uint32(solve // columns)
    sample, end = firsts[run], firsts[run + np.uint32(1)]
    # A solve that another method began has its earlier samples already.
    while times[sample] < r[TIME, lane]:
        sample = np.uint32(sample + 1)
    seats[_SOLVE, lane], seats[_COLUMN, lane] = solve, solve - run * columns
    seats[_SAMPLE, lane], seats[_END, lane] = sample, end
    r[_STOP, lane], r[_HORIZON, lane] = times[sample], times[end - np.uint32(1)]


@_helper
def _load(r: Array, lane: int, first_loaded: int, table: Array, solve: int) -> None:
    for k in range(np.uint64(TIME), np.uint64(first_loaded)):
        r[k, lane] = 0.0
    for k in range(np.uint64(len(table))):
        r[np.uint64(first_loaded) + k, lane] = table[k, solve]


@_helper
def _move(values: Array, rows: int, source: int, target: int) -> None:
    for k in range(np.uint64(rows)):
        values[k, target] = values[k, source]


@_kernel
def advance(
    code: Array,
    weights: Array,
    first_loaded: int,
    r: Array,
    seats: Array,
    progress: Array,
    solves: Array,
    table: Array,
    schedule: tuple[Array, Array, Array],
    read: Array,
    out: Array,
    stiff: Array,
    saved: Array,
    most_steps: int,
) -> int:
    """Take rounds until the solves end or progress[STEPS] passes `most_steps`, and return -1; or
    until an instruction needs NumPy, and return its index.

    table: the loaded inputs, (inputs, runs * columns); `solves` lists the indices to solve.
    schedule: each run's first sample, and the time and the row in `out` of each sample.
    out: gets the `read` states, (read, rows, columns). stiff: marks solves that were given up.
    saved: gets their registers from the time onwards, as a table to carry on from.
    seats: scratch, (5, lanes).
    """
    lanes, started, start, waiting = progress[LANES], progress[STARTED], progress[NEXT], -1
    _, times, rows = schedule
    while progress[STEPS] <= most_steps and (lanes or started < len(solves)):
        if lanes:
            waiting = execute(code, weights, r, start, lanes)
            start = waiting + 1
            if waiting >= 0:
                break
            progress[STEPS] += max(lanes, GROUP)
        else:
            # Every lane is free, as if its solve had just failed.
            lanes = min(r.shape[1], len(solves))
            for free in range(lanes):
                r[_OUTCOME, free] = FAILED
        # Downwards, so that the last lane has been dealt with before it moves into a gap.
        for position in range(_list_lanes(r, seats, lanes) - 1, -1, -1):
            lane = seats[_LISTED, position]
            if r[_OUTCOME, lane] == STIFF:
                stiff[seats[_SOLVE, lane]] = True
                for k in range(np.uint64(len(saved))):
                    saved[k, seats[_SOLVE, lane]] = r[np.uint64(TIME) + k, lane]
            elif r[_OUTCOME, lane] == ARRIVED:
                progress[SAMPLES] += 1
                if _deliver(r, seats, lane, times, rows, read, out):
                    continue
            if started < len(solves):
                solve = solves[np.uint64(started)]
                _load(r, lane, first_loaded, table, solve)
                _seat(r, seats, lane, solve, np.uint32(out.shape[2]), schedule)
                started += 1
            else:
                lanes -= 1
                _move(seats, _LISTED, lanes, lane)
                _move(r, first_loaded + len(table), lanes, lane)
    progress[LANES], progress[STARTED], progress[NEXT] = lanes, started, start
    return waiting
