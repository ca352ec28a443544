"""Why a model's evidence cannot be trusted, and what its user can do about it."""

import numpy as np

from tiebreak_server.inference.cloud import Cloud, weighted_moments
from tiebreak_server.inference.density import Density
from tiebreak_server.inference.least_squares import Linearised
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.model import Model

UNCONFIRMED = (
    "Its posterior has several peaks, and the best was found only once, so there may be a better "
    "one. Narrow the priors of its rates, periods and positions."
)
TOO_MANY_MODES = (
    "Its posterior has more peaks than could be searched. Narrow the priors of its periods, give "
    "like terms priors that do not overlap, or measure time from the middle of the data."
)
OUT_OF_RANGE = (
    "Some readings are so far from anything that it predicts that its evidence is lost in rounding "
    "error. Check the units, and retract overload codes."
)
# At rounding error, a convergent integrand has fallen by about 30 nats, a divergent one by none.
_FALLEN = 10.0
# A reading that is more sds than this from its prediction is not fitted, however small the sd.
_FITTED = 100.0


def imprecise(model: Model, cloud: Cloud, error: float) -> str:
    """Name the parameters that the data constrain least, since those make the long ridges."""
    _, variance = weighted_moments(cloud.points.scores, cloud.weights)
    loosest = [model.prior.names[k] for k in np.argsort(-variance, kind="stable")[:3]]
    size = f"about {error:.2g}" if error < 1 else "1 or more"
    return (
        f"The sampler could not cover its posterior, so its log evidence may be off by {size}. "
        f"Take more readings, or narrow or fix the parameters that they determine least "
        f"({', '.join(loosest)})."
    )


def exact_fit(density: Density, z: Array) -> str | None:
    """Explain it if the evidence diverges at `z`, where the noise has shrunk to rounding error.

    If n readings are fitted exactly by r parameters, the likelihood integrates over those to
    sd^(r - n). The evidence is infinite unless the prior's mass below sd falls faster than that.
    """
    local = Linearised.at(density, z[None])
    if not (fitted := density.continuous & (abs(local.residual[0]) < _FITTED)).any():
        return None
    log_scale = np.where(fitted, local.log_scale[0], np.inf)
    tightest = int(log_scale.argmin())
    exact = log_scale < log_scale[tightest] + _FALLEN
    slopes = np.linalg.svd(local.location_slope[0][:, exact], compute_uv=False)
    # Finite differences leave noise in the directions that no reading constrains.
    surplus = exact.sum() - np.sum(slopes > 1e-6 * slopes[0])
    # The noise parameter is the one whose prior median would restore the most noise.
    restored = density.residuals(z * (1 - np.eye(density.d))).log_scale[:, tightest]
    k = int(np.nan_to_num(restored, nan=-np.inf).argmax())
    growth = surplus * (restored[k] - log_scale[tightest])
    if not growth > max(z[k] ** 2 / 2 - _FALLEN, 1.0):
        return None
    owners = np.array([name for name, rows in density.exact.items() for _ in rows])
    response, noise = str(owners[tightest]), density.model.prior.names[k]
    readings = np.ravel(density.data.readings[response][1])[density.exact[response]]
    return (
        f"Its evidence is infinite: it fits the readings {response} = "
        f"{_listed(readings[exact[owners == response]])} exactly, and the prior {noise} = "
        f"{density.model.section.parameters[noise]} lets the noise shrink to 0. State the step "
        f"to which the instrument rounds, as `resolution` under [readings.{response}]."
    )


def _listed(readings: Array) -> str:
    values, counts = np.unique(readings, return_counts=True)
    parts = [
        f"{values[k]:.10g}" + (f" ({counts[k]} times)" if counts[k] > 1 else "")
        for k in np.argsort(-counts, kind="stable")[:4]
    ]
    return ", ".join(parts + ["..."] * (len(values) > 4))
