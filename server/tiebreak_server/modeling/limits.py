"""Stated limits, each set well above real use. docs/operations.md lists them."""

from tiebreak.errors import LimitExceeded
from tiebreak_server.modeling.caching import immutable


@immutable()
class Limit:
    name: str
    most: int

    def check(self, amount: float, place: str = "") -> None:
        if amount > self.most:
            raise self.exceeded(place)

    def exceeded(self, place: str = "") -> LimitExceeded:
        where = f"{place}: " if place else ""
        return LimitExceeded(f"{where}past the limit on {self.name}, which is {self.most:,}.")


FILE_SIZE = Limit("characters in an experiment file", 1_000_000)
FORMULA_LENGTH = Limit("characters in a formula", 4_000)
FORMULA_DEPTH = Limit("formula depth", 100)
OPERATIONS = Limit("operations in a model's formulas", 20_000)
MODELS = Limit("models", 64)
PARAMETERS = Limit("parameters of a model", 160)
RESPONSES = Limit("responses", 128)
VARIABLES = Limit("design variables", 16)
SWEEP_POINTS = Limit("points of a sweep", 5_000)
CHOSEN_VALUES = Limit("samples or pieces of one variable", 32)
GRID_SIZE = Limit("grid size of one variable", 1_000_000)
PARTICLES = Limit("particles", 262_144)
PARTICLE_VALUES = Limit("particles x parameters, summed over the models", 8_000_000)
PARTICLE_WORK = Limit("particles x operations, summed over the models", 200_000_000)
BATCH_SIZE = Limit("batch size", 384)
IN_PROGRESS = Limit("designs in progress", 1_536)
DESIGNS = Limit("designs in one request", 20_000)
ROWS = Limit("observations in one request", 100_000)
POINTS = Limit("points of runs in one request", 2_000_000)
DRAWS = Limit("posterior draws in one request", 100_000)
TEXT = Limit("characters in a name or label", 200)
NOTE = Limit("characters in a note", 10_000)
