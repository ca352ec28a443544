"""What all the runs of a study have in common, checked once and sent to every worker."""

import json
from collections.abc import Mapping
from functools import lru_cache

from tiebreak.results import Point
from tiebreak_server.modeling.arrays import Values
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import Plugins
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.variables import Value, finite_number
from tiebreak_server.predictive import predictive_model


@immutable(eq=True)
class Setting:
    # The experiment file, with the study's own [stop].
    text: str
    plugins: Plugins
    seed: int
    steps: int
    warmup: int
    strategies: tuple[str, ...]
    truth: str | None
    # The true parameters that are not drawn, and the given values of every reading.
    parameters: Mapping[str, float]
    given: Mapping[str, Value]
    # A file of true models that the experiment does not list, if there is one.
    truth_text: str | None = None
    # The readings of each group of a population; with None, all come from one group.
    group_size: int | None = None
    # The static design, if a strategy follows it.
    static_points: tuple[Point, ...] = ()

    @property
    def experiment(self) -> Experiment:
        return _compiled(self.text, tuple(self.plugins.items()))

    @property
    def world(self) -> Experiment:
        """The experiment whose models make the readings."""
        return _compiled(self.truth_text or self.text, tuple(self.plugins.items()))

    @property
    def runs_in_group(self) -> int | None:
        """How many readings each group has, if the experiment has groups."""
        return (self.group_size or max(self.steps, 1)) if _grouping(self.experiment) else None

    def given_at(self, reading: int) -> Mapping[str, Value]:
        """Return the given values of a run's reading, counted from 0."""
        if not self.group_size:
            return self.given
        group, given = reading // self.group_size, dict(self.given)
        for name in _grouping(self.experiment) | _grouping(self.world):
            labels = self.experiment.given[name].labels
            given[name] = labels[group % len(labels)] if labels else str(group + 1)
        return given

    @property
    def encoded_given(self) -> Values:
        return self.experiment.encode_given(self.given)


@lru_cache(maxsize=4)
def _compiled(text: str, plugins: tuple) -> Experiment:
    """Each worker compiles a file once, so that its runs share the engine's caches."""
    return Experiment(text, dict(plugins))


def _grouping(experiment: Experiment) -> set[str]:
    names = {name for model in experiment.models for name in predictive_model(model).grouping}
    return names & experiment.given.keys()


def check_world(experiment: Experiment, world: Experiment, group_size: int | None) -> None:
    """Refuse true models that could not answer the experiment's designs."""
    world.require_priors()
    for kind, used, known in (
        ("design variable", world.space.names, experiment.space.names),
        ("given value", world.given, experiment.given),
        ("response", world.responses, experiment.responses),
    ):
        if strange := [name for name in used if name not in known]:
            raise unknown("The truth file", f"{kind} (not in the experiment)", strange[0], known)
    if group_size and not _grouping(experiment) | _grouping(world):
        raise problem("group size", "no model has values that belong to a group.")


def with_stop(experiment: Experiment, probability: float, observations: int) -> str:
    """Return an experiment's file with other stopping rules."""
    content = experiment.file.model_dump(exclude_unset=True)
    stop = {"probability": probability, "max_observations": observations}
    return json.dumps(content | {"stop": content.get("stop", {}) | stop})


def split_values(
    experiment: Experiment, world: Experiment, truth: str | None, values: Mapping[str, Value]
) -> tuple[dict[str, float], dict[str, Value]]:
    """Sort the values that a user has set into true parameters and given values."""
    if truth is not None and truth not in world.file.models:
        raise unknown("truth", "model", truth, world.file.models)
    models = world.models if truth is None else [world.model(truth)]
    free = [name for model in models for name in model.prior.names]
    parameters, given = {}, {}
    for name, value in values.items():
        if name in experiment.given:
            given[name] = value
        elif name in free:
            parameters[name] = finite_number(value, f"The value set for {name}")
        elif any(name in model.fixed for model in models):
            raise problem("set", f"the file fixes {name}. Change it there, or give it a prior.")
        else:
            raise unknown("set", "parameter or given value", name, [*free, *experiment.given])
    # With no label named, all readings come from one group.
    groups = _grouping(experiment) | _grouping(world)
    labels = {name: (*experiment.given[name].labels, "1")[0] for name in groups}
    given = labels | experiment.check_given(given)
    if absent := [name for name in experiment.given if name not in given]:
        cause = f"has no default, so a simulation needs its value: set {absent[0]}=VALUE."
        raise problem(f"given.{absent[0]}", cause)
    return parameters, given
