"""The parts that every page is made of, and their HTML. Templates escape all text."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2

from tiebreak.results import in_full
from tiebreak_server.modeling.caching import immutable
from tiebreak_server.modeling.variables import Value
from tiebreak_server.reports.plotting import Figure

# A point of a run that was not measured.
MISSING = "NA"
_LONGEST_LIST = 12


@immutable(eq=True)
class Bar:
    """A cell that shows a share from 0 to 1."""

    share: float
    colour: str
    text: str


@immutable(eq=True)
class Density:
    """A cell that shows a posterior over its prior. The shapes are SVG points in 100 x 30."""

    posterior: str
    prior: str
    colour: str
    low: str
    high: str
    log: bool


@immutable(eq=True)
class Action:
    """A cell with a button that makes a call about one reading, or one run in progress."""

    call: str
    text: str
    number: int
    subject: str = "reading"


Cell = str | Bar | Density | tuple[Action, ...]


@immutable(eq=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # A CSS class for each row, if any row has one.
    marks: Sequence[str] = ()


@immutable(eq=True)
class Section:
    id: str
    title: str
    caption: str = ""
    figures: Sequence[Figure] = ()
    table: Table | None = None
    # Warnings that the reader must not miss.
    notes: Sequence[str] = ()
    # Paragraphs of running text.
    prose: Sequence[str] = ()


def shortened(value: Value) -> str:
    """Return a value in full, unless it is a list too long to read, such as a sweep."""
    if not isinstance(value, list):
        return in_full(value)
    items = [MISSING if item is None else in_full(item) for item in value]
    if len(items) > _LONGEST_LIST:
        return f"[{items[0]}, …, {items[-1]}] ({len(items):,} values)"
    return f"[{', '.join(items)}]"


def setting(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {shortened(value)}" for name, value in values.items())


def distinct(values: Sequence[Value]) -> list[str]:
    """Round for an axis, but not so far that different values look alike."""
    digits = 4
    while digits < 17 and len({number(value, digits) for value in values}) < len(set(values)):
        digits += 1
    return [number(value, digits) for value in values]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: Value, digits: int = 4) -> str:
    """Round for display, with no exponent below a million."""
    if isinstance(value, str | list):
        return shortened(value)
    return f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"


def rounded(values: Sequence[float], spread: float) -> list[str]:
    """Return the values rounded alike, at the second digit of the spread."""
    if not 0 < spread < math.inf:
        return [number(value) for value in values]
    places = 1 - math.floor(math.log10(spread))
    if -4 < places < 8:
        return [f"{round(value, places) + 0.0:.{max(places, 0)}f}" for value in values]
    ratio = max(1, max(map(abs, values)) / spread)
    return [number(value, min(12, 2 + int(math.log10(ratio)))) for value in values]


def estimate(value: float, error: float) -> str:
    return " ±\u00a0".join(rounded([value, error], error)) if error else number(value)


def probability(value: float) -> str:
    """Never round to a certainty that the data do not give."""
    if value > 0.9999:
        return "> 0.9999"
    if value < 0.0001:
        return "< 0.0001"
    return f"{value:.4f}" if abs(value - 0.5) > 0.49 else f"{value:.3f}"


@cache
def asset(name: str) -> str:
    folder = files("plotly") / "package_data" if "plotly" in name else files(__package__) / "assets"
    return (folder / name).read_text(encoding="utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["asset"] = asset
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_TEMPLATES.filters["kind"] = lambda cell: type(cell).__name__


def render(template: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template).render(context)


def fragment(sections: Sequence[Section | None]) -> str:
    return render("sections.html", sections=sections)


def document(
    title: str,
    verdict: str,
    sections: Sequence[Section | None],
    text: str,
    facts: Mapping[str, object],
) -> str:
    """Return one HTML file that needs no network, with what it takes to reproduce it."""
    facts = {**facts, "Tiebreak version": version("tiebreak")}
    return render(
        "report.html", title=title, verdict=verdict, sections=sections, text=text, facts=facts
    )
