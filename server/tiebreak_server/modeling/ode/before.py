"""`ode.before`: the equations under which the states settle before a run starts."""

from dataclasses import replace

from tiebreak_server.modeling.formula import Formula, Name, parse
from tiebreak_server.modeling.ode.equations import Equations, stateless
from tiebreak_server.modeling.ode.schema import OdeSection
from tiebreak_server.modeling.problems import problem, unknown
from tiebreak_server.modeling.program import Scope, label_code

# The running time while the user's own time variable stands still. No formula can name it.
_CLOCK = "the time spent settling"


def settling(section: OdeSection, scope: Scope, place: str) -> Equations | None:
    """Return the equations with the values in `before`, and without events."""
    if section.before is None:
        return None
    states, sources = list(section.rates), {section.time: 0.0, **section.before}
    held = {name: _value(name, source, states, scope, place) for name, source in sources.items()}
    clock = _CLOCK
    if held[section.time].tree == Name(section.time):
        clock = section.time
        del held[clock]
    # A variable of labels may take another's value, which formulas otherwise only compare.
    copied = {formula.tree for name, formula in held.items() if name in scope.labels}
    labels = {name: allowed for name, allowed in scope.labels.items() if Name(name) not in copied}
    values = stateless(list(held.values()), replace(scope, labels=labels), states)
    if section.time in values.inputs:
        cause = f"its values hold before the run, so they cannot use {section.time}."
        raise problem(f"{place}.before", cause)
    definitions = {name: formula for name, formula in scope.definitions.items() if name not in held}
    scope = replace(scope, inputs=[*scope.inputs, *held], definitions=definitions)
    section = section.model_copy(update={"time": clock, "events": []})
    return Equations(section, scope, place, (list(held), values))


def _value(name: str, source: str | float, states: list[str], scope: Scope, place: str) -> Formula:
    place, known = f"{place}.before", [*scope.inputs, *scope.definitions]
    if name in states:
        raise problem(
            place, f"{name} is a state. To change it once settled, use an event at time 0."
        )
    if name not in known:
        raise unknown(place, "variable, parameter or definition", name, set(known) - set(states))
    if name not in scope.labels:
        return parse(source, f"{place}.{name}")
    if source in scope.labels and source not in scope.labels[name]:
        return Formula(Name(str(source)), f"{place}.{name}")
    label = str(source).strip("'\"")
    if scope.labels[name] and label not in scope.labels[name]:
        raise unknown(f"{place}.{name}", "label", label, scope.labels[name])
    return Formula(label_code(label), f"{place}.{name}")
