"""Published tables, with the experiment files in tests/cases/real."""

import math

import pytest

from support import case_text, real_data
from tiebreak_server.adaptive.engine import State
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.tables import read_observations


@pytest.mark.parametrize(
    ("name", "rows", "leaders"),
    [
        ("puromycin", slice(None), {"shifts_vm", "shifts_both"}),
        ("focus_degradation", slice(30, 38), {"biphasic"}),
        ("alpha_pinene", slice(None), {"reversible_dimer"}),
        # Only the first Rabi periods, on which the models agree: the whole table is slow.
        ("nv_rabi_ramsey", slice(20), {"single_line", "triplet", "split_triplet"}),
    ],
)
def test_two_seeds_agree_within_three_standard_errors(name, rows, leaders):
    experiment, table = Experiment(case_text(name, "real")), real_data(f"{name}.csv")
    observations = read_observations(table.read_bytes(), table.name, experiment)[rows]
    one, two = (
        State.start(experiment, s).observe_table(observations)[0].standing() for s in (1, 2)
    )

    assert {model for model, p in one.probabilities.items() if p > 0.2} == leaders
    for model, log_evidence in one.log_evidence.items():
        error = math.hypot(one.log_evidence_error[model], two.log_evidence_error[model])
        assert abs(log_evidence - two.log_evidence[model]) < 3 * error < 0.2
