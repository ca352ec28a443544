import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tiebreak_server.modeling.variables import DesignVariable
from tiebreak_server.reports.sampling import sample

UNIT = DesignVariable("x", 0.0, 1.0)


def sampled(function, most=1200):
    def evaluate(x):
        return function(np.array(x))[None, None, None]

    return sample(evaluate, UNIT, np.linspace(0, 1, 33).tolist(), most)


def worst_miss(function, curve):
    between = np.linspace(0, 1, 50_001)
    return np.abs(np.interp(between, curve.x, curve.y.ravel()) - function(between)).max()


@given(st.floats(0.1, 3000) | st.sampled_from([32, 64, 96, 320]), st.floats(0, 6))
@example(96, 2.59375)
def test_a_wave_is_followed_or_declared_too_fast(cycles, phase):
    def wave(x):
        return np.cos(2 * np.pi * cycles * x + phase)

    curve = sampled(wave)
    assert curve.resolved or cycles > 100
    assert not curve.resolved or worst_miss(wave, curve) < (0.15 if cycles < 70 else 0.4)


@pytest.mark.parametrize("function", [np.exp, lambda x: 0 * x, lambda x: 1.0 * (x > 0.37)])
def test_a_smooth_curve_or_a_jump_takes_few_points(function):
    curve = sampled(function)
    assert curve.resolved
    assert len(curve.x) < 100
