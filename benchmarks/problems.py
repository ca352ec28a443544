"""One family of experiments, in any size and with any kind of response: how does a signal rise?"""

import re

# Each response is a function of `level`, which rises from 0 to about 1.
FAMILIES = {
    "normal": 'y = "normal(level, 0.05)"',
    "normal, unknown sd": 'y = "normal(level, 0.05 * s)"',
    "lognormal": 'y = "lognormal(log(level), 0.1 * s)"',
    "student_t": 'y = "student_t(3, level, 0.04 * s)"',
    "uniform": 'y = "uniform(level - 0.1, level + 0.1)"',
    "loguniform": 'y = "loguniform(level / 1.3, level * 1.3)"',
    "halfnormal": 'y = "halfnormal(level^3)"',
    "exponential": 'y = "exponential(level^-3)"',
    "gamma": 'y = "gamma(50 * s, 50 * s / level)"',
    "beta": 'y = "beta(100 * level, 100 * s)"',
    "bernoulli": 'y = "bernoulli(expit(25 * level - 12))"',
    "binomial": 'y = "binomial(60, level / (1 + level))"',
    "beta_binomial": 'y = "beta_binomial(300, 300 * level, 300 * s)"',
    "poisson": 'y = "poisson(200 * level)"',
    "neg_binomial": 'y = "neg_binomial(200 * level, 50 * s)"',
    "categorical": 'y = "categorical(expit(4 - 12 * level), expit(12 * level - 4) - expit(12 * level - 9), expit(12 * level - 9))"',  # noqa: E501
    "two responses": 'y = "normal(level, 0.07)", z = "normal(s * level, 0.07)"',
    "ode": 'y = "normal(level, 0.05)"',
}


def curves(
    family="normal", models=3, designs=200, particles=2048, parameters=2, variables=0, points=0,
    groups=0,
):  # fmt: skip
    """Return the file. Model m approaches its ceiling as a reaction of order 1 + m / 2 would.

    Further `parameters` add ripples to the curve. With `variables`, x is a blend of so many
    continuous ranges; with `points`, a run sweeps them up to x; with `groups`, ceilings vary.
    """
    spare = ', s = "lognormal(0, 0.3)"' if re.search(r"\bs\b", FAMILIES[family]) else ""
    spare += "".join(f', b{j} = "normal(0, 0.02)"' for j in range(2, parameters))
    ripples = "".join(f" + b{j} * cos({j} * x / 10)" for j in range(2, parameters))
    text, grid = f"particles = {particles}\n", f"{{ min = 0.1, max = 30, points = {designs} }}\n"
    if variables:
        text += "".join(f"design.x{j} = {{ min = 0.1, max = 30 }}\n" for j in range(variables))
        blend = " * ".join(
            f"x{j}^{2 * (j + 1) / variables / (variables + 1)}" for j in range(variables)
        )
        text += f'shared.define.x = "{blend}"\n'
    elif points:
        text += f"design.share = {{ min = 0.01, max = 1, points = {points}, sweep = true }}\n"
        text += f'design.end = {grid}shared.define.x = "share * end"\n'
    else:
        text += f"design.x = {grid}"
    if groups:
        text += 'given.batch.default = "new"\nshared.groups.batch.own = "lognormal(0, 0.1)"\n'
    for m in range(models):
        order = 1.01 + 2 * m / models
        text += f"[models.m{m}]\n"
        text += f'parameters = {{ top = "lognormal(0, 0.1)", k = "lognormal(-1.5, 0.6)"{spare} }}\n'
        if family == "ode":
            text += f'ode = {{ time = "x", initial.left = 1, rates.left = "-k * left^{order}" }}\n'
        else:
            text += f'define.left = "(1 + {order - 1} * k * x)^{1 / (1 - order)}"\n'
        text += f'define.level = "{"own * " * bool(groups)}top * (1 - left){ripples}"\n'
        text += f"responses = {{ {FAMILIES[family]} }}\n"
    return text
