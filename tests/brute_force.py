"""Mutual information by brute force, to judge the engine's estimators and its search.

It shares only the particles and the formulas with the engine. Each reading's outcomes are cut into
fine cells, whose probabilities under every particle come from SciPy, and all cells are summed.
"""

import numpy as np
from scipy import special, stats

from tiebreak_server.design.sample import thin

SCIPY = {
    "normal": stats.norm,
    "lognormal": lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    "student_t": stats.t,
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "bernoulli": stats.bernoulli,
    "binomial": stats.binom,
    "beta_binomial": stats.betabinom,
    "poisson": stats.poisson,
}


class Judge:
    def __init__(self, state, particles=2048, limits=None, cells=128):
        """`limits` gives (below, above) for any response."""
        experiment, belief = state.experiment, state.belief
        given = experiment.encode_given(experiment.check_given({}))
        alive = [m for m, log_p in enumerate(belief.log_prob) if log_p > max(belief.log_prob) - 30]
        self.experiment, self.limits, self.cells = experiment, limits or {}, cells
        self.probabilities = special.softmax([belief.log_prob[m] for m in alive])
        self.samples = [thin(belief.posteriors[m], given, particles) for m in alive]

    def masses(self, design, cells):
        """Return P(cell | particle), (particles, cells), by response and then by model."""
        settings = {name: np.float64(value) for name, value in design.items()}
        predictions = [s.model.predict({**s.values, **settings}) for s in self.samples]
        return [self._response(name, predictions, cells) for name in self.experiment.responses]

    def _response(self, name, predictions, cells):
        families = []
        for sample, prediction in zip(self.samples, predictions, strict=True):
            own = prediction.responses[name]
            arguments = [np.broadcast_to(a, len(sample))[:, None] for a in own.arguments]
            families.append(SCIPY[own.name](*arguments))
        rng, draws = np.random.default_rng(0), []
        if own.discrete:
            most = max(np.minimum(f.mean() + 9 * f.std(), f.support()[1]).max() for f in families)
            return [np.nan_to_num(f.pmf(np.arange(most + 1))) for f in families]
        for sample, family in zip(self.samples, families, strict=True):
            simulated = family.rvs((len(sample), 4), random_state=rng)
            draws.append(simulated[rng.choice(len(sample), 2048, p=sample.weights)])
        edges = np.quantile(draws, special.ndtr(np.linspace(-2.5, 2.5, cells - 1) * 1.3))
        edges = np.unique(np.clip(edges, *self.limits.get(name, (-np.inf, np.inf))))
        return [np.diff(f.cdf(edges), prepend=0, append=1).clip(1e-100) for f in families]

    def joint(self, readings, target=None):
        """Return I(M; Y) and I(theta; Y | M) for some `masses`. A `target` stands for theta."""
        predictives, learnt = [], 0.0
        for m, sample in enumerate(self.samples):
            each, weights = [reading[m] for reading in readings], sample.weights
            predictives.append(_outer(each, weights))
            if target is None:
                noise = sum(weights @ special.entr(masses).sum(axis=1) for masses in each)
            else:
                order = np.argsort(sample.model.target_values(sample.values)[target])
                bins = np.split(order, weights[order].cumsum().searchsorted(np.arange(1, 32) / 32))
                parts = [_outer([masses[b] for masses in each], weights[b]) for b in bins]
                noise = sum(special.entr(p).sum() - special.entr(p.sum()) for p in parts)
            learnt += self.probabilities[m] * (special.entr(predictives[-1]).sum() - noise)
        mixture = self.probabilities @ np.array(predictives)
        return self.probabilities @ special.rel_entr(predictives, mixture).sum(axis=1), learnt

    def information(self, designs, target=None):
        """Return the information about the goal of measuring at all these designs."""
        count = len(designs) * len(self.experiment.responses)
        cells = min(self.cells, round(30_000 ** (1 / count)))
        readings = [masses for design in designs for masses in self.masses(design, cells)]
        return self.of_goal(*self.joint(readings, target))

    def of_goal(self, about_model, about_parameters):
        goal = self.experiment.goal
        return about_model * (goal != "estimate") + about_parameters * (goal != "discriminate")


def _outer(masses, weights):
    """Return the joint masses of readings that are independent given the particle."""
    joint = weights[:, None]
    for each in masses[:-1]:
        joint = (joint[:, :, None] * each[:, None]).reshape(len(weights), -1)
    return (joint.T @ masses[-1]).ravel()
