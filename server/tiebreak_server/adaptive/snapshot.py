"""Particles as plain arrays, to save replaying the log. A snapshot is only ever a cache."""

import io
import json
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from tiebreak_server.adaptive.belief import Belief, log_probabilities
from tiebreak_server.adaptive.fit import FitCheck
from tiebreak_server.adaptive.record import Record
from tiebreak_server.inference.posterior import Posterior
from tiebreak_server.modeling import sobol
from tiebreak_server.modeling.arrays import Array
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive.data import Data

# Raise this whenever a change to the numerics would make a replay give other particles.
ENGINE_VERSION = 6
# A plugin may have been corrected since the snapshot. This many particles and prior draws tell.
_PROBES = 128


def _identity(seed: int, record: Record) -> list[int]:
    text = zlib.crc32(record.text.encode(errors="replace"))
    return [ENGINE_VERSION, seed, text, len(record.observations), len(record.exceptions)]


def _probe(posterior: Posterior) -> Array:
    """Return the present log likelihood at some of the particles, and across the prior."""
    cloud, prior = posterior.cloud, posterior.model.prior
    scores = cloud.points.scores[:, cloud.resample(_PROBES) if cloud.alive else slice(0)]
    scores = np.hstack([scores, sobol.normal(len(scores), _PROBES)])
    values = prior.from_normal(scores)
    return posterior.predictive.log_likelihood(values, scores.shape[1], posterior.data)


def dump(belief: Belief, seed: int, record: Record) -> bytes:
    models, particles = zip(*(posterior.saved() for posterior in belief.posteriors), strict=True)
    arrays: dict[str, Any] = {f"model_{m}": rows for m, rows in enumerate(particles)}
    if belief.experiment.plugins:
        arrays["probes"] = np.concatenate([_probe(posterior) for posterior in belief.posteriors])
    header = {
        "identity": _identity(seed, record),
        "entries": record.entries,
        "goal_is_met": belief.goal_is_met,
        "fit": asdict(belief.fit),
        "models": models,
    }
    buffer = io.BytesIO()
    np.savez(buffer, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return buffer.getvalue()


class Snapshot:
    """Reading one checks its checksums, and raises if it is damaged."""

    def __init__(self, content: bytes) -> None:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            self._arrays = dict(archive)
        self._header = json.loads(self._arrays["header"].tobytes())
        self.entries: int = self._header["entries"]

    def belongs_to(self, seed: int, record: Record) -> bool:
        return record.entries == self.entries and self._header["identity"] == _identity(
            seed, record
        )

    def belief(self, experiment: Experiment, seed: int, data: Data) -> Belief | None:
        """Return None if the likelihood is no longer the one that the particles followed."""
        posteriors = [
            Posterior.restored(
                model, seed, data, self._header["models"][m], self._arrays[f"model_{m}"]
            )
            for m, model in enumerate(experiment.models)
        ]
        if experiment.plugins:
            then, now = self._arrays.get("probes", ()), np.concatenate([*map(_probe, posteriors)])
            if len(then) != len(now) or not np.allclose(then, now, 1e-9, 1e-9, equal_nan=True):
                return None
        log_prob, fit = log_probabilities(experiment, posteriors), FitCheck(**self._header["fit"])
        return Belief(experiment, tuple(posteriors), log_prob, self._header["goal_is_met"], fit)
