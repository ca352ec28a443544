"""The files, formulas and values that the fuzz benchmark sends."""

import copy
import random
import re
import tomllib
from pathlib import Path

from tiebreak_server import examples
from tiebreak_server.modeling import schema
from tiebreak_server.modeling.functions import FUNCTIONS
from tiebreak_server.modeling.prior import FAMILIES
from tiebreak_server.modeling.sections import Section

# A formula that ran as code would make this file in the server's working folder.
CANARY = "executed"
CASES = Path(__file__).parent.parent / "tests" / "cases"
TEXTS = [examples.text(name) for name in examples.names()]
TEXTS += [path.read_text() for path in sorted(CASES.glob("*/*.toml")) if "static" not in path.parts]
FILES = [{**tomllib.loads(text), "particles": 64} for text in TEXTS]
STATIC = ["chebyshev", "logistic", "exp_vs_quadratic"]

AWKWARD_FORMULAS = [
    "9^9^9^9", "9**9**9**9", "1e999", "0/0", "x.__class__", "a.real", "x[0]", "lambda: 1", "''",
    f"__import__('pathlib').Path('{CANARY}').touch()", f"open('{CANARY}', 'w')", "[x for x in x]",
    f"eval(\"open('{CANARY}', 'w')\")", "(" * 1500 + "x" + ")" * 1500, "-" * 3000 + "x",
    "exp(" * 600 + "x" + ")" * 600, "x+" * 1500 + "x", "x^" * 1500 + "x", "not " * 800 + "x",
    "9" * 3900, "x if x else x", "f'{x}'", "x; x", "x := 1", "\0", "π * x²", "previous(x)",
    "at(x, 1)",
]  # fmt: skip
NUMBERS = [0, 1, -1, 2, 3, 0.5, -0.5, 7, 100, 1e-300, 1e299, -1e299, 1e308, 2**31 - 1, 2**63]
NUMBERS += [10**400, float("nan"), float("inf"), -float("inf"), 1e9, 1e-9]
WORDS = ["", " ", "x", "lag", "<0.5", ">1", "<", "<nan", ">1e999", "1", "<b>", "\0", "\n", "\ud800"]
WORDS += ["é" * 300, "../x", "'; drop table entries; --", "%s", "{0}", "log", "estimate", "both"]
WORDS += ["inf", "run", "averaged", "a", "y", "subject", "probability(a > 0.5) < 0.9"]
SECTIONS = {schema.ExperimentFile, *Section.__subclasses__()}
KEYS = sorted({"shared", *(key for section in SECTIONS for key in section.model_fields)})
ARITY = {name: len(family.domains) or 3 for name, family in sorted(FAMILIES.items())}
OPERATORS = ["+", "-", "*", "/", "^", "**", "%", "<", "==", " and ", " or "]


DECAY = {"time": "x", "initial": {"s": 1}, "rates": {"s": "-a * s"}}
SUBJECT = {"subject": {"default": "p1"}}


def _means(formula, **keys):
    return {"shared": {"define": {"mu": formula}, **keys}}


def _responses(**responses):
    return {"shared": {"responses": responses}}


# Ways to vary a small file. Those in one list exclude each other.
FEATURES = [
    [{"goal": "estimate"}, {"goal": "both"}],
    [{"targets": ["ratio"]}, {"goal": "both", "stop": {"precision": {"a": 0.05}}}],
    [{"stop": {"confirm": False}}, {"stop": {"hold": False, "probability": 0.6}}],
    [{"design": {"x": {"sweep": True}}}, {"design": {"x": {"samples": 2, "gap": 1}}}],
    [{"readings": {"y": limits}} for limits in ({"resolution": 0.5}, {"below": 0, "above": 3})],
    [{"search": {"max_repeats": 1}}, {"search": {"cost": "1 + x"}}],
    [{"search": {"constraints": [c]}} for c in ("probability(mu > 3) < 0.2", "x != 2")],
    [
        _responses(y="mixture(0.9, normal(mu, 1), laplace(mu, 5))"),
        _responses(y="weibull(2, exp(mu))"),
        _responses(y="inverse_gaussian(exp(mu), 3)"),
        _responses(y="poisson(exp(mu))"),
        _responses(y="bernoulli(expit(mu - 1))"),
        _responses(z="normal(y * a, 1)"),
        _responses(z="bernoulli(a)"),
    ],
    [
        {"given": SUBJECT, **_means("a + b * x + u", groups={"subject": {"u": "normal(0, a)"}})},
        {
            "given": SUBJECT,
            **_means(
                "a + v * x + u", groups={"subject": {"u": "normal(0, a)", "v": "lognormal(0, b)"}}
            ),
        },
        _means("a + b * x + u", groups={"run": {"u": "normal(0, a)"}}),
        _means("v + b * x", state={"v": {"initial": 0.5, "update": "v + a * (x - v)"}}),
        {
            "given": SUBJECT,
            **_means(
                "v + b * x", state={"v": {"initial": 0, "update": "v + a * y", "per": "subject"}}
            ),
        },
        _means("b + s", ode={**DECAY, "events": [{"when": "s < 0.5", "set": {"s": 1}}]}),
        {
            "design": {"dose": {"values": [0, 1]}},
            **_means("b + s", ode={**DECAY, "rates": {"s": "dose - a * s"}, "before": {"dose": 1}}),
        },
        {
            "design": {"heat": {"min": 1, "max": 2, "pieces": 2}},
            **_means("b + s", ode={**DECAY, "rates": {"s": "-a * heat * s"}}),
        },
    ],
]


