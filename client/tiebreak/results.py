"""What calls return. Each class mirrors the message of its name in tiebreak.proto."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any, Literal

# A list belongs to a variable with sweep, samples or pieces, or to a response at each point.
Value = float | int | str | list[Any]
Design = dict[str, Value]
Reason = Literal["decided", "budget_spent", "indistinguishable", "no_model_fits", "needs_review"]
# A flagged observation counts, but awaits review. Held and retracted ones do not count.
Status = Literal["counted", "flagged", "held", "retracted"]
# In place of a model's name: the average over the models that define a target.
AVERAGED = "averaged"


@dataclass
class Result:
    """Fields can be read as `step.design` or `step["design"]`."""

    def keys(self) -> Iterator[str]:
        return iter(vars(self))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as nested dicts and lists."""
        return asdict(self)


@dataclass
class HeldPoint(Result):
    """A wild point that is held out of a run which counts. Both are numbered from 1."""

    observation: int
    point: int


@dataclass
class Step(Result):
    """Where an experiment stands, and what to measure next. The dicts are by model."""

    design: Design
    # What `design` is expected to teach, in nats, and what it costs (1 unless the file says).
    information: float
    cost: float
    probabilities: dict[str, float]
    # -inf for a model under which an observation is impossible.
    log_evidence: dict[str, float]
    log_evidence_error: dict[str, float]
    # The largest share of each model's weight that one update found undefined, and set to zero.
    undefined: dict[str, float]
    # How many observations count.
    observations: int
    # Advice to stop, and why. The session still suggests and accepts observations.
    done: bool
    reason: Reason | None
    # The verdict so far and anything to act on, in a sentence or two.
    message: str
    # True if `design` is asked for again because its latest reading was held.
    repeat: bool
    # The numbers of the observations that are held out, and of the rows that await review.
    held: list[int]
    flagged: list[int]
    # How many observations were ever stored, which is the number of the latest one.
    recorded: int
    # True if the call's id had been used before. Nothing was stored, and this is the first reply.
    duplicate: bool = field(default=False, compare=False)
    # The [given] values that `design` was chosen for.
    given: dict[str, Value] = field(default_factory=dict)
    # The models whose evidence could not be verified, each with the cause and the remedy.
    unreliable: dict[str, str] = field(default_factory=dict)
    # True if a model would win, and `design` is chosen to test it.
    confirming: bool = False
    held_points: list[HeldPoint] = field(default_factory=list)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td style='text-align:left'>{escape(model)}</td>"
            f"<td><progress value='{p:.4f}' max='1'></progress> {p:.4f}</td>"
            f"<td>{self.log_evidence[model]:.3f} ± {self.log_evidence_error[model]:.3f}</td></tr>"
            for model, p in self.probabilities.items()
        )
        stop = f"<b>Stop ({self.reason}).</b> " if self.done else ""
        return (
            f"<p>{stop}{escape(self.message)}</p>"
            f"<table><tr><th style='text-align:left'>Model</th><th>Probability</th>"
            f"<th>Log evidence</th></tr>{rows}</table>"
            f"<p>Observations: {self.observations}. Next: <b>{escape(describe(self.design))}</b> "
            f"({self.information:.3g} nats)</p>"
        )


def describe(values: Design) -> str:
    """Return values as people write them: `time = 7.5, catalyst = Pt`."""
    return ", ".join(f"{name} = {in_full(value)}" for name, value in values.items())


def in_full(value: Value | None) -> str:
    """Return a value with every digit that it has, so that typing it back gives the same one."""
    if isinstance(value, list):
        return f"[{', '.join(map(in_full, value))}]"
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


@dataclass
class SessionInfo(Result):
    name: str
    # The latest experiment file; empty in a list of sessions.
    spec: str
    seed: int
    create_time: str
    update_time: str
    # The number of entries in the log. Every change adds 1.
    revision: int
    observations: int
    probabilities: dict[str, float]
    reason: Reason | None
    message: str


@dataclass
class Activity(Result):
    """A call that is at work. `total` is 0 if the number of its stage's parts is not known."""

    session: str
    call: str
    stage: str
    done: int
    total: int
    seconds: float

    def __str__(self) -> str:
        parts = f": {self.done:,} of {self.total:,}" if self.total else ""
        return f"{self.stage}{parts} ({self.seconds:.0f} s)"


@dataclass
class Recorded(Result):
    """An observation as the record holds it."""

    number: int
    time: str
    status: Status
    design: Design
    responses: dict[str, Value]
    given: dict[str, Value]
    note: str
    line: int
    request_id: str
    revision: int
    # As they were reported just after the call that brought it.
    probabilities: dict[str, float]

    def row(self) -> dict[str, Value]:
        """Return one flat row. The record's own columns have names that no variable can have."""
        return {
            "#": self.number,
            **self.design,
            **self.given,
            **self.responses,
            "record status": self.status,
            "record time": self.time,
            "record note": self.note,
            **{f"P({model})": p for model, p in self.probabilities.items()},
        }


