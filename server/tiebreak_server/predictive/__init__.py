"""Predictive models: how a model's readings depend on its parameters and on each other."""

from tiebreak_server.modeling.model import Model
from tiebreak_server.predictive.base import PredictiveModel
from tiebreak_server.predictive.carried import CarriedState
from tiebreak_server.predictive.groups import GroupEffects

# The first kind that serves a model is used.
KINDS: tuple[type[PredictiveModel], ...] = (GroupEffects, CarriedState, PredictiveModel)


def predictive_model(model: Model) -> PredictiveModel:
    if PredictiveModel not in model.derived:
        model.derived[PredictiveModel] = next(kind(model) for kind in KINDS if kind.serves(model))
    return model.derived[PredictiveModel]