def merged(base, change):
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: merged(base.get(key), value) for key, value in change.items()}


class Maker(random.Random):
    def formula(self, depth=3):
        roll = self.random()
        if roll < 0.03:
            return self.choice(AWKWARD_FORMULAS)
        if depth == 0 or roll < 0.35:
            return self.choice(["x", "a", "b", "a", "b", "pi", repr(self.choice(NUMBERS[:13]))])
        if roll < 0.7:
            return f"({self.formula(depth - 1)}{self.choice(OPERATORS)}{self.formula(depth - 1)})"
        name = self.choice([name for name in FUNCTIONS if name.isidentifier()])
        return self.call(name, FUNCTIONS[name].fewest, depth - 1)

    def call(self, name, count, depth):
        count = count if self.random() < 0.95 else self.randrange(5)
        return f"{name}({', '.join(self.formula(depth) for _ in range(count))})"

    def distribution(self, depth=2):
        if self.random() < 0.1:
            return f"mixture({self.formula(0)}, {self.distribution(1)}, {self.distribution(1)})"
        return self.call(*self.choice(list(ARITY.items())), depth)

    def combined(self):
        """Return a small file that uses several features at once."""
        content = small_file("normal(mu, 1)")
        for model in content["models"].values():
            model["define"] = {"mu": "a + b * x", "ratio": "a / (1 + b)"}
        for kinds in self.sample(FEATURES, self.randint(1, 4)):
            feature = copy.deepcopy(self.choice(kinds))
            shared = feature.pop("shared", {})
            content = merged(
                content, {**feature, "models": dict.fromkeys(content["models"], shared)}
            )
        return content

    def value(self):
        makers = [
            lambda: self.choice(NUMBERS),
            lambda: self.choice(NUMBERS),
            lambda: self.choice(WORDS),
            lambda: self.choice([None, True, [], {}, [[]], [None]]),
            lambda: [self.choice(NUMBERS) for _ in range(self.randrange(4))],
            lambda: {self.choice(KEYS + WORDS): self.choice(NUMBERS + WORDS)},
            self.formula,
            self.distribution,
        ]
        return self.choice(makers)()

    def damaged(self, content):
        """Return a copy of nested data with one item replaced, dropped, renamed or added."""
        content = copy.deepcopy(content)
        node = content
        while node:
            key = self.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node[key], dict | list) and node[key] and self.random() < 0.85:
                node = node[key]
                continue
            roll = self.random()
            if roll < 0.15:
                del node[key]
            elif roll < 0.35 and isinstance(node, dict):
                node[self.choice(KEYS + WORDS)] = node.pop(key) if roll < 0.22 else self.value()
            elif roll < 0.8 and isinstance(node[key], str):
                node[key] = self.choice([self.garbled, self.renumbered])(node[key])
            elif roll < 0.8 and isinstance(node[key], int | float):
                node[key] = self.choice(NUMBERS)
            else:
                node[key] = self.value()
            break
        return content

    def renumbered(self, text):
        """Change a number in a formula, which leaves it valid but perhaps extreme."""
        if not (found := list(re.finditer(r"\b\d[\d.]*", text))):
            return text
        start, end = self.choice(found).span()
        return f"{text[:start]}{self.choice(NUMBERS)}{text[end:]}"

    def garbled(self, text):
        at = self.randrange(len(text) + 1)
        pieces = [
            *"[]{}()=\"',.#-^\n",
            "[" * 2000,
            "{a=" * 900,
            self.choice(WORDS),
            self.formula(1),
        ]
        return text[:at] + self.choice(pieces) + text[at + self.choice([0, 0, 1, 1, 5, 200]) :]


def small_file(response="normal(a + b * x, 1)", prior="uniform(0.1, 0.9)", **extra):
    model = {"parameters": {"a": "uniform(0.1, 0.9)", "b": prior}, "responses": {"y": response}}
    rival = {**model, "parameters": {"a": "beta(2, 2)", "b": 0.5}}
    design = {"x": {"min": 0, "max": 4, "step": 1}}
    return {"particles": 64, "design": design, "models": {"m": model, "n": rival}, **extra}