@dataclass
class Entry(Result):
    """One call that changed a session."""

    revision: int
    time: str
    kind: Literal["observed", "retracted", "accepted", "amended", "reserved", "abandoned"]
    # The observations that it stored, retracted or accepted, or the reservations that it abandoned.
    numbers: list[int]
    spec: str
    designs: list[Design]
    request_id: str
    observations: int
    probabilities: dict[str, float]


@dataclass
class Reservation(Result):
    """A design in progress."""

    number: int
    design: Design
    given: dict[str, Value]


@dataclass
class Band(Result):
    """One model's prediction of one response, with one number for each design in each list.

    For whole runs, the lists have each point of each design in turn.
    """

    mean: list[float]
    # The credible band of the response's expected value.
    low: list[float]
    high: list[float]
    # The band in which a new reading should fall, noise included.
    reading_low: list[float]
    reading_high: list[float]


@dataclass
class Summary(Result):
    """The posterior of one parameter. `low` and `high` are its 2.5% and 97.5% quantiles."""

    mean: float
    sd: float
    low: float
    median: float
    high: float


@dataclass
class Fit(Result):
    """How well one model fits the observations."""

    # `untested` means that the readings cannot yet rule out a misfit.
    check: Literal["passed", "untested", "doubtful", "failed", "unreliable"]
    # The odds for a misfit that is large enough to matter, against none, and its likeliest kind.
    odds: float
    cause: Literal["designs", "given", "noise", "drift", ""]
    # The root mean square of the misfit at the measured designs, and the scatter of the readings
    # about it. Both are in the model's noise sds.
    distance: float
    noise: float
    message: str
    # By response, each reading as a standard normal score, and the observation that it belongs to.
    numbers: list[int]
    residuals: dict[str, list[float]]


@dataclass
class Variation(Result):
    """The probabilities with one parameter's prior made `factor` times as wide."""

    parameter: str
    factor: float
    probabilities: dict[str, float]


@dataclass
class Sensitivity(Result):
    """How much the probabilities owe to the widths of the priors."""

    probabilities: dict[str, float]
    # The probabilities if every prior held at least the information of one reading.
    fractional: dict[str, float]
    variations: list[Variation]
    message: str


@dataclass
class Point(Result):
    design: Design
    # The share of all runs to make at `design`.
    weight: float


@dataclass
class Comparison(Result):
    """One model as the truth, against one rival at its best fit."""

    truth: str
    rival: str
    weight: float
    divergence: float
    # Its part of the criterion, from 0 to 1, and, if that is nothing, what would mend it.
    share: float
    note: str


@dataclass
class Curve(Result):
    """psi along one design variable, maximised over the others. It is 0 or less at the optimum."""

    variable: str
    values: list[Value]
    psi: list[float]
    log: bool


@dataclass
class Allocation(Result):
    design: Design
    runs: int


@dataclass
class StandardError(Result):
    """The standard error to expect for one target, if one model is true."""

    model: str
    target: str
    # The target's prior median; and the error's median, 10% and 90% quantiles over the prior.
    value: float
    error: float
    low: float
    high: float


@dataclass
class Plan(Result):
    """A static design in whole runs."""

    allocations: list[Allocation]
    criterion: float
    # `criterion` over that of the design before rounding, and a bound on it over the optimum's.
    efficiency: float
    efficiency_bound: float
    # One index into `allocations` for each run, in the random order in which to make them.
    order: list[int]
    # For the goal "estimate": the standard errors to expect from these runs.
    standard_errors: list[StandardError] = field(default_factory=list)
    # With group effects, each consecutive block of this many runs in `order` is one group.
    group_size: int = 0

    def sheet(self) -> list[Design]:
        """Return the design of each run, in order."""
        return [dict(self.allocations[index].design) for index in self.order]


@dataclass
class StaticDesign(Result):
    """A static design and its certificate. Divergences are in nats per run."""

    points: list[Point]
    criterion: float
    # The standard error of `criterion` from drawing atoms from priors; 0 if none were drawn.
    sampling_error: float
    # A lower bound on `criterion` over that of the optimal design.
    efficiency_bound: float
    reason: str
    message: str
    comparisons: list[Comparison]
    curves: list[Curve]
    plan: Plan | None
    seed: int
    rounds: int
    seconds: float
    # For "estimate", `criterion` is the prior mean of the log determinant of one run's information
    # about the targets, and the standard errors are those of one run.
    goal: str = "discriminate"
    standard_errors: list[StandardError] = field(default_factory=list)
    # If a given design was scored: the best design, to use in its place.
    optimum: list[Point] = field(default_factory=list)


@dataclass
class Progress(Result):
    """A static search after one round. The figures are provisional."""

    round: int
    criterion: float
    efficiency_bound: float
    seconds: float
