"""The wording of errors in what users write: the place, the cause and the nearest valid name."""

import difflib
import reprlib
from collections.abc import Iterable

from tiebreak.errors import InvalidArgument

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def brief(value: object) -> str:
    """Quote a user's value, shortened so that an error stays readable and fits a gRPC status."""
    return _BRIEF.repr(value)


def problem(place: str, cause: str) -> InvalidArgument:
    return InvalidArgument(f"{place}: {cause}")


def unknown(place: str, kind: str, name: object, known: Iterable[str]) -> InvalidArgument:
    """Return the error for a name that is not among `known`, with the nearest spelling."""
    choices = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name)[:200].casefold(), choices, n=1, cutoff=0.5)
    if nearest:
        remedy = f"Did you mean {choices[nearest[0]]!r}?"
    elif choices:
        listed = list(choices.values())
        remedy = f"Choose from: {', '.join(listed[:20])}{', ...' if len(listed) > 20 else '.'}"
    else:
        remedy = "There are none to choose from."
    return problem(place, f"unknown {kind} {brief(name)}. {remedy}")
