"""What an experiment file may say that static designs cannot take into account."""

from tiebreak_server.modeling.composite import Mixture
from tiebreak_server.modeling.distribution import Distribution
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.model import Model, Prediction
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static.divergence import varies


def check_features(experiment: Experiment) -> None:
    if experiment.space.events:
        raise problem(
            experiment.space.events[0].place,
            "probability(...) follows the posterior, so a static design cannot keep to it. State "
            "the safe region in the design variables, or use a session.",
        )
    for model in experiment.models:
        if model.state:
            raise problem(
                f"{model.place}.state",
                "with state, a reading depends on those before it, but a static design says only "
                "how often to make each run. Use a session, or leave out state.",
            )
        for name, parents in model.parents.items():
            raise problem(
                f"{model.place}.responses.{name}",
                f"depends on the response {parents[0]}, which static designs do not allow for. "
                f"Design for {parents[0]} alone, or use a session.",
            )
        for name in (n for pair in model.correlated for n in pair if n in experiment.readings):
            raise problem(
                f"readings.{name}",
                f"a static design cannot allow for both limits and a correlation of {name}. "
                "Leave one of them out.",
            )


def check_support(model: Model, variants: Prediction, remedy: str = "") -> None:
    """Refuse a model whose possible outcomes differ between `variants` of its parameters."""
    for name, distribution in variants.responses.items():
        if moving := _moving(distribution):
            raise problem(
                f"{model.place}.responses.{name}",
                f"the outcomes that this {moving} allows depend on fitted parameters, so the "
                "criterion jumps and no design can be certified. Fix its limits, or use a family "
                f"without moving limits{remedy}.",
            )


def _moving(distribution: Distribution) -> str:
    if isinstance(distribution, Mixture):
        return max(_moving(part) for _, part in distribution.parts())
    return distribution.name if any(map(varies, distribution.support())) else ""
