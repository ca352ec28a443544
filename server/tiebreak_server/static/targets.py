"""What a static design for estimation treats as unknown, and what it aims at."""

import numpy as np

from tiebreak_server.modeling.model import Model
from tiebreak_server.modeling.problems import problem
from tiebreak_server.static.rows import Rows
from tiebreak_server.static.sensitivities import Sensitivities


def unknowns(model: Model) -> list[str]:
    """Return the parameters to be estimated. Whole numbers and fixed values count as known."""
    marginals = model.prior.marginals
    return [
        name
        for name in model.parameters
        if (name in model.inputs or model.population)
        and (
            not marginals[name].family.discrete
            if name in marginals
            else name in model.section.atoms
        )
    ]


def chosen_targets(sensitivities: Sensitivities, even: Rows, stated: bool) -> tuple[list[str], str]:
    """Return the targets, and a note on any that are left out.

    In a population, only functions of the typical values are kept.
    """
    model, names = sensitivities.model, sensitivities.names
    targets = [name for name in model.targets if stated or name in names]
    if not model.population:
        return targets, ""
    moves = sensitivities.moves_a_mean(even)
    if not moves[len(names) :].all():
        cause = "a static design needs effects that are continuous and move a response's mean."
        raise problem(f"{model.place}.groups", cause)
    spreads = np.count_nonzero(sensitivities.targets(targets)[1][:, ~moves], axis=(0, 1))
    left = [n for n, s in zip(targets, spreads, strict=True) if s or n in model.group_targets]
    note = f"A static design for a population serves its typical values, and not {', '.join(left)}."
    if len(left) == len(targets):
        raise problem("targets", f"{note} Name such a value, or use a session.")
    return [name for name in targets if name not in left], note if left else ""
