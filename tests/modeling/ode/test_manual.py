import re

import numpy as np
import pytest

from support import ROOT
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.limits import Limit
from tiebreak_server.modeling.ode import limits

PAGE = (ROOT / "docs" / "odes.md").read_text()
FILES = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
# The level at 50 hours from the infusion and from doses at 4.5, 12.5 and 20.5, halved at 48.
DOSED = (250 * np.expm1(0.2) + 100 * np.exp([0.45, 1.25, 2.05]).sum()) * np.exp(-5) / 2


@pytest.mark.parametrize(
    ("index", "values", "expected"),
    [
        (0, {"hours": 1, "dose": 35, "ka": 2, "ke": 1}, [np.log(2 * (np.exp(-1) - np.exp(-2)))]),
        (1, {"hours": 50, "dose": 100, "interval": 8, "ke": 0.1, "lag": 0.5}, [DOSED]),
        (2, {"last": 20, "k": 0.2}, [1 / 2, 1 / 3, 1 / 5]),
        (3, {"minutes": 10 * np.log(1.6 * 1.25), "leak": 0.1}, [4]),
        (4, {"hours": 2, "inducer": 3, "basal": 1, "decay": 0.5}, [8 - 6 / np.e]),
        (4, {"hours": np.inf, "inducer": 3, "basal": 1, "decay": 0.5}, [8]),
    ],
)
def test_the_manuals_files_match_their_closed_forms(index, values, expected):
    model = Experiment(FILES[index]).models[0]
    prediction = model.predict({name: np.float64(value) for name, value in values.items()})

    found = [response.arguments[0] for response in prediction.responses.values()]
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_manual_states_every_limit():
    for limit in vars(limits).values():
        assert not isinstance(limit, Limit) or f"| {limit.name} | {limit.most:,} |" in PAGE
