import pkgutil
import re

import pytest

from support import ROOT

METHOD = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
FUNCTIONS = re.findall(r"\| `([\w.]+)` \|$", METHOD, re.MULTILINE)


def test_both_methods_name_their_functions():
    assert {name.split(".")[0] for name in FUNCTIONS} >= {"inference", "design", "static"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_equation_has_a_function_that_states_it(name):
    function = pkgutil.resolve_name(f"tiebreak_server.{name}")

    assert callable(function)
    assert re.search(r"[=<>/]", function.__doc__)
