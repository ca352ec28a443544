"""SBML models and PEtab problems, as an experiment file and a table. It needs the extra `sbml`.

`sbml` reads a model as a `Network`. `petab_problem` adds a problem's tables to it, or else `plain`
adds first guesses. Whatever has no exact counterpart is refused by name.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from tiebreak.errors import InvalidArgument
from tiebreak_server.convert.network import Rival
from tiebreak_server.convert.plain import convert_models
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.modeling.problems import problem

GUESSES = "SBML states no priors, noise or range of times. Those here are guesses: edit them."


class Converted(NamedTuple):
    text: str
    # The measurements, by column. An SBML model alone has none.
    rows: list[dict[str, float | str]]


def convert(
    sources: Sequence[Path],
    nominal: bool = False,
    observe: Sequence[str] = (),
    vary: Mapping[str, tuple[float, float]] | None = None,
    until: float | None = None,
) -> Converted:
    """Make each source a rival. A PEtab problem is named by its YAML file or its folder."""
    paths = [_problem_in(source) if source.is_dir() else source for source in sources]
    problems = [path for path in paths if path.suffix.lower() in (".yaml", ".yml")]
    try:
        if not problems:
            rivals = convert_models(paths, nominal, observe, vary or {}, until)
        elif len(problems) < len(paths):
            raise InvalidArgument("Give PEtab problems or SBML models, not both.")
        elif observe or vary or until is not None:
            raise InvalidArgument("--observe, --vary and --until are for SBML models, not PEtab.")
        else:
            # The petab library takes a second to import.
            from tiebreak_server.convert.petab_problem import convert_problem

            rivals = [convert_problem(path, nominal) for path in paths]
    except RecursionError:
        cause = "a definition uses itself, or a formula is nested too deeply."
        raise problem(", ".join(map(str, paths)), cause) from None
    first = rivals[0]
    for path, rival in zip(paths[1:], rivals[1:], strict=True):
        _join(first, rival, f"{path} and {paths[0]}")
    text = _document(first, dict(zip(_names(paths), (r.model for r in rivals), strict=True)))
    text = text if problems else f"# {GUESSES}\n\n{text}"
    # Nothing is written that the other commands would refuse.
    Experiment(text)
    return Converted(text, first.rows)


def _problem_in(folder: Path) -> Path:
    found = [*folder.glob("*.yaml"), *folder.glob("*.yml")]
    if len(found) != 1:
        raise problem(str(folder), f"has {len(found)} YAML files. Name the PEtab problem's own.")
    return found[0]


def _names(paths: Sequence[Path]) -> list[str]:
    """Name the rivals after their files, or else after their folders, or else by number."""
    for names in ([path.stem for path in paths], [path.resolve().parent.name for path in paths]):
        if max(Counter(names).values()) == 1:
            return names
    return [f"{path.stem}_{number}" for number, path in enumerate(paths, 1)]


def _join(first: Rival, other: Rival, place: str) -> None:
    """Add the other's given values to the first's. Rivals must explain the same measurements."""
    if first.design != other.design:
        raise problem(place, "rivals need the same conditions and the same last time.")
    shared = first.given.keys() & other.given.keys()
    own = first.given.keys() ^ other.given.keys()
    tables = [
        [{k: x for k, x in row.items() if k not in own} for row in r.rows] for r in (first, other)
    ]
    if tables[0] != tables[1] or any(first.given[name] != other.given[name] for name in shared):
        raise problem(place, "rivals need the same measurements.")
    first.given |= other.given
    for row, more in zip(first.rows, other.rows, strict=True):
        row |= more


def _document(rival: Rival, models: Mapping[str, Any]) -> str:
    def inline(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        lines = {name: tomlkit.inline_table() for name in tables}
        for name, line in lines.items():
            line.update(tables[name])
        return lines

    content = {"design": inline(rival.design), "given": inline(rival.given), "models": models}
    return tomlkit.dumps({key: table for key, table in content.items() if table})
