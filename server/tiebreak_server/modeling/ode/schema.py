"""The keys of a model's `ode` table."""

from tiebreak_server.modeling.sections import Section, Source


class EventSection(Section):
    """Add to or set states, at `time` or whenever the condition `when` becomes true."""

    time: Source | None = None
    every: Source | None = None
    repeats: Source | None = None
    when: Source | None = None
    at_start: bool | None = None
    add: dict[str, Source] = {}
    set: dict[str, Source] = {}


class OdeSection(Section):
    time: str
    initial: dict[str, Source]
    rates: dict[str, Source]
    events: list[EventSection] = []
    before: dict[str, Source] | None = None
