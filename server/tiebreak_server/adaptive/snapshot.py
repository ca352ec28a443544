"""Particles as plain arrays, to save replaying the log. A snapshot is only ever a cache."""

import io
import json
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from tiebreak_server.adaptive.belief import Belief
from tiebreak_server.adaptive.record import Record
from tiebreak_server.adaptive.stopping import FitCheck
from tiebreak_server.design.posterior_predictive import log_probabilities
from tiebreak_server.inference.cloud import Cloud, Points
from tiebreak_server.inference.posterior import Posterior, Upkeep
from tiebreak_server.inference.sampler import Effort
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.predictive.data import Data

# Raise this whenever a change to the numerics would make a replay give other particles.
ENGINE_VERSION = 2


def _identity(seed: int, record: Record) -> list[int]:
    text = zlib.crc32(record.text.encode(errors="replace"))
    return [ENGINE_VERSION, seed, text, len(record.observations), len(record.exceptions)]


def dump(belief: Belief, seed: int, record: Record) -> bytes:
    arrays: dict[str, Any] = {}
    models = []
    for m, posterior in enumerate(belief.posteriors):
        points = posterior.cloud.points
        arrays[f"model_{m}"] = np.vstack(
            [points.log_ratio, posterior.cloud.log_likelihood, points.scores]
        )
        models.append(
            {
                "particles": posterior.particles,
                "upkeep": asdict(posterior.upkeep),
                "undefined": posterior.undefined,
                "inherited_error": points.inherited_error,
            }
        )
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

    def belief(self, experiment: Experiment, seed: int, data: Data) -> Belief:
        posteriors = []
        for m, (model, saved) in enumerate(
            zip(experiment.models, self._header["models"], strict=True)
        ):
            rows = self._arrays[f"model_{m}"]
            cloud = Cloud(Points.at(model, rows[2:], rows[0], saved["inherited_error"]), rows[1])
            upkeep = Upkeep(**saved["upkeep"] | {"effort": Effort(**saved["upkeep"]["effort"])})
            posteriors.append(
                Posterior(model, seed, saved["particles"], data, cloud, upkeep, saved["undefined"])
            )
        log_prob, fit = log_probabilities(experiment, posteriors), FitCheck(**self._header["fit"])
        return Belief(experiment, tuple(posteriors), log_prob, self._header["goal_is_met"], fit)
