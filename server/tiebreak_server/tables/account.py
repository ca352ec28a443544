"""What was read from a file, and what was not.

Every cell below a header is read, or is in a column listed as `ignored`, or is on a line listed as
`left_out`. A cell that fits none of these is an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tiebreak_server.modeling.problems import brief

# A line's number or, on a plate, a well's name.
Mark = int | str
_MOST_LISTED = 30


@dataclass
class Account:
    place: str
    # The headings that each name was read from. Several are replicates.
    read: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    # By reason, which completes "left out 3 row(s) ...".
    left_out: dict[str, list[Mark]] = field(default_factory=dict)
    # About rows that do count. Each completes "3 row(s) ...".
    remarks: dict[str, list[Mark]] = field(default_factory=dict)

    def leave_out(self, reason: str, mark: Mark) -> None:
        self.left_out.setdefault(reason, []).append(mark)

    def remark(self, remark: str, mark: Mark) -> None:
        self.remarks.setdefault(remark, []).append(mark)

    def sentences(self) -> list[str]:
        sources = [
            f"{name} from {listed([*map(brief, headings)])}"
            + (f" ({len(headings)} columns)" if len(headings) > 1 else "")
            for name, headings in self.read.items()
        ]
        said = [f"read {'; '.join(sources)}"]
        said += [f"ignored {listed([*map(brief, self.ignored)])}"] * bool(self.ignored)
        said += [f"left out {_counted(marks, reason)}" for reason, marks in self.left_out.items()]
        said += [_counted(marks, remark) for remark, marks in self.remarks.items()]
        return [f"{self.place}: {sentence}." for sentence in said]


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def _counted(marks: Sequence[Mark], phrase: str) -> str:
    marks = list(dict.fromkeys(marks))
    lines = [mark for mark in marks if isinstance(mark, int)]
    if not lines:
        return f"{len(marks)} well(s) {phrase} ({listed([*map(str, marks)])})"
    runs = [list(run) for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs]
    return f"{len(lines)} row(s) {phrase} (line {listed(spans)})"
