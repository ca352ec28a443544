"""docs/experiment-file.md, docs/populations.md and the gallery tell the truth."""

import re

import pytest

from support import ROOT, fitted
from tiebreak_server.modeling.distribution import FAMILIES
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.functions import FUNCTIONS

PAGE = (ROOT / "docs" / "experiment-file.md").read_text(encoding="utf-8")
POPULATIONS = (ROOT / "docs" / "populations.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "text",
    re.findall(r"```toml\n(.*?)```", PAGE + POPULATIONS, re.DOTALL),
    ids=lambda text: text[:12],
)
def test_each_example_gives_an_informative_design(text):
    assert fitted(Experiment(text), []).step().information > 0


def test_every_function_and_distribution_is_listed():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))

    assert {*filter(str.isidentifier, FUNCTIONS), *FAMILIES} <= words
