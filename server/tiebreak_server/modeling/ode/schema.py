"""The keys of a model's `ode` table."""

from tiebreak_server.modeling.sections import Section, Source


class EventSection(Section):
    """At `time`, add to or set states. With `every`, it recurs, `repeats` times in all."""

    time: Source
    add: dict[str, Source] = {}
    set: dict[str, Source] = {}
    every: Source | None = None
    repeats: Source | None = None


class OdeSection(Section):
    time: str
    initial: dict[str, Source]
    rates: dict[str, Source]
    events: list[EventSection] = []
