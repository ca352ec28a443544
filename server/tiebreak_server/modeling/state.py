"""A model's `state`: values that are carried from each reading to the next."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from tiebreak_server.modeling.formula import parse
from tiebreak_server.modeling.model_schema import StateSection
from tiebreak_server.modeling.problems import problem, unknown

if TYPE_CHECKING:
    from tiebreak_server.modeling.model import Model


class StateRules:
    """Each state's value at a first reading, its update, and the labels that it is kept for."""

    def __init__(
        self,
        sections: Mapping[str, StateSection],
        model: "Model",
        labels: Collection[str],
        design_names: Collection[str],
    ) -> None:
        self.names = tuple(sections)
        self.per = {name: section.labels for name, section in sections.items()}
        places = {name: f"{model.place}.state.{name}" for name in sections}
        starts = [parse(s.initial, f"{places[name]}.initial") for name, s in sections.items()]
        updates = [parse(s.update, f"{places[name]}.update") for name, s in sections.items()]
        self.initial, self.update = model.compile(starts), model.compile(updates)
        for name, start, update in zip(sections, starts, updates, strict=True):
            self._check_labels(model, name, labels, f"{places[name]}.per")
            later = {*design_names, *model.readable, *self.names}
            if early := model.compile([start]).inputs & later:
                cause = f"is set before the first reading, so it cannot use {min(early)}."
                raise problem(start.place, cause)
            if unclear := update.names() & model.families.keys() - set(model.readable):
                cause = f"{min(unclear)} names both a response and something else. Rename one."
                raise problem(update.place, cause)

    def _check_labels(self, model: "Model", name: str, labels: Collection[str], place: str) -> None:
        for label in self.per[name]:
            if label not in labels:
                raise unknown(place, "[given] label", label, labels)
        if model.population and model.population.given not in self.per[name]:
            raise problem(
                place,
                f"must include {model.population.given!r}: a state cannot pass from one group to "
                "another in a model with group effects.",
            )
