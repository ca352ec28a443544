"""Numbers as they are written around the world. One that can be read two ways is refused."""

import re
from collections.abc import Iterable
from functools import cached_property

from tiebreak_server.modeling.problems import brief

TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# How R, NONMEM, SAS, NumPy and databases write a reading that was not made.
MISSING = {"", "na", "n/a", "nan", "null", "."}
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
# Stands in a workbook's cell for a formula that has no value yet.
UNCALCULATED = "#UNCALCULATED!"
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
# 0:00:22, with any days as Python and pandas write them, or 0:22.5. But 0:22 could be minutes.
CLOCK = re.compile(
    r"(?!\d+:\d+$)(?:(\d{1,6}) days?,? )?(?:(\d{1,6}):)?(\d{1,6}):([0-5]\d(?:[.,]\d{1,12})?)"
)
_MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
_PLAIN = re.compile(r"[+-]?(?=[.,]?\d)\d*(?:(?P<mark>[.,])\d*)?(?:[eE][+-]?\d+)?")
# 1,234 and 1.234: three decimals, or a thousand and more?
_TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,' \u2019\u00a0\u2009\u202f])\d{3}(?:(?P=group)\d{3})*"
    r"(?:(?!(?P=group))(?P<mark>[.,])\d*)?"
)
_STARTS_AS_NUMBER = re.compile(r"[<>]?\s*[-+\u2212]?([.,]?\d|inf(inity)?$)", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}
_LONGEST = 400


def is_value(cell: str | float) -> bool:
    """Does the cell hold a number, or stand where one should be?"""
    if not isinstance(cell, str) or _STARTS_AS_NUMBER.match(cell):
        return True
    word = cell.casefold()
    return bool(word and (word in MISSING or word in TRUTHS or SPREADSHEET_ERROR.fullmatch(cell)))


def elapsed(clock: re.Match[str], name: str, unit: str) -> float:
    """Return a time such as 0:00:22 in the unit."""
    if not (size := _SECONDS.get(unit.lower()) or _SECONDS.get(unit.lower().removesuffix("s"))):
        raise ValueError(
            f"{clock[0]} is a time, but in which unit do the models take it? Add --unit {name}=s "
            "(or ms, min, h, d), or put the unit in the heading, as in (min)."
        )
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / size


class Notation:
    """What the numbers of one table prove about its decimal mark and its thousands mark."""

    def __init__(self, texts: Iterable[str], separator: str = "") -> None:
        self._texts, self._separator = texts, separator

    @cached_property
    def _marks(self) -> tuple[set[str], set[str]]:
        """The decimal and the thousands marks. Most tables have no number that needs them."""
        decimal, thousands = set(), set()
        for text in set(self._texts):
            text = text.translate(_MINUS_SIGNS)
            if len(text) > _LONGEST or _TWO_WAYS.fullmatch(text):
                continue
            if found := _PLAIN.fullmatch(text) or _GROUPED.fullmatch(text):
                decimal.add(found["mark"])
                thousands.add(found.groupdict().get("group", ""))
        decimal |= {_OTHER[mark] for mark in thousands & _OTHER.keys()}
        # A point is the usual mark, except among semicolons, which go with decimal commas.
        return decimal & _OTHER.keys() or ({"."} if self._separator != ";" else set()), thousands

    def read(self, text: str) -> float:
        """Return the number, or raise a ValueError that tells the user what to write."""
        if len(text) > _LONGEST:
            raise ValueError(f"{brief(text)} is not a number.")
        clean = text if text.isascii() else text.translate(_MINUS_SIGNS)
        if found := _TWO_WAYS.fullmatch(clean):
            return self._settle(clean, found["mark"])
        if _PLAIN.fullmatch(clean):
            return float(clean.replace(",", "."))
        if found := _GROUPED.fullmatch(clean):
            return float(clean.replace(found["group"], "").replace(",", "."))
        if clean.casefold() in TRUTHS:
            return TRUTHS[clean.casefold()]
        if clean.endswith("%"):
            raise ValueError(f"{brief(text)} could be a fraction or a percentage. Drop the % sign.")
        if re.fullmatch(r"\d+:\d\d", clean):
            raise ValueError(f"{text} could be hours or minutes. Write 0:{text} or {text}:00.")
        raise ValueError(f"{brief(text)} is not a number.")

    def _settle(self, text: str, mark: str) -> float:
        marks, thousands = self._marks
        if marks == {mark}:
            return float(text.replace(",", "."))
        whole = text.replace(mark, "")
        if marks == {_OTHER[mark]} and mark in thousands:
            return float(whole)
        raise ValueError(
            f"{text} could be {whole} or {text.replace(',', '.')}, and the other numbers do not "
            f"settle which. Write {whole} or {text}0, or save the table as .xlsx."
        )
