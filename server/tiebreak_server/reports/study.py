"""The report of simulated experiments: how soon each strategy decides, and how often rightly."""

from tiebreak.results import describe
from tiebreak_server.modeling.experiment import Experiment
from tiebreak_server.reports import plotting
from tiebreak_server.reports.layout import Cell, Section, Table, counted, document, estimate, number
from tiebreak_server.reports.plotting import Figure
from tiebreak_server.studies.result import Study

_OUTCOMES = {"correct": ("#0072B2", ""), "wrong": ("#D55E00", "x"), "undecided": ("#bbbbbb", "")}


def study_report(experiment: Experiment, study: Study, title: str = "Simulated experiments") -> str:
    sections = [
        Section(
            "strategies",
            "Strategies",
            f"Each ± is one standard error. Readings leave out the warm-up, and an undecided run "
            f"counts as {study.steps:,}. All strategies faced the same truths.",
            [_pace(study), _outcomes(study)],
            _summary(study, experiment.space.has_cost),
            [
                f"With the {name} strategy, {counted(summary.unreliable, 'run')} ended undecided "
                "with evidence that could not be verified."
                for name, summary in study.strategies.items()
                if summary.unreliable
            ],
        ),
        _estimates(study),
        _confusion(study),
    ]
    facts = {
        "Runs": f"{study.runs:,}" + " (interrupted before all had finished)" * study.interrupted,
        "True model": study.truth or "drawn from the priors for each run",
        "Fixed values": describe(study.values) or "none",
        "Warm-up": f"{study.warmup:,} random readings" if study.warmup else "none",
        "Most readings": f"{study.steps:,}",
        "Stop at probability": f"{study.stop:g}" if study.stop < 1 else "never",
        "Seed": study.seed,
    }
    return document(title, _verdict(study), sections, experiment.text, facts)


def _verdict(study: Study) -> str:
    name, first = next(iter(study.strategies.items()))
    return (
        f"In {study.runs:,} simulated runs, the {name} strategy took "
        f"{number(first.mean_observations, 3)} readings on average. It was right in "
        f"{first.correct:.1%}, wrong in {first.wrong:.1%} and undecided in {first.undecided:.1%}."
    )


def _pace(study: Study) -> Figure:
    styles = plotting.styles(study.strategies)
    traces = [
        plotting.trace(
            name,
            range(len(summary.decided_within)),
            summary.decided_within,
            line={**styles[name].line, "shape": "hv"},
        )
        for name, summary in study.strategies.items()
    ]
    y_axis = plotting.axis("runs decided", range=[-0.02, 1.03], tickformat=".0%", hoverformat=".1%")
    x_axis = plotting.axis("readings" + " after the warm-up" * bool(study.warmup))
    label = "How soon there is a verdict"
    return plotting.figure(label, traces, x_axis, y_axis, hovermode="x unified")


def _outcomes(study: Study) -> Figure:
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": outcome,
            "x": [getattr(summary, outcome) for summary in study.strategies.values()],
            "y": plotting.points(study.strategies),
            "marker": {"color": colour, "pattern": {"shape": hatch}},
            "texttemplate": "%{x:.0%}",
            "textposition": "inside",
        }
        for outcome, (colour, hatch) in _OUTCOMES.items()
    ]
    x_axis = plotting.axis("share of runs", range=[0, 1], tickformat=".0%", hoverformat=".1%")
    y_axis = plotting.axis("", "category", autorange="reversed", ticksuffix=" ")
    hide_slivers = {"mode": "hide", "minsize": 11}
    label = "How the runs end"
    return plotting.figure(label, traces, x_axis, y_axis, barmode="stack", uniformtext=hide_slivers)


def _summary(study: Study, has_cost: bool) -> Table:
    means = {"Readings": "mean_observations"} | ({"Cost": "mean_cost"} if has_cost else {})
    shares = {name.capitalize(): name for name in _OUTCOMES} | {"Truth ends ahead": "truth_leads"}
    rows = []
    for name, summary in study.strategies.items():
        found = vars(summary)
        row: list[Cell] = [name]
        row += [estimate(found[k], found[k + "_error"]) for k in means.values()]
        row += [f"{found[k]:.1%} ± {found[k + '_error']:.1%}" for k in shares.values()]
        rows.append(row)
    return Table(["Strategy", *means, *shares], rows)


def _estimates(study: Study) -> Section | None:
    rows = [
        [
            name,
            target,
            estimate(found.bias, found.bias_error),
            number(found.rmse, 3),
            f"{found.coverage:.1%} ± {found.coverage_error:.1%}",
        ]
        for name, summary in study.strategies.items()
        for target, found in summary.estimates.items()
    ]
    table = Table(["Strategy", "Target", "Bias", "RMSE", "Coverage"], rows)
    caption = (
        "The final posterior mean against the true value. Coverage is the share of runs whose 95% "
        "interval held that value."
    )
    return (
        Section("estimates", "How good are the estimates?", caption, table=table) if rows else None
    )


def _confusion(study: Study) -> Section:
    rows = []
    for name, summary in study.strategies.items():
        for truth, chosen in summary.confusion.items():
            counts = [*chosen.values(), summary.undecided_by_truth[truth]]
            if any(counts):
                rows.append([name, truth, *(f"{count:,}" for count in counts)])
    header = ["Strategy", "True model", *(f"Chose {name}" for name in study.models), "Undecided"]
    caption = "Numbers of runs, by the model that made the data and the model that was chosen."
    return Section("confusion", "Which models get confused?", caption, table=Table(header, rows))
