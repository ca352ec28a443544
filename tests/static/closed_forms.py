"""One-model problems whose optimal designs are known, each with its gradient in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy import special


@dataclass
class Known:
    text: str
    # Returns (parameters, points): the gradient of the mean, over the sd of a reading.
    gradient: Callable
    points: list
    weights: list | None = None
    # The gradients of the targets, (targets, parameters). By default, all the parameters.
    targets: list | None = None

    def covariance(self, points, weights):
        rows = np.array(np.broadcast_arrays(*self.gradient(np.array(points, dtype=float))))
        aims = np.eye(len(rows)) if self.targets is None else np.array(self.targets)
        units = np.linalg.norm(rows, axis=1) + 1e-300
        spread = aims / units @ np.linalg.pinv(rows.T / units * np.sqrt(weights)[:, None])
        return spread @ spread.T

    def log_determinant(self, points, weights):
        return -np.linalg.slogdet(self.covariance(points, weights))[1]

    def judge(self, result):
        """Return the design's efficiency, and the error of its reported criterion."""
        x, w = zip(*((point.design["x"], point.weight) for point in result.points), strict=True)
        even = np.full(len(self.points), 1 / len(self.points))
        own, best = (
            self.log_determinant(x, w),
            self.log_determinant(self.points, self.weights or even),
        )
        return np.exp((own - best) / len(self.covariance(x, w))), result.criterion - own


def local(low, high, response, top="", more="", **atoms):
    listed = ", ".join(f"{name} = [{value}]" for name, value in atoms.items())
    return f"""
        {top}
        design.x = {{ min = {low}, max = {high} }}
        [models.only]
        responses.y = "{response}"
        atoms = {{ {listed} }}
        {more}
    """


def polynomial(degree, top="", **known):
    mean = " + ".join(f"c{i} * x^{i}" for i in range(degree + 1))
    text = local(-1, 1, f"normal({mean}, 1)", top, **{f"c{i}": 0 for i in range(degree + 1)})
    known = {"points": [-1, *legendre.Legendre.basis(degree).deriv().roots(), 1]} | known
    return Known(text, lambda x: [x**i for i in range(degree + 1)], **known)


def emax(top="", **known):
    text = local(
        0,
        150,
        "normal(e0 + rise * x / (ed50 + x), 2)",
        top,
        'define.ed90 = "9 * ed50"',
        e0=1,
        rise=10,
        ed50=25,
    )
    points = [0, 150 * 25 / (150 + 2 * 25), 150]
    return Known(text, lambda x: [0.5, x / (25 + x) / 2, -5 * x / (25 + x) ** 2], points, **known)


def logistic(top="", **known):
    def gradient(x):
        p = special.expit(2 * (x - 1))
        return np.sqrt(p * (1 - p)) * np.array([-2 + 0 * x, x - 1])

    text = local(-5, 5, "bernoulli(expit(slope * (x - middle)))", top, middle=1, slope=2)
    return Known(text, gradient, **known)


def decay(x):
    return [20 * np.exp(-0.4 * x), -60 * x * np.exp(-0.4 * x)]


KNOWN = {
    "emax": emax(),
    "emax_ed90": emax('targets = ["ed90"]', weights=[0.25, 0.5, 0.25], targets=[[0, 0, 9]]),
    "michaelis_menten": Known(
        local(0, 2, "normal(v * x / (k + x), 1)", v=212, k=0.064),
        lambda x: [x / (0.064 + x), -212 * x / (0.064 + x) ** 2],
        [2 * 0.064 / (2 + 2 * 0.064), 2],
    ),
    **{f"degree_{degree}": polynomial(degree) for degree in (1, 2, 3, 5, 8)},
    "cubic_term": polynomial(
        3,
        'targets = ["c3"]',
        points=[-1, -0.5, 0.5, 1],
        weights=[1 / 6, 1 / 3, 1 / 3, 1 / 6],
        targets=[[0, 0, 0, 1]],
    ),
    "two_top_terms": polynomial(
        3,
        'targets = ["c2", "c3"]',
        points=[-1, -(6**-0.5), 6**-0.5, 1],
        weights=[0.2, 0.3, 0.3, 0.2],
        targets=np.eye(4)[2:],
    ),
    "slope_of_a_quadratic": polynomial(2, 'targets = ["c1"]', points=[-1, 1], targets=[[0, 1, 0]]),
    "logistic": logistic(points=[1 - 1.5434 / 2, 1 + 1.5434 / 2]),
    "logistic_slope": logistic(
        'targets = ["slope"]', points=[1 - 2.3994 / 2, 1 + 2.3994 / 2], targets=[[0, 1]]
    ),
    "logistic_middle": logistic('targets = ["middle"]', points=[1], targets=[[1, 0]]),
    "poisson": Known(
        local(0, 10, "poisson(exp(a + b * x))", a=3, b=-0.8),
        lambda x: np.exp(1.5 - 0.4 * x) * np.array([1 + 0 * x, x]),
        [0, 2.5],
    ),
    "decay_as_an_ode": Known(
        local(
            0,
            20,
            "normal(left, 0.05)",
            more='ode = { time = "x", initial.left = "a", rates.left = "-k * left" }',
            a=3,
            k=0.4,
        ),
        decay,
        [0, 2.5],
    ),
    "nanoseconds": Known(
        local(0, 2e-7, "normal(a * exp(-k * x), 5e-14)", a=3e-12, k=4e8),
        lambda x: np.array([[1e12], [1e-9]]) * decay(1e9 * x),
        [0, 2.5e-9],
    ),
    "narrow_line": Known(
        local(6834682000, 6834683000, "normal(exp(-((x - c) / 30)^2 / 2), 1)", c=6834682611),
        lambda x: [(x - 6834682611) / 900 * np.exp(-(((x - 6834682611) / 30) ** 2) / 2)],
        [6834682641],
    ),
}
