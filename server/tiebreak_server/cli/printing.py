"""What `check` and `next` print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tiebreak.results import Fit, Sensitivity, Step, Summary, describe
from tiebreak_server.cli.common import print_table, printable


def priors(spec: Path, content: dict[str, Any]) -> None:
    models, variables = (printable(", ".join(content[key])) for key in ("models", "design"))
    print(f"{spec} is valid.\nModels: {models}\nDesign: {variables}")
    if priors := [
        {
            "Model": model,
            "Parameter": name,
            "Median": f"{p.median:.4g}",
            "95% of the prior": _span(p.low, p.high),
        }
        for model, parameters in content.get("priors", {}).items()
        for name, p in parameters.items()
    ]:
        print()
        print_table(priors)
    if predictions := content.get("predictions"):
        print("\nWhat the priors predict:")
        print_table(
            [
                {
                    "Model": p["model"],
                    "Design": describe(p["design"]),
                    "Response": p["response"],
                    "Mean": f"{p['mean']:.4g}",
                    "95% of means": _span(p["low"], p["high"]),
                    "95% of readings": _span(p["reading_low"], p["reading_high"]),
                }
                for p in predictions
            ]
        )
        first = content["first"]
        design = printable(describe(first["design"]))
        print(f"\nFirst design: {design} ({first['information']:.3g} nats)")
        print(printable(first["message"]))
    if content["remark"]:
        print(f"\n{printable(content['remark'])}")


def _span(low: float, high: float) -> str:
    return f"{low:.4g} to {high:.4g}"


def step(step: Step) -> None:
    print_table(
        [
            {
                "Model": model,
                "Probability": f"{probability:.4f}",
                "Log evidence": f"{step.log_evidence[model]:.3f}",
                "Error": "unreliable"
                if model in step.unreliable
                else f"{step.log_evidence_error[model]:.3f}",
            }
            for model, probability in step.probabilities.items()
        ]
    )
    stop = f"Stop ({step.reason}). " if step.done else ""
    print(f"\n{step.observations} observation(s). {stop}{printable(step.message)}")
    if step.design:
        purpose = "to test the leader" if step.confirming else f"{step.information:.3g} nats"
        given = f", given {describe(step.given)}" if step.given else ""
        print(printable(f"Next: {describe(step.design)} ({purpose}){given}"))


def targets(posterior: Mapping[str, Mapping[str, Summary]], names: Sequence[str]) -> None:
    print()
    print_table(
        [
            {"Model": model, "Target": name, "Mean": f"{own.mean:.6g}", "Sd": f"{own.sd:.3g}"}
            | {"95% interval": _span(own.low, own.high)}
            for model, summaries in posterior.items()
            for name, own in summaries.items()
            if name in names
        ]
    )


def fit(fits: Mapping[str, Fit]) -> None:
    print()
    for model, own in fits.items():
        print(printable(f"Fit of {model}: {own.check}. {own.message}"))


def sensitivity(found: Sensitivity) -> None:
    cases = {"As stated": found.probabilities, "None vaguer than a reading": found.fractional}
    cases |= {f"{v.parameter}, {v.factor:g} x as wide": v.probabilities for v in found.variations}
    print()
    print_table(
        [
            {"Priors": case} | {f"P({model})": f"{p:.4f}" for model, p in probabilities.items()}
            for case, probabilities in cases.items()
        ]
    )
    print(f"\n{printable(found.message)}")
