import numpy as np
import pytest
from scipy.stats import qmc

from tiebreak_server.modeling import sobol


@pytest.mark.parametrize(
    ("dimensions", "size"), [(1, 1), (2, 2**18), (7, 100), (16, 4096), (17, 64)]
)
def test_points_have_the_strata_of_a_sobol_net(dimensions, size):
    points, whole = sobol.uniform(dimensions, size), 1 << size.bit_length() - 1
    strata = np.sort((points[:, :whole] * whole).astype(int), axis=1)

    assert points.shape == (dimensions, size)
    assert (strata == np.arange(whole)).all()


@pytest.mark.parametrize("dimensions", range(1, 17))
def test_the_table_gives_the_points_that_scipy_does(dimensions):
    theirs = qmc.Sobol(dimensions, bits=30, rng=dimensions).random(2048).T

    assert sobol.uniform(dimensions, 2048) == pytest.approx(theirs, abs=2**-30)
