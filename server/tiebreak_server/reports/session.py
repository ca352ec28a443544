"""The sections that show a state, in order, and the saved report made of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tiebreak.errors import Error
from tiebreak_server.adaptive.engine import State
from tiebreak_server.adaptive.results import Request
from tiebreak_server.reports.checks import fit_section, sensitivity_section
from tiebreak_server.reports.information import NEGLIGIBLE, information_section
from tiebreak_server.reports.layout import Section, Table, document, number, shortened
from tiebreak_server.reports.methods import methods_section
from tiebreak_server.reports.parameters import parameters_section, targets_section
from tiebreak_server.reports.predictions import predictions_section
from tiebreak_server.reports.probabilities import Moment, history_section, standing_section
from tiebreak_server.reports.record import in_progress_section, record_section
from tiebreak_server.reports.residuals import residuals_section
from tiebreak_server.reports.scene import Scene

Builders = Mapping[str, Callable[[Scene], Section | None]]
_FIGURES: Builders = {
    "information": information_section,
    "targets": targets_section,
    "predictions": predictions_section,
    "residuals": residuals_section,
    "fit": fit_section,
    "parameters": parameters_section,
}


def _built(scene: Scene, builders: Builders) -> list[Section]:
    """A section that fails does not hide the others."""
    sections = []
    for name, build in builders.items():
        try:
            section = build(scene)
        except Error as error:
            section = Section(name, name.capitalize(), f"This cannot be drawn. {error}")
        if section:
            sections.append(section)
    return sections


def figure_sections(scene: Scene, moments: Sequence[Moment] = ()) -> list[Section]:
    """Return the sections that take some computing."""
    history = [history_section(scene, moments)] if moments and len(scene.styles) > 1 else []
    return history + _built(scene, _FIGURES)


def paper_sections(scene: Scene, amended: bool) -> list[Section]:
    """Return the sections that matter at the end, and may take seconds."""
    methods = partial(methods_section, amended=amended)
    return _built(scene, {"sensitivity": sensitivity_section, "methods": methods})


def advice(scene: Scene) -> str:
    """Return a sentence on what the next measurement is worth."""
    if not (step := scene.step):
        return scene.obstacle
    if step.repeat:
        return "The last reading at this setting was held. Measure it again."
    if step.reason in ("needs_review", "no_model_fits"):
        return "Look at the record and the figures before you go on."
    if step.confirming:
        return (
            f"This setting is a test of {scene.leader}: it is where a misfit would be likeliest to "
            "show. There is no winner until that model has survived."
        )
    nats = f"{number(step.information, 2)} nats"
    worth = (
        f"This setting should teach {nats if step.information >= NEGLIGIBLE else 'almost nothing'}"
    )
    worth += f", at a cost of {number(step.cost, 3)}." if scene.space.has_cost else "."
    return "You can stop here. " * bool(step.reason) + worth


def state_report(
    state: State,
    title: str,
    request: Request | None = None,
    moments: Sequence[Moment] = (),
    times: Mapping[int, str] = {},
    facts: Mapping[str, object] = {},
    amended: bool = False,
) -> str:
    """Return a self-contained page. With no observations, it shows what the priors predict."""
    scene = Scene(state, request)
    design = {**scene.step.design, **scene.given} if scene.step else {}
    sources = dict.fromkeys(scene.given, "given") | dict.fromkeys(scene.request.fixed, "held fixed")
    rows = [[name, shortened(x), sources.get(name, "chosen")] for name, x in design.items()]
    table = Table(["Variable", "Value", "How"], rows)
    sections = [
        standing_section(scene),
        Section("next", "Next measurement", advice(scene), table=table if design else None),
        in_progress_section(state),
        *figure_sections(scene, moments),
        *paper_sections(scene, amended),
    ]
    if scene.observations:
        sections.append(record_section(state, range(1, len(scene.observations) + 1), times))
    facts = {**facts, "Seed": state.seed}
    return document(title, scene.verdict, sections, state.experiment.text, facts)
